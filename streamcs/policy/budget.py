"""Spends a limited number of alerts on the best candidates rather than on the first."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER

_PERIODS_REMEMBERED = 7
_CANDIDATE = np.dtype([("times", "<i8"), ("risks", "<f8"), ("granted", "?")])


class Allowance:
    """One partition's share of a budget, per calendar period in UTC.

    The bar for a candidate is the risk above which, in the rest of a recent period, there were
    just as many candidates as there are alerts left now.
    """

    def __init__(self, alerts: int, period: int) -> None:
        self._alerts, self._period, self._first = alerts, period, NEVER
        self._candidates: list[tuple[int, float, bool]] = []
        self._spent = Counter[int]()  # by period, so that a stray date spends one alert and no more
        self._viewed, self._recent = -1, np.empty(0, _CANDIDATE)

    def bar(self, time: int, now: int) -> float:
        """The risk that a candidate must exceed. `now` is the stream's clock."""
        period = time // self._period
        if (left := self._alerts - self._spent[period]) <= 0:
            return np.inf
        if period != self._viewed:
            self._view(period, now // self._period)
        to_come = self._recent["risks"][self._recent["times"] % self._period >= time % self._period]
        affordable = left * min(_PERIODS_REMEMBERED, period - self._first // self._period)
        return float(to_come[affordable - 1]) if 0 < affordable <= len(to_come) else 0.0

    def note(self, time: int, risk: float, is_granted: bool) -> None:
        self._candidates.append((time, risk, is_granted))
        self._spent[time // self._period] += bool(is_granted)
        self._first = min(self._first, time)

    def arrays(self) -> dict[str, Array]:
        rows = np.array(self._candidates, _CANDIDATE)
        return {"first": np.array([self._first])} | {name: rows[name] for name in _CANDIDATE.names or ()}

    def load(self, arrays: Mapping[str, Array]) -> None:
        if "counts" in arrays:  # version 1 counted the alerts of its last period, whose candidates come last
            _, spent, first, _ = arrays["counts"].tolist()
            granted = np.arange(len(arrays["times"]))[::-1] < spent
            arrays = {**arrays, "granted": granted, "first": np.array([first * self._period])}
        for candidate in zip(*(arrays[name].tolist() for name in _CANDIDATE.names or ()), strict=True):
            self.note(*candidate)
        self._first = min(self._first, int(arrays["first"][0]))

    def _view(self, period: int, reached: int) -> None:
        """Rank the periods before this one by risk, and forget those that the clock has left behind."""
        rows, oldest = np.array(self._candidates, _CANDIDATE), reached - _PERIODS_REMEMBERED
        periods = rows["times"] // self._period
        self._candidates = rows[periods >= oldest].tolist()
        self._spent = Counter({at: count for at, count in self._spent.items() if at >= oldest})
        recent = rows[(periods >= period - _PERIODS_REMEMBERED) & (periods < period)]
        self._viewed, self._recent = period, recent[np.argsort(-recent["risks"])]
