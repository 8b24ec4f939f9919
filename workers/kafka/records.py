"""Records as the rest of the program sees them: in columns, and free of the client's types."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from kafka.record.util import decode_varint as decode_varint

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array

Header = tuple[str, bytes | None]
Headers = list[Header]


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
    headers: pa.BinaryArray  # as Kafka writes them

    @classmethod
    def of(cls, rows: Any = ()) -> Self:
        """From tuples of a record's fields, but for its headers."""
        topic, *numbers, key, value = zip(*rows, strict=True) if rows else [()] * 6
        texts = (pa.array(column, pa.binary()) for column in (key, value, [b""] * len(key)))
        return cls(*(np.array(topic, object), *np.array(numbers, np.int64), *texts))

    @classmethod
    def of_values(cls, values: Sequence[bytes]) -> Self:
        """Records that are in no topic yet."""
        now = int(time.time() * 1000)
        return cls.of([("", 0, at, now, None, value) for at, value in enumerate(values)])

    def with_header(self, header: Header) -> Array:
        found: Array = pc.match_substring(self.headers, header[0]).to_numpy(False)
        if found.any():
            found[found] = [header in _headers(wire) for wire in self.headers.filter(found).to_pylist()]
        return found

    def __iter__(self) -> Iterator[Record]:
        *columns, headers = (column.tolist() for column in self.arrays().values())
        return map(Record._make, zip(*columns, map(_headers, headers), strict=True))


class Fetch(NamedTuple):
    records: Records
    end: int  # where to read on: past any commit marker, which retention may delete on a quiet topic


def _headers(wire: bytes) -> Headers:
    """A name that is not UTF-8 has its bad bytes replaced."""
    parts, at = list[Any](), 0
    while at < len(wire):
        size, start = decode_varint(wire, at)
        parts.append(None if size < 0 else wire[start : start + size])
        at = start + max(size, 0)
    return [
        (name.decode(errors="replace"), value) for name, value in zip(parts[::2], parts[1::2], strict=True)
    ]


NO_RECORDS = Records.of()
