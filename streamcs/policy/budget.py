"""Spends a limited number of reviews on the best candidates rather than on the first."""

from collections import Counter
from collections.abc import Mapping
from typing import Self

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER, micros
from streamcs.settings.readers import Budget

_PERIODS_REMEMBERED = 7
_CANDIDATE = np.dtype([("times", "<i8"), ("risks", "<f8"), ("granted", "?")])


class ReviewBudget:
    """A number of slots for each period, which is a calendar day or hour in UTC.

    A candidate must exceed the risk above which, in the rest of a recent period, there were just as
    many candidates as there are slots left now.
    """

    def __init__(self, slots: int, period_length: int) -> None:
        self._slots = slots
        self._period_length = period_length
        self._first_time = NEVER
        self._candidates: list[tuple[int, float, bool]] = []
        self._spent = Counter[int]()  # by period, so that a stray date spends one slot and no more
        self._ranked_for = -1  # the period for which `_ranked` holds the recent candidates, riskiest first
        self._ranked = np.empty(0, _CANDIDATE)

    @classmethod
    def share_of(cls, budget: Budget | None, partition: int, partitions: int) -> Self | None:
        """One partition's share. The first partitions get what does not divide evenly."""
        if not budget:
            return None
        slots, left_over = divmod(budget.alerts, partitions)
        return cls(slots + (partition < left_over), micros(budget.period))

    def threshold(self, time: int, now: int) -> float:
        """The risk that a candidate at this time must exceed. `now` is the stream's clock."""
        period, time_in_period = divmod(time, self._period_length)
        slots_left = self._slots - self._spent[period]
        if slots_left <= 0:
            return np.inf
        if period != self._ranked_for:
            self._rank_for(period, now // self._period_length)
        came_later = self._ranked["times"] % self._period_length >= time_in_period
        risks_to_come = self._ranked["risks"][came_later]
        periods_seen = min(_PERIODS_REMEMBERED, period - self._first_time // self._period_length)
        affordable = slots_left * periods_seen
        if 0 < affordable <= len(risks_to_come):
            return float(risks_to_come[affordable - 1])
        return 0.0

    def record(self, time: int, risk: float, is_granted: bool) -> None:
        """Note a candidate, whether or not it got a slot."""
        self._candidates.append((time, risk, is_granted))
        self._spent[time // self._period_length] += bool(is_granted)
        self._first_time = min(self._first_time, time)

    def arrays(self) -> dict[str, Array]:
        rows = np.array(self._candidates, _CANDIDATE)
        return {
            "first": np.array([self._first_time]),
            "times": rows["times"],
            "risks": rows["risks"],
            "granted": rows["granted"],
        }

    def load(self, arrays: Mapping[str, Array]) -> None:
        times = arrays["times"]
        if "counts" in arrays:  # version 1 counted the alerts of its last period, whose candidates come last
            _, spent, first_period, _ = arrays["counts"].tolist()
            granted = np.arange(len(times))[::-1] < spent
            first_time = first_period * self._period_length
        else:
            granted = arrays["granted"]
            first_time = int(arrays["first"][0])
        for candidate in zip(times.tolist(), arrays["risks"].tolist(), granted.tolist(), strict=True):
            self.record(*candidate)
        self._first_time = min(self._first_time, first_time)

    def _rank_for(self, period: int, current_period: int) -> None:
        """Rank the candidates of the periods before this one, and forget those that the clock has left."""
        rows = np.array(self._candidates, _CANDIDATE)
        periods = rows["times"] // self._period_length
        oldest = current_period - _PERIODS_REMEMBERED
        self._candidates = rows[periods >= oldest].tolist()
        self._spent = Counter({one: count for one, count in self._spent.items() if one >= oldest})
        recent = rows[(periods >= period - _PERIODS_REMEMBERED) & (periods < period)]
        self._ranked = recent[np.argsort(-recent["risks"])]
        self._ranked_for = period
