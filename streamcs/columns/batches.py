"""The columnar batches that pass between the stages. Every array has one entry per row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER

_OPTIONAL = ("hits", "marks", "chance", "contest")
HITS = pa.list_(
    pa.struct({"rule": pa.string(), "action": pa.int8(), "shadow": pa.bool_(), "effect": pa.int8()})
)


class Verdict(IntEnum):
    SILENT = 0  # no label yet
    LEGITIMATE = 1
    FRAUD = 2
    UNKNOWN = 3  # a blank label: outside training and the ledger


class Outcome(IntEnum):
    """What became of a decision. All but the first two were worth an alert, but were suppressed."""

    PASSED = 0
    ALERT = 1
    DUPLICATE = 2
    REPEAT = 3
    OVER_BUDGET = 4
    HELD_OUT = 5


class Mark:
    """The bits of a transaction's marks."""

    BLOCKED = 1  # by another system
    INCUMBENT = 2  # it has the incumbent's verdict
    INCUMBENT_ALERT = 4
    CHALLENGER_ALERT = 8
    ASKED = 16  # at the gateway


class Kind(IntEnum):
    """What an example is. The first two are rows of a chunk, and the last two change an earlier row."""

    SETTLED = 0  # its label is final
    OPEN = 1  # it has just been decided, so a report may yet come
    CORRECTION = 2  # a fraud was reported, or the report was taken back
    WITHDRAWAL = 3  # its label is unknown


@dataclass(frozen=True)
class Columns:
    def arrays(self) -> dict[str, Any]:
        return vars(self)

    def stored(self) -> dict[str, Any]:
        """Without what `of` can put back."""
        return self.arrays()

    def __len__(self) -> int:
        return len(next(iter(self.arrays().values())))

    def __getitem__(self, rows: slice | Array) -> Self:
        if not isinstance(rows, slice) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        return type(self)(*(_take(column, rows) for column in self.arrays().values()))

    @classmethod
    def concat(cls, batches: Sequence[Self]) -> Self:
        if len(batches) == 1:
            return batches[0]
        columns = zip(*(batch.arrays().values() for batch in batches), strict=True)
        return cls(*(_join(pieces) for pieces in columns))

    @classmethod
    def of(cls, arrays: Mapping[str, Any]) -> Self:
        return cls(**arrays)

    def having(self, **columns: Any) -> Self:
        return replace(self, **columns)

    def pieces(self, rows: int) -> Iterator[Self]:
        return (self[start : start + rows] for start in range(0, len(self), rows))


def _take(column: Any, rows: slice | Array) -> Any:
    if isinstance(rows, slice):
        return column[rows]
    return column.take(rows, axis=0) if isinstance(column, np.ndarray) else column.take(rows)


def _join(pieces: Sequence[Any]) -> Any:
    return np.concatenate(pieces) if isinstance(pieces[0], np.ndarray) else pa.concat_arrays(pieces)


@dataclass(frozen=True)
class Features(Columns):
    numbers: Array  # float32, a column per name in the layout; NaN is missing
    categories: Array  # uint64 hashes; zero is missing


@dataclass(frozen=True)
class Transactions(Features):
    """Parsed records. Their numbers are the user's fields alone."""

    id: pa.StringArray
    id_hash: Array
    origin: Array  # its place in its source: the offset in a partition, or the row's number in a file
    time: Array
    amount: Array
    entities: Array  # uint64 hashes, a column per entity; zero is no entity
    verdict: Array
    label_time: Array
    marks: Array
    source: pa.StructArray  # fields as they came, for people to read

    def label_due(self, usual_delay: int) -> Array:
        """When each label arrives: at its own time if it has one."""
        own = np.maximum(self.label_time, self.time)
        return np.where(own == NEVER, self.time + usual_delay, own)


@dataclass(frozen=True)
class Decisions(Features):
    """Scored transactions, with all the features as they were at that moment."""

    id: pa.StringArray
    id_hash: Array
    origin: Array
    time: Array
    amount: Array
    entities: Array
    scored_at: Array
    probability: Array
    stake: Array  # the money that an alert would save, were this a fraud
    threshold: Array  # the risk that an alert had to exceed
    outcome: Array
    # These four are stored only when they are in use.
    hits: pa.ListArray  # the rules that matched
    marks: Array
    chance: Array  # that the payment had of going through
    contest: pa.StringArray  # the challenger that judged it too, and its opponent

    @classmethod
    def of(cls, arrays: Mapping[str, Any]) -> Self:
        rows = len(arrays.get("outcome", ()))
        unused = pa.nulls(rows, HITS), np.zeros(rows, np.uint8), np.ones(rows), pa.nulls(rows, pa.string())
        defaults: dict[str, Any] = dict(zip(_OPTIONAL, unused, strict=True))
        return cls(**{**defaults, **arrays})

    def stored(self) -> dict[str, Any]:
        in_use = (
            self.has_hits,
            self.marks.any(),
            (self.chance != 1).any(),
            self.contest.null_count < len(self),
        )
        unused = {name for name, is_used in zip(_OPTIONAL, in_use, strict=True) if not is_used}
        return {name: array for name, array in self.arrays().items() if name not in unused}

    @property
    def has_hits(self) -> bool:
        return bool(self.hits.null_count < len(self) and len(self.hits.flatten()))

    @property
    def risk(self) -> Array:
        risk: Array = self.probability * self.stake
        return risk

    @property
    def alert(self) -> Array:
        alert: Array = self.outcome == Outcome.ALERT
        return alert


@dataclass(frozen=True)
class Labels(Columns):
    id_hash: Array
    verdict: Array
    at: Array  # when the label arrived
    time: Array  # the same by the transactions' clock, or NEVER if it does not say


@dataclass(frozen=True)
class Examples(Features):
    """What the trainer is told of transactions."""

    amount: Array
    fraud: Array
    at: Array  # when this became known
    kind: Array
    id_hash: Array
    time: Array  # of the transaction, or -NEVER once it is settled
    alert: Array
    chance: Array  # that it was let through, if it stands for others that were not

    @classmethod
    def settled(cls, numbers: Array, categories: Array, amount: Array, fraud: Array, at: Array) -> Self:
        kind, id_hash, time = (
            np.zeros(len(at), np.int8),
            np.zeros(len(at), np.uint64),
            np.full(len(at), -NEVER),
        )
        return cls(
            numbers,
            categories,
            amount,
            fraud,
            at,
            kind,
            id_hash,
            time,
            np.zeros(len(at), bool),
            np.ones(len(at)),
        )

    @classmethod
    def of(cls, arrays: Mapping[str, Any]) -> Self:
        return cls(**arrays) if "kind" in arrays else cls.settled(**arrays)  # version 1 had no other kind

    @property
    def is_row(self) -> Array:
        return np.asarray(self.kind <= Kind.OPEN)


@dataclass(frozen=True)
class Evidence(Columns):
    """What labels say of entities, as changes: a reversal takes an earlier row back."""

    entities: Array
    signature: Array
    time: Array
    amount: Array
    legitimate: Array  # -1, 0 or 1
    fraud: Array  # -1, 0 or 1
    at: Array  # when this became known
