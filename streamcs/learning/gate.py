"""Holds back a member whose chunk looks broken, but never for long."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamcs.columns.absent import is_absent
from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.records.examples import Examples
from streamcs.records.transactions import Features
from streamcs.schema import Layout

HOLD_REASONS = ("labels", "amounts", "column", "member")
# After this many held chunks in a row the change is taken to be real.
PATIENCE = 2
_SAMPLED = 2_000
_FEWEST = 200
_MOST_VALUES = 100
_SHIFT = 0.5  # the share of a column's values that must have moved
_RATE_RISE, _RATE_FALL = 20, 10  # an attack can raise the rate a long way


class Hold(NamedTuple):
    reason: str
    detail: str


class Gate:
    """Compares a chunk with the last one accepted. Only the user's own fields are compared."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._reference: Features | None = None
        self._labels = np.zeros(2)  # the frauds and rows that last ripened
        self._usual = np.zeros(layout.fields + len(layout.categories))  # how far each column tends to move
        self._held = 0

    def judge(self, chunk: Examples, member: Member | None, frauds: float, rows: float) -> Hold | None:
        """The counts are of the rows that have just ripened: a chunk's own labels may be yet to come."""
        every = max(1, len(chunk) // _SAMPLED)
        sample = Features(
            chunk.numbers[::every, : self._layout.fields].copy(), chunk.categories[::every].copy()
        )
        hold = None
        if len(chunk) < _FEWEST:
            return None
        if self._reference is None:
            shifts = self._shifts(sample[: len(sample) // 2], sample[len(sample) // 2 :])
        else:
            shifts = self._shifts(self._reference, sample)
            hold = self._check_labels(frauds, rows) or self._check_columns(shifts)
            if not hold and member and rows >= _FEWEST:
                hold = self._check_member(chunk, member, frauds / rows)
        if hold and self._held < PATIENCE:
            self._held += 1
            return hold
        # A column that moves with every chunk, such as a counter, soon stops counting.
        self._usual = np.maximum(shifts, self._usual * 0.8)
        self._reference, self._held = sample, 0
        if rows >= _FEWEST:
            self._labels = np.array([frauds, rows])
        return None

    def arrays(self) -> dict[str, Array]:
        state = {"labels": self._labels, "usual": self._usual, "held": np.array([self._held])}
        return state | ({} if self._reference is None else self._reference.arrays())

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._labels, self._held = arrays["labels"], int(arrays["held"][0])
        if "numbers" in arrays:
            self._reference, self._usual = Features(arrays["numbers"], arrays["categories"]), arrays["usual"]

    def _check_labels(self, frauds: float, rows: float) -> Hold | None:
        if min(rows, self._labels[1]) < _FEWEST:
            return None
        before, now = self._labels[0] / self._labels[1], frauds / rows
        # Five frauds more on each side keep small counts from looking like a jump.
        ratio = (frauds + 5) / (before * rows + 5)
        if not 1 / _RATE_FALL < ratio < _RATE_RISE or abs(now - before) > 0.25:
            return Hold("labels", f"the fraud rate went from {before:.2%} to {now:.2%}")
        return None

    def _check_columns(self, shifts: Array) -> Hold | None:
        moved = np.flatnonzero(shifts > np.maximum(_SHIFT, 2 * self._usual))
        if not len(moved):
            return None
        names = (*self._layout.numbers[: self._layout.fields], *self._layout.categories)
        detail = f"the values of {', '.join(names[at] for at in moved[:5])} are unlike the last chunk's"
        return Hold("amounts" if moved[0] == 0 else "column", detail)

    def _check_member(self, chunk: Examples, member: Member, rate: float) -> Hold | None:
        sample = chunk[:: max(1, len(chunk) // _SAMPLED)]
        predicted = Ensemble({"": member}, self._layout, "").probability(sample).mean()
        if abs(predicted - rate) > 0.25:
            return Hold("member", f"it predicts {predicted:.2%} fraud where there has been {rate:.2%}")
        return None

    def _shifts(self, before: Features, now: Features) -> Array:
        numbers = map(_distance, before.numbers.T, now.numbers.T)
        are_names = (name in self._layout.identities for name in self._layout.categories)
        shifts = np.array([*numbers, *map(_turnover, before.categories.T, now.categories.T, are_names)])
        both = Features.concat([before, now]).arrays().values()
        is_new = np.concatenate([is_absent(columns).any(axis=0) for columns in both])
        return np.where(is_new, 0, shifts)


def _distance(before: Array, now: Array) -> float:
    """Kolmogorov–Smirnov, with blanks sorted last."""
    before, now = np.sort(before), np.sort(now)
    points = np.concatenate([before, now])
    shares = [np.searchsorted(values, points, "right") / len(values) for values in (before, now)]
    return float(np.abs(shares[0] - shares[1]).max())


def _turnover(before: Array, now: Array, are_names: bool) -> float:
    """How much less familiar the new values are than the old ones were among themselves."""
    if are_names or len(np.unique(before)) > _MOST_VALUES:  # cards come and go, but should not turn blank
        return float((now == 0).mean() - (before == 0).mean())
    return float(np.isin(before[::2], before[1::2]).mean() - np.isin(now, before[1::2]).mean())
