"""A batch: a frozen dataclass whose fields are arrays, each with one entry for every row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array

_JOINED_AT_ONCE = 32
_FEW_ROWS = 2_048


@dataclass(frozen=True)
class Columns:
    """The base of every batch. It can be sliced, filtered and joined as an array can."""

    # The fields whose name in a stored format is not their name here.
    STORED_NAMES: ClassVar[Mapping[str, str]] = {}

    def arrays(self) -> dict[str, Any]:
        """Each field's array, by the field's name."""
        return vars(self)

    def stored(self) -> dict[str, Any]:
        """The arrays to store, under their stored names. `of` makes the batch from them again."""
        return {self.STORED_NAMES.get(name, name): array for name, array in self.arrays().items()}

    @classmethod
    def of(cls, arrays: Mapping[str, Any]) -> Self:
        """The batch that these arrays were stored from."""
        field_names = {stored: name for name, stored in cls.STORED_NAMES.items()}
        return cls(**{field_names.get(name, name): array for name, array in arrays.items()})

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: slice | Array) -> Self:
        """The rows that a slice, a mask or an array of row numbers chooses."""
        columns = self.arrays().values()
        if isinstance(rows, slice):
            count = len(self)
            is_all = rows.indices(count) == (0, count, 1)
            return self if is_all else type(self)(*[column[rows] for column in columns])
        if rows.dtype == bool:
            (rows,) = rows.nonzero()
        return type(self)(*[_take(column, rows) for column in columns])

    def subset(self, rows: Array) -> Self:
        """The rows with these numbers, which are sorted and distinct. If that is all, nothing is copied."""
        return self if len(rows) == len(self) else self[rows]

    def in_order_of(self, keys: Array) -> Self:
        """The rows sorted by these keys, with ties left in their order."""
        return self if len(keys) < 2 else self[np.argsort(keys, kind="stable")]

    @classmethod
    def concat(cls, batches: Sequence[Self]) -> Self:
        """One batch with the rows of all these, in order."""
        if len(batches) == 1:
            return batches[0]
        columns = zip(*(batch.arrays().values() for batch in batches), strict=True)
        return cls(*(_join(pieces) for pieces in columns))

    def having(self, **columns: Any) -> Self:
        """A copy in which these columns are replaced."""
        return type(self)(**self.arrays() | columns)

    def pieces(self, rows: int) -> Iterator[Self]:
        """The batch in order, cut into batches of at most this many rows."""
        return (self[start : start + rows] for start in range(0, len(self), rows))


Batch = TypeVar("Batch", bound=Columns)


def _take(column: Any, rows: Array) -> Any:
    if isinstance(column, np.ndarray):
        return column.take(rows, axis=0)
    if column.null_count == len(column) >= len(rows):  # a column that is not in use
        return column[: len(rows)]
    return column.take(rows)


def _join(pieces: Sequence[Any]) -> Any:
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    return pa.concat_arrays(pieces)


def append_joining(batches: list[Batch], batch: Batch) -> None:
    """Add a batch to a list. Tiny batches cost memory and time, so a run of them is joined into one."""
    if len(batch):
        batches.append(batch)
    latest = batches[-_JOINED_AT_ONCE:]
    if len(latest) == _JOINED_AT_ONCE and sum(map(len, latest)) < _FEW_ROWS:
        batches[-_JOINED_AT_ONCE:] = [type(batch).concat(latest)]
