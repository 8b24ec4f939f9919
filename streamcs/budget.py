"""Spends a limited number of alerts on the best candidates rather than on the first."""

from collections.abc import Mapping

import numpy as np

from streamcs.compiled import Array

_PERIODS_REMEMBERED = 7


class Allowance:
    """One partition's share of a budget, per calendar period in UTC.

    The bar for a candidate is the risk above which, in the rest of a recent period, there were
    just as many candidates as there are alerts left now.
    """

    def __init__(self, alerts: int, period: int) -> None:
        self._alerts, self._period = alerts, period
        self._current, self._spent, self._first = 0, 0, 0
        self._times, self._risks = np.empty(0, np.int64), np.empty(0)
        self._new: list[tuple[int, float]] = []

    def ask(self, time: int, risk: float) -> tuple[bool, float]:
        """Whether this candidate gets an alert, and the bar that it faced."""
        if time // self._period > self._current or not (self._new or len(self._times)):
            self._open(time // self._period)
        # A late candidate draws on the current period, whose count is the one still kept.
        time = max(time, self._current * self._period)
        self._new.append((time, risk))
        left = self._alerts - self._spent
        if left <= 0:
            return False, np.inf
        to_come = self._risks[self._times % self._period >= time % self._period]
        affordable = left * min(_PERIODS_REMEMBERED, self._current - self._first)
        bar = float(to_come[affordable - 1]) if 0 < affordable <= len(to_come) else 0.0
        self._spent += risk > bar
        return risk > bar, bar

    def arrays(self) -> dict[str, Array]:
        times, risks = self._candidates()
        counts = np.array([self._current, self._spent, self._first, len(self._times)])
        return {"counts": counts, "times": times, "risks": risks}

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._current, self._spent, self._first, past = arrays["counts"].tolist()
        self._times, self._risks = arrays["times"][:past], arrays["risks"][:past]
        self._new = list(zip(arrays["times"][past:].tolist(), arrays["risks"][past:].tolist(), strict=True))

    def _open(self, period: int) -> None:
        times, risks = self._candidates()
        if not len(times):
            self._first = period
        recent = np.flatnonzero(times >= (period - _PERIODS_REMEMBERED) * self._period)
        best_first = recent[np.argsort(-risks[recent], kind="stable")]
        self._times, self._risks, self._new = times[best_first], risks[best_first], []
        self._current, self._spent = period, 0

    def _candidates(self) -> tuple[Array, Array]:
        times = np.array([time for time, _ in self._new], np.int64)
        return np.append(self._times, times), np.append(self._risks, [risk for _, risk in self._new])
