"""Prices a backtest's decisions by the file's labels, whether or not they were due."""

from dataclasses import dataclass

import numpy as np

from streamcs.batches import Decisions, Outcome, Verdict
from streamcs.compiled import Array
from streamcs.ledger import Entries, Ledger
from streamcs.settings import Settings
from streamcs.units import NEVER


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What `backtest --json` prints. Money is in the currency of the cost, and a share of nothing is None."""

    transactions: int
    rejected: int
    unlabelled: int
    frauds: int
    fraud_amount: float
    alerts: int
    frauds_caught: int
    recovered: float
    investigation_cost: float
    missed: float
    out_of_reach: float
    benefit: float
    perfect_benefit: float
    alert_all_benefit: float
    predicted_fraud_amount: float
    precision: float | None
    share_of_fraud_money_caught: float | None
    share_of_perfect: float | None
    suppressed: dict[str, int]
    suppressed_benefit: dict[str, float]
    cold_start_transactions: int
    members_trained: int
    members_held_back: int


class Tally:
    """The workers' ledger, once for the alerts raised and once for each policy compared with them."""

    def __init__(self, settings: Settings, measure_from: int = -NEVER) -> None:
        self._cost, self._measure_from = settings.cost, measure_from
        self.ledger, self._alert_all = Ledger(), Ledger()
        self._suppressed = {outcome: Ledger() for outcome in Outcome if outcome > Outcome.ALERT}
        self.transactions = self._alerts = self._cold = 0
        self._fraud_amount = 0.0

    def measured(self, decisions: Decisions) -> Array:
        return decisions.time >= self._measure_from

    def add(self, decisions: Decisions, verdict: Array, *, is_cold: bool) -> None:
        measured = self.measured(decisions)
        if not (rows := int(measured.sum())):
            return
        cost = np.full(len(decisions), self._cost)
        matured = np.ones(len(decisions), bool)
        # A repeat of an alerted id is the same money, so it is counted once.
        counted = measured & (decisions.outcome != Outcome.DUPLICATE)
        entries = Entries(counted, matured, verdict, decisions.alert, decisions.stake, decisions.risk, cost)
        self.ledger.post(entries)
        self._alert_all.post(entries._replace(alert=decisions.stake > self._cost))
        for outcome, ledger in self._suppressed.items():
            if (suppressed := decisions.outcome == outcome).any():
                stake = decisions.stake * (outcome != Outcome.DUPLICATE)
                ledger.post(entries._replace(counted=measured, alert=suppressed, stake=stake))
        self.transactions += rows
        self._alerts += int((measured & decisions.alert).sum())
        self._cold += rows * is_cold
        self._fraud_amount += float(decisions.amount[counted & (verdict == Verdict.FRAUD)].sum())

    def summary(self, rejected: int = 0, trained: int = 0, held_back: int = 0) -> Summary:
        ledger, totals = self.ledger, self.ledger.totals

        def cents(account: str) -> float:
            return round(ledger.money(account), 2)

        suppressed = {outcome.name.lower(): ledger for outcome, ledger in self._suppressed.items()}
        return Summary(
            transactions=self.transactions,
            rejected=rejected,
            unlabelled=totals["unknown"],
            frauds=totals["frauds"],
            fraud_amount=round(self._fraud_amount, 2),
            alerts=self._alerts,
            frauds_caught=totals["caught"],
            recovered=cents("recovered"),
            investigation_cost=cents("cost"),
            missed=cents("missed"),
            out_of_reach=cents("out_of_reach"),
            benefit=round(ledger.benefit, 2),
            perfect_benefit=cents("perfect"),
            alert_all_benefit=round(self._alert_all.benefit, 2),
            predicted_fraud_amount=cents("predicted"),
            precision=_share(totals["caught"], totals["alerts"]),
            share_of_fraud_money_caught=_share(ledger.money("recovered"), ledger.observed),
            share_of_perfect=_share(ledger.benefit, ledger.money("perfect")),
            suppressed={name: other.totals["alerts"] for name, other in suppressed.items()},
            suppressed_benefit={name: round(other.benefit, 2) for name, other in suppressed.items()},
            cold_start_transactions=self._cold,
            members_trained=trained,
            members_held_back=held_back,
        )


def _share(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None
