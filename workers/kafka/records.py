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
    """One Kafka record."""

    topic: str
    partition: int
    offset: int
    timestamp: int  # in milliseconds
    key: bytes | None
    value: bytes | None
    headers: Headers

    @property
    def location(self) -> str:
        """How a log line names the record, without showing its content."""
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
    headers: pa.BinaryArray  # each record's headers, as Kafka writes them

    @classmethod
    def of(cls, rows: Any = ()) -> Self:
        """Records with no headers, from tuples of their other six fields."""
        columns = zip(*rows, strict=True) if rows else [()] * 6
        topic, partition, offset, timestamp, key, value = columns
        return cls(
            topic=np.array(topic, object),
            partition=np.array(partition, np.int64),
            offset=np.array(offset, np.int64),
            timestamp=np.array(timestamp, np.int64),
            key=pa.array(key, pa.binary()),
            value=pa.array(value, pa.binary()),
            headers=pa.array([b""] * len(key), pa.binary()),
        )

    @classmethod
    def of_values(cls, values: Sequence[bytes]) -> Self:
        """Records that are in no topic yet."""
        now = int(time.time() * 1000)
        return cls.of([("", 0, row, now, None, value) for row, value in enumerate(values)])

    def with_header(self, header: Header) -> Array:
        """Which of the records have this header."""
        name, _ = header
        has_it: Array = pc.match_substring(self.headers, name).to_numpy(zero_copy_only=False)
        if has_it.any():
            candidates = self.headers.filter(has_it).to_pylist()
            has_it[has_it] = [header in _parse_headers(wire) for wire in candidates]
        return has_it

    def key_starts_with(self, prefix: bytes) -> Array:
        matches: Array = pc.starts_with(self.key, prefix).fill_null(False).to_numpy(zero_copy_only=False)
        return matches

    def __iter__(self) -> Iterator[Record]:
        *columns, headers = (column.tolist() for column in self.arrays().values())
        return map(Record._make, zip(*columns, map(_parse_headers, headers), strict=True))


class Fetch(NamedTuple):
    """What one poll gave of one partition."""

    records: Records
    end: int  # where to read on: past any commit marker, which retention may delete on a quiet topic


def _parse_headers(wire: bytes) -> Headers:
    """A name that is not UTF-8 has its bad bytes replaced."""
    headers: Headers = []
    at = 0
    while at < len(wire):
        size, at = decode_varint(wire, at)
        name = wire[at : at + size].decode(errors="replace")
        size, at = decode_varint(wire, at + size)
        if size < 0:
            headers.append((name, None))
        else:
            headers.append((name, wire[at : at + size]))
            at += size
    return headers


NO_RECORDS = Records.of()
