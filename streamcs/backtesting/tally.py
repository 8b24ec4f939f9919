"""Prices a backtest's decisions by the file's labels, whether or not they were due."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np

from streamcs.backtesting.driver import with_maturity
from streamcs.columns.batches import Decisions, Outcome, Verdict
from streamcs.columns.compiled import Array
from streamcs.columns.table import Table
from streamcs.columns.units import NEVER, micros
from streamcs.labelling.ledger import Entries, Ledger
from streamcs.labelling.standing import standing
from streamcs.settings import Settings

_MONEY = ("amount", "stake", "risk", "chance")
_CASE = np.dtype(
    [*((name, "<f8") for name in _MONEY), ("closes", "<i8"), ("verdict", "i1"), ("alert", "?"), ("open", "?")]
)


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
    # These two are estimates, from the labels that had arrived by the last transaction.
    reported_by_day: dict[str, float] = field(default_factory=dict)
    unreported_fraud_amount: float = 0.0
    # The rest are left out of the JSON when they do not apply.
    rules: dict[str, dict[str, Any]] | None = None
    benefit_without_rules: float | None = None
    incumbent_benefit: float | None = None
    comparisons: dict[str, dict[str, Any]] | None = None
    ledger_benefit: float | None = None  # what the workers would book, when alerts hide their labels
    ledger_interval: list[float] | None = None

    def as_json(self) -> dict[str, Any]:
        optional = {item.name for item in fields(self) if item.default is None}
        return {key: value for key, value in asdict(self).items() if value is not None or key not in optional}


class Tally:
    """The workers' ledger, once for the alerts raised and once for each policy compared with them."""

    def __init__(self, settings: Settings, measure_from: int = -NEVER, *, is_blind: bool = False) -> None:
        """A blind one is given only the labels that the workers would get, and weighs them as they would."""
        self._is_blind = is_blind
        self._cost, self._measure_from = settings.cost, measure_from
        self.ledger, self._alert_all = (
            Ledger(settings.unverified_alerts if is_blind else "legitimate"),
            Ledger(),
        )
        self._suppressed = {outcome: Ledger() for outcome in Outcome if outcome > Outcome.ALERT}
        self.transactions = self._alerts = self._cold = 0
        self._fraud_amount, self._cases = 0.0, Table(_CASE)
        self._remembered = micros(with_maturity(settings).label_horizon)

    def add(self, decisions: Decisions, verdict: Array, *, is_cold: bool) -> Array:
        """Returns which rows are measured, and the first of their id. A repeated id is the same money."""
        measured, is_first = decisions.time >= self._measure_from, np.zeros(len(decisions), bool)
        if not (rows := int(measured.sum())):
            return is_first
        decisions, verdict = decisions[-rows:], verdict[-rows:]
        slots = self._cases.claim(decisions.id_hash, lambda cases: cases["closes"] >= decisions.time[0])
        cases, touched = self._cases.rows, np.unique(slots)
        cases[slots[cases["closes"][slots] < decisions.time]] = 0
        before = cases[touched]
        opens, retries = standing(slots, ~cases["open"][slots], cases["alert"][slots], decisions.alert)
        for name in (*_MONEY, "alert"):
            for some in (opens, retries):
                cases[name][slots[some]] = getattr(decisions, name)[some]
        cases["open"][slots], cases["closes"][slots[opens]] = True, decisions.time[opens] + self._remembered
        cases["verdict"][slots[verdict != Verdict.SILENT]] = verdict[verdict != Verdict.SILENT]
        self._post(cases[touched], 1)
        self._post(before[before["open"]], -1)
        yes, cost = np.ones(rows, bool), np.full(rows, self._cost)
        for outcome, ledger in self._suppressed.items():
            if (suppressed := decisions.outcome == outcome).any():
                stake = decisions.stake * (outcome != Outcome.DUPLICATE)
                ledger.post(
                    Entries(yes, yes, verdict, suppressed, stake, decisions.risk, cost, np.ones(rows))
                )
        self.transactions += rows
        self._alerts += int(decisions.alert.sum())
        self._cold += rows * is_cold
        is_first[opens + len(is_first) - rows] = True
        return is_first

    def _post(self, cases: Array, sign: int) -> None:
        yes, cost, stake = cases["open"], np.full(len(cases), self._cost), cases["stake"]
        chance = cases["chance"] if self._is_blind else np.ones(len(cases))
        for ledger, alert in ((self.ledger, cases["alert"]), (self._alert_all, stake > self._cost)):
            ledger.post(
                Entries(yes, yes, cases["verdict"], alert, stake, cases["risk"], cost, chance), sign=sign
            )
        self._fraud_amount += sign * float(cases["amount"][cases["verdict"] == Verdict.FRAUD].sum())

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
            precision=share(totals["caught"], totals["alerts"]),
            share_of_fraud_money_caught=share(ledger.money("recovered"), ledger.observed),
            share_of_perfect=share(ledger.benefit, ledger.money("perfect")),
            suppressed={name: other.totals["alerts"] for name, other in suppressed.items()},
            suppressed_benefit={name: round(other.benefit, 2) for name, other in suppressed.items()},
            cold_start_transactions=self._cold,
            members_trained=trained,
            members_held_back=held_back,
        )


def share(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None
