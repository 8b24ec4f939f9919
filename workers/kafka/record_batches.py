"""Kafka's record batches, decoded straight into columns. No object is made for a record."""

import struct
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from crc32c import crc32c
from kafka import codec
from kafka.errors import CorruptRecordError
from kafka.record import MemoryRecords

from streamcs.columns.compiled import Array, compiled, inner

from .records import Records

_PREFIX, _HEADER = struct.Struct(">qiib"), struct.Struct(">qiibIhiqqq6xi")
_LENGTH_ENDS, _CHECKSUM_ENDS = 12, 21
_CODEC, _APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20
_DECOMPRESS = {1: codec.gzip_decode, 2: codec.snappy_decode, 3: codec.lz4_decode, 4: codec.zstd_decode}
_SMALLEST_RECORD, _MOST_BYTES = 7, 1 << 30


class Batch(NamedTuple):
    data: memoryview
    end: int  # the offset after it, even if compaction has taken its last record
    leader_epoch: int
    rows: int
    is_hidden: bool = False  # a marker, or a batch that was aborted
    is_legacy: bool = False  # written before Kafka 0.11


def split(data: bytes, aborted: Iterable[tuple[int, int]]) -> Iterator[Batch]:
    """The whole batches of a fetch. `aborted` has each aborted transaction's first offset and producer."""
    view, to_come, producers, at = memoryview(data), deque(sorted(aborted)), set[int](), 0
    while at + _PREFIX.size <= len(view):
        first, length, epoch, magic = _PREFIX.unpack_from(view, at)
        if length < (_HEADER.size if magic > 1 else _PREFIX.size) - _LENGTH_ENDS:
            raise CorruptRecordError(f"the batch at offset {first} is too short")
        batch, at = view[at : at + _LENGTH_ENDS + length], at + _LENGTH_ENDS + length
        if at > len(view):
            return
        if magic <= 1:
            yield Batch(batch, first + 1, -1, 1, is_legacy=True)
            continue
        flags, last, _, _, producer, rows = _HEADER.unpack_from(batch)[5:]
        while to_come and to_come[0][0] <= first + last:
            producers.add(to_come.popleft()[1])
        if flags & _CONTROL and producer in producers and _is_abort(batch):
            producers.remove(producer)
        is_hidden = flags & _CONTROL or (flags & _TRANSACTIONAL and producer in producers)
        yield Batch(batch, first + last + 1, epoch, 0 if is_hidden else rows, bool(is_hidden))


def decode(batches: Sequence[Batch], topic: str, partition: int) -> Records:
    """Any failure is a CorruptRecordError, whichever library met it."""
    try:
        if any(batch.is_legacy for batch in batches):
            (only,) = batches
            return _legacy(only, topic, partition)
        opened = [_open(batch) for batch in batches]
        data = np.frombuffer(b"".join(body for body, _ in opened), np.uint8)
        if len(data) > _MOST_BYTES:
            raise ValueError("it is too large")
        is_sound, offset, timestamp, ends, missing, texts = _records(
            data, np.array([facts for _, facts in opened], np.int64)
        )
        if not is_sound:
            raise ValueError("its records are malformed")
    except Exception as error:
        where = f"{topic}[{partition}], before offset {batches[-1].end}"
        raise CorruptRecordError(f"{where}, has a batch that cannot be read: {error}") from None
    rows, present = len(offset), np.packbits(~missing, axis=1, bitorder="little")
    key, value, headers = (
        pa.Array.from_buffers(pa.binary(), rows, [*map(pa.py_buffer, buffers)])
        for buffers in zip(present, ends, texts, strict=True)
    )
    return Records(
        np.array([topic], object).repeat(rows),
        np.full(rows, partition),
        offset,
        timestamp,
        key,
        value,
        headers,
    )


def compile_loops() -> None:
    _records(np.frombuffer(b"", np.uint8), np.zeros((1, 5), np.int64))


def _is_abort(marker: memoryview) -> bool:
    """Compaction can leave a marker's batch empty."""
    try:
        return any(record.abort for record in MemoryRecords(marker).next_batch())
    except Exception:
        raise CorruptRecordError("a transaction's marker cannot be read") from None


