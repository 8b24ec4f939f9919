"""Keeps a storm of small payments, such as card tests, from crowding all else out of the memory.

A member learns a storm from its first few dozen payments. Twenty thousand would set the size of its trees,
the level of P and the delay curve, though they are next to none of the money. Whether a row is left out
depends on its time and amount alone, and never on its label, so P stays a probability.
"""

from collections.abc import Mapping

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.occurrences import matches
from streamcs.columns.units import DAY, NEVER

_SIZES = 64  # of amounts, each twice the one before
_SIZE_OF_ONE = 16
_FEWEST_SEEN = 1_000  # rows, before any is left out
_ROWS_REMEMBERED = 100_000
# Each day, a size keeps the sum of these: a few rows, a multiple of its usual share, and more if it is large.
_ROWS_KEPT = 20
_TIMES_THE_USUAL = 4
_KEPT_AT_THE_USUAL_AMOUNT = 600


class Storms:
    """Notes the moment of a day at which one size of amount had had enough. A key names a day and a size."""

    def __init__(self) -> None:
        self._usual = np.zeros(_SIZES)  # the rows of each size that were kept
        self._today = np.zeros(_SIZES, np.int64)  # and all those of the latest day
        self._day = np.array([-NEVER])
        self._keys = np.empty(0, np.int64)  # sorted
        self._ends = np.empty(0, np.int64)

    def read(self, clock: Array, amount: Array) -> None:
        """Take in the next rows. `clock` is the stream's time at each."""
        size = _sizes(amount)
        days, starts = np.unique(clock // DAY, return_index=True)
        for day, rows in zip(days.tolist(), np.split(np.arange(len(clock)), starts[1:]), strict=True):
            if day != self._day[0]:
                self._day[0] = day
                self._today[:] = 0
            if self._usual.sum() >= _FEWEST_SEEN:
                self._note_storms(day, clock[rows], size[rows])
            kept = size[rows][~self.are_surplus(clock[rows], amount[rows])]
            self._usual = self._usual * np.exp(-len(kept) / _ROWS_REMEMBERED) + np.bincount(
                kept, minlength=_SIZES
            )
            self._today += np.bincount(size[rows], minlength=_SIZES)

    def are_surplus(self, time: Array, amount: Array) -> Array:
        is_surplus = np.zeros(len(time), bool)
        if len(self._keys):
            rows, positions = matches(time // DAY * _SIZES + _sizes(amount), self._keys)
            is_surplus[rows] = time[rows] > self._ends[positions]
        return is_surplus

    def forget_before(self, time: int) -> None:
        is_recent = self._ends > time - DAY
        self._keys, self._ends = self._keys[is_recent], self._ends[is_recent]

    def arrays(self) -> dict[str, Array]:
        return {name.removeprefix("_"): array for name, array in vars(self).items()}

    def load(self, arrays: Mapping[str, Array]) -> None:
        vars(self).update({f"_{name}": array for name, array in arrays.items()})

    def _note_storms(self, day: int, clock: Array, size: Array) -> None:
        usual_size = np.searchsorted(np.cumsum(self._usual), self._usual.sum() / 2)
        odds = self._usual / (self._usual.sum() - self._usual + 1)
        all_so_far = self._today.sum() + 1 + np.arange(len(size))
        for one in np.flatnonzero(self._today + np.bincount(size, minlength=_SIZES) > _ROWS_KEPT).tolist():
            so_far = self._today[one] + np.cumsum(size == one)
            room = _ROWS_KEPT + _KEPT_AT_THE_USUAL_AMOUNT * 2.0 ** (one - usual_size)
            is_full = so_far > room + _TIMES_THE_USUAL * odds[one] * (all_so_far - so_far)
            key = day * _SIZES + one
            if is_full.any() and key not in self._keys:
                at = np.searchsorted(self._keys, key)
                self._keys = np.insert(self._keys, at, key)
                self._ends = np.insert(self._ends, at, clock[is_full.argmax()])


def _sizes(amount: Array) -> Array:
    _, exponent = np.frexp(amount.clip(2.0**-_SIZE_OF_ONE))
    return np.asarray(np.minimum(exponent + _SIZE_OF_ONE - 1, _SIZES - 1), np.int64)
