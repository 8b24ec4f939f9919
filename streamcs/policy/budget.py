"""Spends a limited number of reviews on the best candidates rather than on the first."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER, micros
from streamcs.settings.readers import Budget

_PERIODS_RANKED = 7
_PERIODS_COUNTED = 2_000  # one partition may be far behind the others, and must still find its day spent
_CANDIDATE = np.dtype([("times", "<i8"), ("risks", "<f8"), ("granted", "?")])


@dataclass(frozen=True)
class SlotRequests(Columns):
    """Transactions for which a review is the best action."""

    id_hash: Array
    offset: Array
    time: Array
    now: Array  # the stream's clock
    worth: Array  # the risk, less what the next best action would gain
    takes_slot: Array  # false for one that the hold-out will let through if it is granted


class Slots(Protocol):
    """Whatever hands out the budget's slots: a partition's own budget, or one that all share."""

    def bars(self, requests: SlotRequests) -> Array:
        """The worth that each request had to exceed. Those that do have been given their slots."""


class ReviewBudget:
    """A number of slots for each period, which is a calendar day or hour. Its times are local ones.

    A candidate must exceed the worth above which, in the rest of a recent period, there were just as
    many candidates as there are slots left now.
    """

    def __init__(self, budget: Budget) -> None:
        self.slots = budget.alerts
        self._period_length = micros(budget.period)
        self._first_time = NEVER
        self._candidates: list[tuple[int, float, bool]] = []
        self._spent = Counter[int]()  # by period, so that a stray date spends one slot and no more
        self._ranked_for = -1  # the period for which `_ranked` holds the recent candidates, the best first
        self._ranked = np.empty(0, _CANDIDATE)

    def bars(self, requests: SlotRequests) -> Array:
        """Each grant raises the bar for the next, so they are taken one at a time."""
        bars = []
        columns = (requests.time, requests.now, requests.worth, requests.takes_slot)
        for time, now, worth, takes_slot in zip(*(column.tolist() for column in columns), strict=True):
            bars.append(self._bar(time, now))
            is_granted = worth > bars[-1]
            if takes_slot or not is_granted:
                self._record(time, worth, is_granted)
        return np.array(bars, float)

    def record(self, times: Array, worths: Array, granted: Array) -> None:
        """Note candidates that were decided on before."""
        for candidate in zip(times.tolist(), worths.tolist(), granted.tolist(), strict=True):
            self._record(*candidate)

    def arrays(self) -> dict[str, Array]:
        rows = np.array(self._candidates, _CANDIDATE)
        spent = [(period * self._period_length, count) for period, count in self._spent.items()]
        return {
            "first": np.array([self._first_time]),
            "spent": np.array(spent, np.int64).reshape(-1, 2),
            "times": rows["times"],
            "risks": rows["risks"],
            "granted": rows["granted"],
        }

    def load(self, arrays: Mapping[str, Array]) -> None:
        """Add stored candidates to these."""
        self.record(arrays["times"], arrays["risks"], arrays["granted"])
        self._first_time = min(self._first_time, int(arrays["first"][0]))
        self._ranked_for = -1
        for start, count in arrays["spent"].tolist():
            period = start // self._period_length
            self._spent[period] = max(self._spent[period], count)

    def _bar(self, time: int, now: int) -> float:
        period, time_in_period = divmod(time, self._period_length)
        slots_left = self.slots - self._spent[period]
        if slots_left <= 0:
            return np.inf
        if period != self._ranked_for:
            self._rank_for(period, now // self._period_length)
        came_later = self._ranked["times"] % self._period_length >= time_in_period
        worths_to_come = self._ranked["risks"][came_later]
        periods_seen = min(_PERIODS_RANKED, period - self._first_time // self._period_length)
        affordable = slots_left * periods_seen
        if 0 < affordable <= len(worths_to_come):
            return float(worths_to_come[affordable - 1])
        return 0.0

    def _record(self, time: int, worth: float, is_granted: bool) -> None:
        self._candidates.append((time, worth, is_granted))
        self._spent[time // self._period_length] += bool(is_granted)
        self._first_time = min(self._first_time, time)

    def _rank_for(self, period: int, current_period: int) -> None:
        """Rank the candidates of the periods before this one, and forget those that the clock has left."""
        rows = np.array(self._candidates, _CANDIDATE)
        periods = rows["times"] // self._period_length
        self._candidates = rows[periods >= current_period - _PERIODS_RANKED].tolist()
        oldest_counted = current_period - _PERIODS_COUNTED
        self._spent = Counter({one: count for one, count in self._spent.items() if one >= oldest_counted})
        recent = rows[(periods >= period - _PERIODS_RANKED) & (periods < period)]
        self._ranked = recent[np.argsort(-recent["risks"])]
        self._ranked_for = period
