"""A backtest's money as finance wants it: amounts apart from fees, by day and by month, with an interval."""

import math
from collections import Counter, defaultdict
from datetime import timedelta
from heapq import nlargest
from typing import Any

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY, NEVER, iso, micros
from streamcs.ledger.comparison import GROUPS, T_95
from streamcs.records.decisions import Decisions, Outcome
from streamcs.records.labels import Label
from streamcs.settings import Settings

_COUNTS = ("frauds", "frauds_caught", "priced_alerts", "frauds_stopped")
_MONEY = ("caught_amount", "missed_amount", "refund_amount", "fees_saved", "fees_lost", "investigation_cost")
_OTHERS = (
    "perfect_benefit",
    "alert_all_benefit",
    "stopped_estimate",
    "predicted_fraud_amount",
    "predicted_fees",
)
LINES = (*_COUNTS, *_MONEY, *_OTHERS)


class Statement:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._stopped = settings, dict[int, tuple[int, int]]()
        self._by_day: dict[int, Array] = defaultdict(lambda: np.zeros(len(LINES)))
        self._by_group, self._span = np.zeros(GROUPS), (NEVER, -NEVER)
        self._stakes = defaultdict[int, Counter[float]](
            Counter
        )  # of the frauds in each of the budget's periods

    def stopped(self, decisions: Decisions, verdict: Array) -> Array:
        """The frauds on a card that a confirmed alert had stopped."""
        settings, is_stopped = self._settings, np.zeros(len(decisions), bool)
        if settings.stops_card:
            delay, length = micros(settings.feedback_delay or timedelta(0)), micros(settings.stops_card)
            for row in np.flatnonzero((verdict == Label.FRAUD) & (decisions.entities[:, 0] != 0)).tolist():
                card, time = decisions.entities.item(row, 0), decisions.time.item(row)
                start, end = self._stopped.get(card, (0, -NEVER))
                is_stopped[row] = start <= time < end
                if decisions.outcome[row] == Outcome.ALERT and time >= end:
                    self._stopped[card] = time + delay, time + delay + length
        return is_stopped

    def post(self, cases: Array, sign: int) -> None:
        """A case that changes is posted again, and taken back as it was."""
        if not len(cases):
            return
        self._span = min(self._span[0], cases["time"].min()), max(self._span[1], cases["time"].max())
        cases, cost = cases[cases["verdict"] != Label.UNKNOWN], self._settings.cost
        fraud, alert, exposure = cases["verdict"] == Label.FRAUD, cases["alert"], cases["exposure"]
        amount, lost = cases["amount"].clip(0), exposure * fraud
        caught, missed, benefit = fraud & alert, fraud & ~alert, (lost - cost) * alert
        predicted = np.divide(
            cases["risk"] * amount, exposure, out=np.zeros(len(exposure)), where=exposure > 0
        )
        lines = (
            *(fraud, caught, alert, missed & cases["stopped"]),
            *(amount * caught, amount * missed, (cases["amount"] - amount) * fraud),
            *((exposure - amount) * caught, (exposure - amount) * missed, cost * alert),
            *((lost - cost).clip(0), (lost - cost) * (exposure > cost), exposure * missed * cases["stopped"]),
            *(predicted, cases["risk"] - predicted),
        )
        days, day = np.unique(cases["time"] // DAY, return_inverse=True)
        for at, sums in zip(
            days.tolist(), np.transpose([np.bincount(day, line) for line in lines]), strict=True
        ):
            self._by_day[at] += sign * sums
        self._by_group += sign * np.bincount(cases["group"], benefit, GROUPS)
        if budget := self._settings.budget:
            for time, worth in cases[["time", "exposure"]][lost > cost].tolist():
                self._stakes[time // micros(budget.period)][worth] += sign

    @property
    def by_day(self) -> dict[int, dict[str, Any]]:
        return {day: _named(self._by_day[day]) for day in sorted(self._by_day)}

    def summary(self) -> dict[str, Any]:
        months: dict[str, Array] = defaultdict(lambda: np.zeros(len(LINES)))
        for day in sorted(self._by_day):
            months[iso(day * DAY)[:7]] += self._by_day[day]
        # Each month is a step in the rounded running total, so that the months add up to the cent.
        running = np.cumsum([np.zeros(len(LINES)), *months.values()], axis=0).round(2)
        totals, margin = _named(running[-1]), T_95 * math.sqrt(GROUPS * self._by_group.var(ddof=1))
        if not self._settings.stops_card:
            del totals["frauds_stopped"], totals["stopped_estimate"]
        if budget := self._settings.budget:
            best = [
                exposure
                for some in self._stakes.values()
                for exposure in nlargest(budget.alerts, some.elements())
            ]
            totals["perfect_benefit_within_budget"] = round(sum(best) - len(best) * self._settings.cost, 2)
        return totals | {
            "benefit_interval": [round(totals["benefit"] + way * margin, 2) for way in (-1, 1)],
            "dates": [iso(time) for time in self._span] if self._span[0] < NEVER else [],
            "by_month": {
                month: {
                    name: it for name, it in _named(step).items() if name not in (*_OTHERS, "frauds_stopped")
                }
                for month, step in zip(months, np.diff(running, axis=0), strict=True)
            },
        }


def _named(sums: Array) -> dict[str, Any]:
    """The totals are made from the rounded lines, so that they reconcile."""
    lines = dict(zip(LINES, sums.tolist(), strict=True))
    lines["fraud_amount"] = lines["caught_amount"] + lines["missed_amount"] + lines["refund_amount"]
    lines["recovered"] = lines["caught_amount"] + lines["fees_saved"]
    lines["missed"] = lines["missed_amount"] + lines["fees_lost"]
    lines["benefit"] = lines["recovered"] - lines["investigation_cost"]
    return {name: round(it) if name in _COUNTS else round(it, 2) + 0 for name, it in lines.items()}
