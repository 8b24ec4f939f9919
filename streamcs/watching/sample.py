"""A bounded sample of recent payments, in which a segment can be looked at exactly."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.columns.occurrences import are_among, last_of_each
from streamcs.columns.units import DAY
from streamcs.policy.hidden_labels import uniform_from
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Labels
from streamcs.watching.traits import Segment, match

KEPT_FOR = 42 * DAY
_THINNING_SEED = 2**31 + 1  # which is no other draw's
_SMALLEST_CHANCE = 2**-16  # an older row leaves, which bounds the sample however fast the stream is


@dataclass(frozen=True)
class Payments(Columns):
    """What the watcher keeps of each payment, beside the codes of its values."""

    id_hash: Array
    card: Array  # its first entity, or its id if it has none
    number: Array  # among all that the sample was given
    time: Array
    at: Array  # when it joined the sample, by the stream's clock
    amount: Array
    probability: Array  # the ensemble's
    wanted: Array  # the action that its P called for
    is_alert: Array
    label: Array
    weight: Array  # how many payments it stands for
    is_pinned: Array  # it stays, since it is before the analysts

    @classmethod
    def none(cls) -> Self:
        types = ("u8", "u8", "i8", "i8", "i8", "f8", "f4", "u1", "?", "i1", "f4", "?")
        return cls(*(np.empty(0, type) for type in types))

    @classmethod
    def about(cls, decisions: Decisions, first_number: int, at: Array) -> Self:
        rows = len(decisions)
        card = decisions.entities[:, 0] if decisions.entities.shape[1] else decisions.id_hash
        return cls(
            id_hash=decisions.id_hash,
            card=np.where(card != 0, card, decisions.id_hash),
            number=first_number + np.arange(rows),
            time=decisions.time,
            at=at,
            amount=decisions.amount.clip(0),
            probability=decisions.ensemble_probability.astype(np.float32),
            wanted=decisions.action.copy(),
            is_alert=decisions.alert,
            label=np.zeros(rows, np.int8),
            weight=np.ones(rows, np.float32),
            is_pinned=np.zeros(rows, bool),
        )


class Sample:
    """Keeps the latest `whole` payments, and an older one with a chance that falls as one over its age.

    So it holds at most 13 times `whole`. It is thinned after fixed numbers of rows, and by the ids' hashes,
    so the size of a batch changes nothing.
    """

    def __init__(self, whole: int, lines: int) -> None:
        self.whole = whole
        self.given = 0  # how many payments it has ever had
        self.size = 0
        self.all_codes = np.empty((lines, 0), np.uint32)  # these may run on beyond `size`
        self.payments = Payments.none()  # and so may these

    @property
    def codes(self) -> Array:
        return self.all_codes[:, : self.size]

    def add(self, payments: Payments, codes: Array) -> None:
        while len(payments):
            count = min(len(payments), self.whole - self.given % self.whole)
            self._append(payments[:count] if count < len(payments) else payments, codes[:, :count])
            self.given += count
            if self.given % self.whole == 0:
                self._thin()
            payments, codes = payments[count:], codes[:, count:]

    def rows_in(self, segment: Segment, start: int = 0) -> Array:
        """The segment's rows, from the row `start` on."""
        if not segment:
            return np.arange(start, self.size)
        (line, code), *others = segment.items()
        rows = start + np.flatnonzero(match(self.all_codes[line, start : self.size], line, code))
        for line, code in others:
            rows = rows[match(self.all_codes[line, rows], line, code)]
        return rows

    def hold(self, segment: Segment, rows: Array) -> Array:
        """Which of these rows are in the segment."""
        matched = [match(self.all_codes[line, rows], line, code) for line, code in segment.items()]
        return np.asarray(np.logical_and.reduce(matched))

    def row_at(self, time: int) -> int:
        """The first row that joined at this time or later."""
        return int(self.rows_at(np.array(time)))

    def rows_at(self, time: Array) -> Array:
        return np.asarray(np.searchsorted(self.payments.at[: self.size], time))

    def row_of(self, number: int) -> int:
        """The first row that has this number or a higher one."""
        return int(np.searchsorted(self.payments.number[: self.size], number))

    def label(self, labels: Labels) -> None:
        """Of an id's labels, the last stands."""
        if not self.size or not len(labels):
            return
        labels = labels[last_of_each(labels.id_hash)]
        rows, positions = self._find(labels.id_hash)
        self.payments.label[rows] = labels.label[positions]

    def has(self, ids: Array) -> Array:
        rows, _ = self._find(np.unique(ids))
        return np.isin(ids, self.payments.id_hash[rows]) if len(rows) else np.zeros(len(ids), bool)

    def forget_before(self, time: int) -> None:
        if self.size:
            self._keep(np.arange(self.row_at(time), self.size))

    def arrays(self) -> dict[str, Array]:
        columns = self.payments[: self.size].stored()
        return columns | {"codes": self.codes, "given": np.array([self.given])}

    def load(self, arrays: Mapping[str, Array]) -> None:
        columns = dict(arrays)
        self.given = columns.pop("given").item()
        codes = columns.pop("codes")
        self._append(Payments.of(columns), codes)

    def _find(self, sorted_ids: Array) -> tuple[Array, Array]:
        """The rows that have one of these ids, and which."""
        if not self.size or not len(sorted_ids):
            return np.empty(0, int), np.empty(0, int)
        ids = self.payments.id_hash[: self.size]
        rows = np.flatnonzero(are_among(ids, sorted_ids))
        return rows, np.searchsorted(sorted_ids, ids[rows])

    def _append(self, payments: Payments, codes: Array) -> None:
        end = self.size + len(payments)
        if end > len(self.payments):
            self._make_room(rows=max(256, end + end // 2))
        for column, new in zip(self.payments.arrays().values(), payments.arrays().values(), strict=True):
            column[self.size : end] = new
        self.all_codes[:, self.size : end] = codes
        self.size = end

    def _make_room(self, rows: int) -> None:
        kept = self.payments[: self.size]
        self.payments = Payments(
            *(np.pad(column, (0, rows - self.size)) for column in kept.arrays().values())
        )
        self.all_codes = np.pad(self.codes, [(0, 0), (0, rows - self.size)])

    def _thin(self) -> None:
        payments = self.payments[: self.size]
        chance = np.minimum(1, self.whole / (self.given - payments.number))
        is_drawn = uniform_from(payments.id_hash, _THINNING_SEED) < chance
        payments.weight[:] = np.where(is_drawn, 1 / chance, 1) * (payments.weight > 0)
        self._keep(np.flatnonzero((is_drawn | payments.is_pinned) & (chance >= _SMALLEST_CHANCE)))

    def _keep(self, rows: Array) -> None:
        if len(rows) < self.size:
            for column in (*self.payments.arrays().values(), *self.all_codes):
                column[: len(rows)] = column[rows]
            self.size = len(rows)
