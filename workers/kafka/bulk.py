"""Writes columns of records as Kafka's record batches. No object is made for a record."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array, compiled, inner

from .record_batches import skip_bytes

_MOST_OVERHEAD = 32  # of a record: its lengths, its offset and its count of headers
_MURMUR_SEED = 0x9747B28C
_MURMUR_FACTOR = 0x5BD1E995
_WORD = 0xFFFFFFFF


@dataclass(frozen=True)
class Bulk(Columns):
    """Records to be written to one topic."""

    key: pa.BinaryArray
    value: pa.BinaryArray
    headers: pa.BinaryArray  # each record's headers, as Kafka writes them

    @classmethod
    def of_values(cls, keys: pa.Array, values: Sequence[bytes]) -> Self:
        """Records with no headers."""
        no_headers = pa.repeat(pa.scalar(b""), len(values))
        return cls(keys.cast(pa.binary()), pa.array(values, pa.binary()), no_headers)

    def partitions(self, count: int) -> Array:
        """Each record's partition by the hash of its key, as Java's producer would choose it."""
        return (_murmur2(_Bytes.of(self.key)) & 0x7FFFFFFF) % count


class BatchBody(NamedTuple):
    """The body of one record batch."""

    partition: int
    rows: int
    data: Array


class _Bytes(NamedTuple):
    """A column of bytes, as the compiled loops take it."""

    starts: Array
    sizes: Array  # negative for a null
    data: Array

    @classmethod
    def of(cls, column: pa.BinaryArray) -> Self:
        _, ends_buffer, data_buffer = column.buffers()
        ends = np.frombuffer(ends_buffer, np.int32)[column.offset :][: len(column) + 1].astype(np.int64)
        sizes = np.diff(ends)
        if column.null_count:
            sizes[column.is_null().to_numpy(zero_copy_only=False)] = -1
        data = np.frombuffer(data_buffer or b"", np.uint8)
        data.flags.writeable = False  # one array type, and so one compilation
        return cls(ends[:-1], sizes, data)


def encode(records: Bulk, partitions: Array, batch_bytes: int) -> Iterator[BatchBody]:
    """Each partition's records in their order. Only a batch of one record is larger than `batch_bytes`."""
    keys = _Bytes.of(records.key)
    values = _Bytes.of(records.value)
    headers = _Bytes.of(records.headers)
    most_bytes = keys.sizes + values.sizes + headers.sizes + _MOST_OVERHEAD
    for partition in np.unique(partitions).tolist():
        rows = np.flatnonzero(partitions == partition)
        while len(rows):
            bytes_so_far = np.cumsum(most_bytes[rows])
            count = max(1, int(bytes_so_far.searchsorted(batch_bytes, "right")))
            data = _write_records(rows[:count], keys, values, headers, bytes_so_far.item(count - 1))
            yield BatchBody(partition, count, data)
            rows = rows[count:]


def compile_loops() -> None:
    records = Bulk.of_values(pa.array([b"key"]), [b"value"])
    list(encode(records, records.partitions(1), batch_bytes=1))


@compiled
def _write_records(rows: Array, keys: _Bytes, values: _Bytes, headers: _Bytes, most_bytes: int) -> Array:
    """Encode these rows as a batch's body. Every record has the batch's own timestamp."""
    out = np.empty(most_bytes, np.uint8)
    at = 0
    for offset, row in enumerate(rows):
        header_count = _count_headers(headers, row)
        length = 2 + _varint_size(offset) + _varint_size(header_count) + headers.sizes[row]
        length += _varint_size(keys.sizes[row]) + max(keys.sizes[row], 0)
        length += _varint_size(values.sizes[row]) + max(values.sizes[row], 0)
        at = _put_varint(out, at, length)
        out[at : at + 2] = 0  # its attributes, and its time since the batch's
        at = _put_varint(out, at + 2, offset)
        at = _put_varint(out, at, keys.sizes[row])
        at = _put_bytes(out, at, keys, row)
        at = _put_varint(out, at, values.sizes[row])
        at = _put_bytes(out, at, values, row)
        at = _put_varint(out, at, header_count)
        at = _put_bytes(out, at, headers, row)
    return out[:at]


@inner
def _count_headers(headers: _Bytes, row: int) -> int:
    at = headers.starts[row]
    end = at + headers.sizes[row]
    count = 0
    while at < end:
        _, at = skip_bytes(headers.data, at, end)
        _, at = skip_bytes(headers.data, at, end)
        count += 1
    return count


@inner
def _zigzag(number: int) -> int:
    return (number << 1) ^ (number >> 63)


@inner
def _varint_size(number: int) -> int:
    bits = _zigzag(number)
    size = 1
    while bits >= 0x80:
        bits >>= 7
        size += 1
    return size


@inner
def _put_varint(out: Array, at: int, number: int) -> int:
    bits = _zigzag(number)
    while bits >= 0x80:
        out[at] = bits & 0x7F | 0x80
        bits >>= 7
        at += 1
    out[at] = bits
    return at + 1


@inner
def _put_bytes(out: Array, at: int, column: _Bytes, row: int) -> int:
    size: int = max(column.sizes[row], 0)
    # Unsigned indexes spare the compiled loop a check for negative ones.
    source = np.uint64(column.starts[row])
    target = np.uint64(at)
    for step in range(np.uint64(size)):
        out[target + step] = column.data[source + step]
    return at + size


@compiled
def _murmur2(keys: _Bytes) -> Array:
    """Austin Appleby's MurmurHash2 of each key, with Kafka's seed."""
    hashes = np.empty(len(keys.starts), np.int64)
    for row, start in enumerate(keys.starts):
        size = max(keys.sizes[row], 0)
        tail = start + size // 4 * 4
        mixed = _MURMUR_SEED ^ size
        for at in range(start, tail, 4):
            word = _little_endian(keys.data, at, at + 4) * _MURMUR_FACTOR & _WORD
            word = (word ^ word >> 24) * _MURMUR_FACTOR & _WORD
            mixed = (mixed * _MURMUR_FACTOR & _WORD) ^ word
        if size % 4:
            mixed = (mixed ^ _little_endian(keys.data, tail, start + size)) * _MURMUR_FACTOR & _WORD
        mixed = (mixed ^ mixed >> 13) * _MURMUR_FACTOR & _WORD
        hashes[row] = mixed ^ mixed >> 15
    return hashes


@inner
def _little_endian(data: Array, start: int, end: int) -> int:
    number = 0
    for at in range(start, end):
        number |= int(data[at]) << 8 * (at - start)
    return number
