"""Prices a backtest's decisions by the file's labels, whether or not they were due."""

from typing import Any

import numpy as np

from streamcs.backtesting.statement import Statement
from streamcs.columns.compiled import Array
from streamcs.columns.table import Table
from streamcs.columns.units import NEVER, micros
from streamcs.engine.engine import with_maturity
from streamcs.labelling.standing import standing
from streamcs.ledger.comparison import group_of
from streamcs.ledger.ledger import Entries, Ledger
from streamcs.records.decisions import Decisions, Outcome
from streamcs.records.labels import Label
from streamcs.settings import Settings

_MONEY = ("amount", "exposure", "risk", "chance")
_CASE = np.dtype(
    [
        *((name, "<f8") for name in _MONEY),
        *((name, "<i8") for name in ("time", "closes")),
        *((name, "i1") for name in ("verdict", "group")),
        *((name, "?") for name in ("alert", "open", "stopped")),
    ]
)


class Tally:
    """The workers' ledger, for the alerts that were raised and for each kind that was suppressed."""

    def __init__(
        self,
        settings: Settings,
        measure_from: int = -NEVER,
        *,
        is_blind: bool = False,
        statement: Statement | None = None,
    ) -> None:
        """A blind one is given only the labels that the workers would get, and weighs them as they would."""
        self._is_blind, self._statement = is_blind, statement
        self._cost, self._measure_from = settings.cost, measure_from
        self.ledger = Ledger(settings.unverified_alerts if is_blind else "legitimate")
        self._suppressed = {outcome: Ledger() for outcome in Outcome if outcome > Outcome.ALERT}
        self.transactions = self.alerts = self._cold = 0
        self._cases, self._remembered = Table(_CASE), micros(with_maturity(settings).label_horizon)

    def add(self, decisions: Decisions, verdict: Array, *, is_cold: bool = False) -> Array:
        """Returns which rows are measured, and the first of their id. A repeated id is the same money."""
        measured, is_first = decisions.time >= self._measure_from, np.zeros(len(decisions), bool)
        is_stopped = self._statement.stopped(decisions, verdict) if self._statement else is_first
        if not (rows := int(measured.sum())):
            return is_first
        decisions, verdict = decisions[-rows:], verdict[-rows:]
        slots = self._cases.find_or_add(decisions.id_hash, lambda cases: cases["closes"] >= decisions.time[0])
        cases, touched = self._cases.rows, np.unique(slots)
        cases[slots[cases["closes"][slots] < decisions.time]] = 0
        before = cases.take(touched)
        opens, retries = standing(slots, ~cases["open"][slots], cases["alert"][slots], decisions.alert)
        facts = {name: getattr(decisions, name) for name in (*_MONEY, "alert", "time")}
        for name, column in (facts | {"group": group_of(decisions), "stopped": is_stopped[-rows:]}).items():
            for some in (opens, retries):
                cases[name][slots[some]] = column[some]
        cases["open"][slots], cases["closes"][slots[opens]] = True, decisions.time[opens] + self._remembered
        cases["verdict"][slots[verdict != Label.NONE]] = verdict[verdict != Label.NONE]
        self._post(cases.take(touched), 1)
        if before["open"].any():
            self._post(before[before["open"]], -1)
        yes, cost = np.ones(rows, bool), np.full(rows, self._cost)
        for outcome, ledger in self._suppressed.items() if self._statement else ():
            if (suppressed := decisions.outcome == outcome).any():
                exposure = decisions.exposure * (outcome != Outcome.DUPLICATE)
                ledger.post(
                    Entries(yes, yes, verdict, suppressed, exposure, decisions.risk, cost, np.ones(rows))
                )
        self.transactions += rows
        self.alerts += int(decisions.alert.sum())
        self._cold += rows * is_cold
        is_first[opens + len(is_first) - rows] = True
        return is_first

    def _post(self, cases: Array, sign: int) -> None:
        yes, cost = cases["open"], np.full(len(cases), self._cost)
        chance = cases["chance"] if self._is_blind else np.ones(len(cases))
        facts = (cases[name] for name in ("verdict", "alert", "exposure", "risk"))
        self.ledger.post(Entries._make([yes, yes, *facts, cost, chance]), sign=sign)
        if self._statement:
            self._statement.post(cases, sign)

    def summary(self) -> dict[str, Any]:
        ledger, totals = self.ledger, self.ledger.totals
        suppressed = {outcome.name.lower(): ledger for outcome, ledger in self._suppressed.items()}
        return {
            "transactions": self.transactions,
            "unlabelled": totals["unknown"],
            "alerts": self.alerts,
            "out_of_reach": round(ledger.money("out_of_reach"), 2),
            "precision": share(totals["caught"], totals["alerts"]),
            "share_of_fraud_money_caught": share(ledger.money("recovered"), ledger.observed),
            "share_of_perfect": share(ledger.benefit, ledger.money("perfect")),
            "suppressed": {name: other.totals["alerts"] for name, other in suppressed.items()},
            "suppressed_benefit": {name: round(other.benefit, 2) for name, other in suppressed.items()},
            "cold_start_transactions": self._cold,
        }


def share(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None
