"""Tells when payments, or reports, have stopped for far longer than they usually do."""

from typing import NamedTuple, Self

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY, HOUR, MINUTE, NEVER

_TOO_LONG = 2.5  # times the usual silence
_DAYS = 28
_WEEK = 7
_SLOTS = 8  # in a day
_SLOT = DAY // _SLOTS


class Gap(NamedTuple):
    """A silence that was too long."""

    row: int  # of the arrival that ended it
    start: int
    broke_at: int
    end: int


class Silence:
    """Remembers the longest silences of the last four weeks.

    The usual one is the second longest of the days' longest, so one outage does not hide the next, and a
    shop that closes every weekend is soon left alone.
    """

    def __init__(self, shortest: int, days_to_learn: int, goes_by_hour: bool) -> None:
        self.last = -NEVER  # the latest arrival
        self._shortest = shortest
        self._days_to_learn = days_to_learn
        self._goes_by_hour = goes_by_hour
        self._days = np.full(_DAYS, -NEVER)  # on which something came
        self._longest = np.zeros((_DAYS, _SLOTS), np.int64)  # by the day and the slot in which each began
        self._limits: dict[tuple[int, int], int] = {}  # that of the latest day and slot

    @classmethod
    def of_payments(cls) -> Self:
        return cls(shortest=5 * MINUTE, days_to_learn=3, goes_by_hour=True)

    @classmethod
    def of_reports(cls) -> Self:
        """They come in files and in office hours, and so at any time of day or none."""
        return cls(shortest=6 * HOUR, days_to_learn=14, goes_by_hour=False)

    @property
    def breaks_at(self) -> int:
        """When the present silence becomes too long."""
        day_and_slot = divmod(self.last // _SLOT, _SLOTS)
        if day_and_slot not in self._limits:
            self._limits = {day_and_slot: self._limit(*day_and_slot)}
        return min(NEVER, self.last + self._limits[day_and_slot]) if self.last > -NEVER else NEVER

    def read(self, times: Array) -> list[Gap]:
        """Take in the next arrivals. Returns the silences among them that were too long."""
        times = np.maximum.accumulate(np.append(self.last, times))
        is_notable = (np.diff(times) > self._shortest / _TOO_LONG) | (np.diff(times // _SLOT) > 0)
        gaps = []
        for row in np.flatnonzero(is_notable).tolist():
            self.last, end = times[row : row + 2].tolist()
            if self.last > -NEVER:
                if end > self.last + self._shortest and end > self.breaks_at:
                    gaps.append(Gap(row, self.last, self.breaks_at, end))
                self._remember(self.last, end - self.last)
        self.last = int(times[-1])
        return gaps

    def as_array(self) -> Array:
        return np.concatenate([[self.last], self._days, self._longest.ravel()])

    def load(self, stored: Array) -> None:
        self.last = int(stored[0])
        self._days = stored[1 : 1 + _DAYS].copy()
        self._longest = stored[1 + _DAYS :].reshape(_DAYS, _SLOTS).copy()

    def _limit(self, day: int, slot: int) -> int:
        """The longest that a silence may last if it begins then."""
        longest = self._longest[(self._days < day) & (self._days > day - _DAYS)]
        if len(longest) < self._days_to_learn:
            return 2 * NEVER
        is_always_busy_then = len(longest) >= _WEEK and longest[:, slot].all()
        if self._goes_by_hour and is_always_busy_then:
            longest = longest.take(slot + np.arange(-1, 2), axis=1, mode="wrap")
        usual = np.sort(longest.max(axis=1))[-2 if len(longest) >= _WEEK else -1]
        return max(self._shortest, int(_TOO_LONG * usual))

    def _remember(self, start: int, length: int) -> None:
        day, time_of_day = divmod(start, DAY)
        line = day % _DAYS
        if self._days[line] != day:
            self._days[line] = day
            self._longest[line] = 0
        slot = time_of_day // _SLOT
        self._longest[line, slot] = max(self._longest[line, slot], length)
