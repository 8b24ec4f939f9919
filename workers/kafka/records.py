"""Records as the rest of the program sees them: in columns, and free of the client's types."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from streamcs.columns.batches import Columns
from streamcs.columns.compiled import Array

Headers = list[tuple[str, bytes | None]]


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: int  # in milliseconds
    key: bytes | None
    value: bytes | None
    headers: Headers

    @property
    def place(self) -> str:
        return f"{self.topic}[{self.partition}] offset {self.offset}"


@dataclass(frozen=True)
class Records(Columns):
    """A column for each field of a `Record`. Iterating gives them one at a time, which is slow."""

    topic: Array
    partition: Array
    offset: Array
    timestamp: Array
    key: pa.BinaryArray
    value: pa.BinaryArray
    headers: Array

    @classmethod
    def of_client(cls, records: Sequence[Any]) -> Self:
        def column(name: str, dtype: type) -> Array:
            return np.fromiter(map(attrgetter(name), records), dtype, len(records))

        numbers = (column(name, np.int64) for name in ("partition", "offset", "timestamp"))
        texts = (pa.array(column(name, object), pa.binary()) for name in ("key", "value"))
        return cls(*(column("topic", object), *numbers, *texts, column("headers", object)))

    @classmethod
    def of_values(cls, values: Sequence[bytes]) -> Self:
        """Records that are in no topic yet."""
        now = int(time.time() * 1000)
        return cls.of_client([Record("", 0, at, now, None, value, []) for at, value in enumerate(values)])

    def __iter__(self) -> Iterator[Record]:
        return map(Record._make, zip(*(column.tolist() for column in self.arrays().values()), strict=True))


class Fetch(NamedTuple):
    records: Records
    end: int  # where to read on: past any commit marker, which retention may delete on a quiet topic