def _legacy(batch: Batch, topic: str, partition: int) -> Records:
    if not (old := MemoryRecords(batch.data).next_batch()).validate_crc():
        raise ValueError("its checksum does not match")
    return Records.of(
        [(topic, partition, one.offset, one.timestamp or -1, one.key, one.value) for one in old]
    )


def _open(batch: Batch) -> tuple[bytes | memoryview, tuple[int, ...]]:
    first, _, _, _, checksum, flags, _, first_time, last_time, _, _ = _HEADER.unpack_from(batch.data)
    if crc32c(batch.data[_CHECKSUM_ENDS:]) != checksum:
        raise ValueError("its checksum does not match")
    body: bytes | memoryview = b"" if batch.is_hidden else batch.data[_HEADER.size :]
    if flags & _CODEC and not batch.is_hidden:
        body = _DECOMPRESS[flags & _CODEC](bytes(body))
    if not 0 <= batch.rows * _SMALLEST_RECORD <= len(body):
        raise ValueError("it has too few bytes for its records")
    is_own_time = not flags & _APPEND_TIME
    return body, (batch.rows, len(body), first, first_time if is_own_time else last_time, is_own_time)


@inner
def _varint(data: Array, at: int, end: int) -> tuple[int, int]:
    """A zigzag number, and the place after it. That is past `end` if there is no such number."""
    bits = np.uint64(0)
    for count in range(min(10, end - at)):
        bits |= np.uint64(data[at + count] & 0x7F) << np.uint64(7 * count)
        if data[at + count] < 0x80:
            return int(np.int64(bits >> np.uint64(1)) ^ -np.int64(bits & np.uint64(1))), at + count + 1
    return 0, end + 1


@inner
def _sized(data: Array, at: int, end: int) -> tuple[int, int]:
    """Some bytes' length, which is negative for a null, and the place after them."""
    size, at = _varint(data, at, end)
    return size, end + 1 if size > end - at else at + max(size, 0)


@compiled
def _records(data: Array, batches: Array) -> tuple[bool, Array, Array, Array, Array, list[Array]]:
    """Offsets and timestamps. Then for keys, values and headers: their ends, nulls and bytes."""
    rows = batches[:, 0].sum()
    offset, timestamp = np.empty(rows, np.int64), np.empty(rows, np.int64)
    starts, ends = np.empty((3, rows), np.int32), np.zeros((3, rows + 1), np.int32)
    missing = np.zeros((3, rows), np.bool_)
    row = at = 0
    for count, size, first, time, is_own_time in batches:
        end = at + size
        for _ in range(count):
            length, start = _varint(data, at, end)
            later, at = _varint(data, _varint(data, start, end)[1], end)
            further, at = _varint(data, at, end)
            offset[row], timestamp[row] = first + further, time + later * is_own_time
            for part in range(2):
                taken, at = _sized(data, at, end)
                missing[part, row], taken = taken < 0, max(taken, 0)
                starts[part, row], ends[part, row + 1] = at - taken, ends[part, row] + taken
            headers, at = _varint(data, at, end)
            starts[2, row] = at
            while headers > 0 and at < end:
                name, at = _sized(data, at, end)
                at, headers = _sized(data, at, end)[1], headers - 1 if name >= 0 else -1
            if headers or at > end or at - start != length:
                return False, offset, timestamp, ends, missing, [np.empty(0, np.uint8)]
            ends[2, row + 1] = ends[2, row] + at - starts[2, row]
            row += 1
        if at != end:
            return False, offset, timestamp, ends, missing, [np.empty(0, np.uint8)]
    return (
        True,
        offset,
        timestamp,
        ends,
        missing,
        [_packed(data, starts[part], ends[part]) for part in range(3)],
    )


@compiled
def _packed(data: Array, starts: Array, ends: Array) -> Array:
    packed = np.empty(ends[-1], np.uint8)
    for row in range(len(starts)):
        source, target = np.uint64(starts[row]), np.uint64(ends[row])
        for at in range(np.uint64(ends[row + 1] - ends[row])):
            packed[target + at] = data[source + at]
    return packed
