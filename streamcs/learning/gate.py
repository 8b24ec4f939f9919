"""Holds back a member whose chunk looks broken, but never for long."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamcs.columns.absent import is_absent
from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.learning.memory import LabelCounts
from streamcs.records.examples import Examples
from streamcs.records.transactions import Features
from streamcs.schema import Layout

HOLD_REASONS = ("labels", "amounts", "column", "member")
PATIENCE = 2  # after this many chunks in a row have been held back, the change is taken to be real

_SAMPLED_ROWS = 2_000
FEWEST_ROWS = 200  # with fewer there is nothing to judge
_MOST_VALUES = 100  # a category with more is taken for names, which come and go
_LARGEST_SHIFT = 0.5  # the share of a column's values that may move
_LARGEST_RISE = 20  # times, of the fraud rate. An attack can raise it a long way
_LARGEST_FALL = 10
_LARGEST_STEP = 0.25  # in the fraud rate itself


class HeldBack(NamedTuple):
    reason: str  # one of HOLD_REASONS
    detail: str


class Gate:
    """Compares a chunk with the last one that was accepted. Only the user's own fields are compared."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._accepted: Features | None = None  # a sample of that chunk
        self._accepted_labels = LabelCounts(0.0, 0.0)
        self._usual_shifts = np.zeros(layout.fields + len(layout.categories))
        self._held_in_a_row = 0

    def judge(self, chunk: Examples, member: Member | None, labels: LabelCounts) -> HeldBack | None:
        """`labels` counts the rows that have just become mostly reported, as the chunk's own are not yet."""
        if len(chunk) < FEWEST_ROWS:
            return None
        rows = chunk[:: max(1, len(chunk) // _SAMPLED_ROWS)]
        sample = Features(rows.numbers[:, : self._layout.fields].copy(), rows.categories.copy())
        if self._accepted is None:
            half = len(sample) // 2
            self._accept(sample, self._shifts(sample[:half], sample[half:]), labels)
            return None

        shifts = self._shifts(self._accepted, sample)
        fault = (
            self._check_labels(labels)
            or self._check_columns(shifts)
            or self._check_member(rows, member, labels)
        )
        if fault and self._held_in_a_row < PATIENCE:
            self._held_in_a_row += 1
            return fault
        self._accept(sample, shifts, labels)
        return None

    def arrays(self) -> dict[str, Array]:
        return {
            "labels": np.array(self._accepted_labels),
            "usual": self._usual_shifts,
            "held": np.array([self._held_in_a_row]),
            **({} if self._accepted is None else self._accepted.stored()),
        }

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._accepted_labels = LabelCounts(*arrays["labels"].tolist())
        self._held_in_a_row = int(arrays["held"][0])
        if "numbers" in arrays:
            self._accepted = Features(arrays["numbers"], arrays["categories"])
            self._usual_shifts = arrays["usual"]

    def _accept(self, sample: Features, shifts: Array, labels: LabelCounts) -> None:
        self._accepted = sample
        self._held_in_a_row = 0
        # A column that moves with every chunk, such as a counter, soon stops counting.
        self._usual_shifts = np.maximum(shifts, self._usual_shifts * 0.8)
        if labels.rows >= FEWEST_ROWS:
            self._accepted_labels = labels

    def _check_labels(self, labels: LabelCounts) -> HeldBack | None:
        if min(labels.rows, self._accepted_labels.rows) < FEWEST_ROWS:
            return None
        before = self._accepted_labels.frauds / self._accepted_labels.rows
        now = labels.frauds / labels.rows
        # Five frauds more on each side keep small counts from looking like a jump.
        ratio = (labels.frauds + 5) / (before * labels.rows + 5)
        if not 1 / _LARGEST_FALL < ratio < _LARGEST_RISE or abs(now - before) > _LARGEST_STEP:
            return HeldBack("labels", f"the fraud rate went from {before:.2%} to {now:.2%}")
        return None

    def _check_columns(self, shifts: Array) -> HeldBack | None:
        moved = np.flatnonzero(shifts > np.maximum(_LARGEST_SHIFT, 2 * self._usual_shifts))
        if not len(moved):
            return None
        names = (*self._layout.numbers[: self._layout.fields], *self._layout.categories)
        detail = f"the values of {', '.join(names[at] for at in moved[:5])} are unlike the last chunk's"
        return HeldBack("amounts" if moved[0] == 0 else "column", detail)

    def _check_member(self, rows: Examples, member: Member | None, labels: LabelCounts) -> HeldBack | None:
        if not member or labels.rows < FEWEST_ROWS:
            return None
        rate = labels.frauds / labels.rows
        predicted = Ensemble({"": member}, self._layout, "").probability(rows).mean()
        if abs(predicted - rate) > _LARGEST_STEP:
            return HeldBack("member", f"it predicts {predicted:.2%} fraud where there has been {rate:.2%}")
        return None

    def _shifts(self, before: Features, now: Features) -> Array:
        """How far each column has moved, from 0 to 1. One that either sample lacks has not."""
        are_names = [name in self._layout.identities for name in self._layout.categories]
        of_numbers = map(_distance, before.numbers.T, now.numbers.T)
        of_categories = map(_turnover, before.categories.T, now.categories.T, are_names)
        both = Features.concat([before, now])
        is_new = np.append(is_absent(both.numbers).any(axis=0), is_absent(both.categories).any(axis=0))
        return np.where(is_new, 0, [*of_numbers, *of_categories])


def _distance(before: Array, now: Array) -> float:
    """The Kolmogorov–Smirnov distance, with blanks sorted last."""
    points = np.concatenate([before, now])
    share_before = np.searchsorted(np.sort(before), points, "right") / len(before)
    share_now = np.searchsorted(np.sort(now), points, "right") / len(now)
    return float(np.abs(share_before - share_now).max())


def _turnover(before: Array, now: Array, are_names: bool) -> float:
    """How much less familiar the new values are than the old ones were among themselves."""
    if are_names or len(np.unique(before)) > _MOST_VALUES:  # cards come and go, but should not turn blank
        return float((now == 0).mean() - (before == 0).mean())
    known = before[1::2]
    return float(np.isin(before[::2], known).mean() - np.isin(now, known).mean())
