"""Kafka's record batches, decoded straight into columns. No object is made for a record."""

import struct
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from crc32c import crc32c
from kafka import codec
from kafka.errors import CorruptRecordError
from kafka.record import MemoryRecords

from streamcs.columns.compiled import Array, compiled, inner

from .records import Record, Records

_PREFIX = struct.Struct(">qiib")  # the fields of the header that the legacy formats have too
_HEADER = struct.Struct(">qiibIhiqqq6xi")
_UNCOUNTED_BYTES = 12  # a batch's length leaves out its offset and the length itself
_UNCHECKED_BYTES = 21  # its checksum covers what comes after these
_CURRENT_MAGIC = 2
_SMALLEST_RECORD = 7
_MOST_BYTES = 1 << 30

# The bits of a batch's attributes.
_CODEC = 0x07
_APPEND_TIME = 0x08
_TRANSACTIONAL = 0x10
_CONTROL = 0x20
_DECOMPRESS = {1: codec.gzip_decode, 2: codec.snappy_decode, 3: codec.lz4_decode, 4: codec.zstd_decode}

# The three parts of a record that are bytes.
_KEY = 0
_VALUE = 1
_HEADERS = 2


class _BatchHeader(NamedTuple):
    """The fields of a batch's header, in their order."""

    first_offset: int
    length: int
    leader_epoch: int
    magic: int
    checksum: int
    attributes: int
    last_offset_delta: int
    first_timestamp: int
    max_timestamp: int
    producer_id: int
    rows: int


class FetchedBatch(NamedTuple):
    """One batch of a fetch, not yet decoded."""

    data: memoryview
    end: int  # the offset after it, even if compaction has taken its last record
    leader_epoch: int
    rows: int
    is_hidden: bool = False  # a transaction's marker, or a batch that was aborted
    is_legacy: bool = False  # written before Kafka 0.11


class _Body(NamedTuple):
    """What the compiled loop needs to know of a batch, beside its uncompressed bytes."""

    rows: int
    size: int
    first_offset: int
    timestamp: int
    has_record_times: bool  # otherwise the broker's time stands for every record


def split(data: bytes, aborted: Iterable[tuple[int, int]]) -> Iterator[FetchedBatch]:
    """The whole batches of a fetch. `aborted` has each aborted transaction's first offset and producer."""
    rest = memoryview(data)
    aborted_ahead = deque(sorted(aborted))
    aborting_producers: set[int] = set()
    while len(rest) >= _PREFIX.size:
        first_offset, length, leader_epoch, magic = _PREFIX.unpack_from(rest)
        size = _UNCOUNTED_BYTES + length
        is_legacy = magic < _CURRENT_MAGIC
        if size < (_PREFIX.size if is_legacy else _HEADER.size):
            raise CorruptRecordError(f"the batch at offset {first_offset} is too short")
        if size > len(rest):  # a fetch may end in the middle of a batch
            return
        batch = rest[:size]
        rest = rest[size:]
        if is_legacy:
            yield FetchedBatch(batch, end=first_offset + 1, leader_epoch=-1, rows=1, is_legacy=True)
            continue

        header = _BatchHeader._make(_HEADER.unpack_from(batch))
        end = first_offset + header.last_offset_delta + 1
        while aborted_ahead and aborted_ahead[0][0] < end:
            _, producer_id = aborted_ahead.popleft()
            aborting_producers.add(producer_id)
        is_marker = bool(header.attributes & _CONTROL)
        is_aborted = header.producer_id in aborting_producers
        if is_marker and is_aborted and _is_abort(batch):
            aborting_producers.remove(header.producer_id)
        if is_marker or (is_aborted and header.attributes & _TRANSACTIONAL):
            yield FetchedBatch(batch, end, leader_epoch, rows=0, is_hidden=True)
        else:
            yield FetchedBatch(batch, end, leader_epoch, header.rows)


def decode(batches: Sequence[FetchedBatch], topic: str, partition: int) -> Records:
    """The batches' records. Any failure is a CorruptRecordError, whichever library met it."""
    with _reading(topic, partition, batches[-1]):
        if any(batch.is_legacy for batch in batches):
            (only,) = batches
            return Records.of([record[:-1] for record in _one_by_one(only, topic, partition)])
        return _decode_current(batches, topic, partition)


def record_at(batch: FetchedBatch, topic: str, partition: int, offset: int) -> Record | None:
    """The batch's first record from this offset on. For one record, columns would cost more."""
    if batch.is_hidden:
        return None
    with _reading(topic, partition, batch):
        return next((one for one in _one_by_one(batch, topic, partition) if one.offset >= offset), None)


def compile_loops() -> None:
    _read_records(np.frombuffer(b"", np.uint8), np.zeros((1, len(_Body._fields)), np.int64))


def _is_abort(marker: memoryview) -> bool:
    """Whether a marker's batch aborts its transaction. Compaction can leave that batch empty."""
    try:
        return any(record.abort for record in MemoryRecords(marker).next_batch())
    except Exception:
        raise CorruptRecordError("a transaction's marker cannot be read") from None


@contextmanager
def _reading(topic: str, partition: int, last: FetchedBatch) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        where = f"{topic}[{partition}], before offset {last.end}"
        raise CorruptRecordError(f"{where}, has a batch that cannot be read: {error}") from None


def _one_by_one(batch: FetchedBatch, topic: str, partition: int) -> Iterator[Record]:
    """Decode with the client's own decoder, which knows the legacy formats too."""
    records = MemoryRecords(batch.data).next_batch()
    if not records.validate_crc():
        raise ValueError("its checksum does not match")
    for each in records:
        yield Record(topic, partition, each.offset, each.timestamp or -1, each.key, each.value, each.headers)


def _decode_current(batches: Sequence[FetchedBatch], topic: str, partition: int) -> Records:
    contents, bodies = zip(*map(_unpack, batches), strict=True)
    data = np.frombuffer(contents[0] if len(contents) == 1 else b"".join(contents), np.uint8)
    if len(data) > _MOST_BYTES:
        raise ValueError("it is too large")
    is_sound, offset, timestamp, ends, is_null, packed = _read_records(data, np.array(bodies, np.int64))
    if not is_sound:
        raise ValueError("its records are malformed")
    rows = len(offset)
    validity = np.packbits(~is_null, axis=1, bitorder="little")

    def column(part: int) -> pa.BinaryArray:
        buffers = [pa.py_buffer(array[part]) for array in (validity, ends, packed)]
        return pa.Array.from_buffers(pa.binary(), rows, buffers)

    return Records(
        topic=np.array([topic], object).repeat(rows),
        partition=np.full(rows, partition),
        offset=offset,
        timestamp=timestamp,
        key=column(_KEY),
        value=column(_VALUE),
        headers=column(_HEADERS),
    )


def _unpack(batch: FetchedBatch) -> tuple[bytes | memoryview, _Body]:
    """Check a batch, and uncompress its records."""
    header = _BatchHeader._make(_HEADER.unpack_from(batch.data))
    if crc32c(batch.data[_UNCHECKED_BYTES:]) != header.checksum:
        raise ValueError("its checksum does not match")
    content: bytes | memoryview = batch.data[_HEADER.size :]
    if batch.is_hidden:
        content = b""
    elif header.attributes & _CODEC:
        content = _DECOMPRESS[header.attributes & _CODEC](bytes(content))
    if not 0 <= batch.rows * _SMALLEST_RECORD <= len(content):
        raise ValueError("it has too few bytes for its records")
    has_record_times = not header.attributes & _APPEND_TIME
    timestamp = header.first_timestamp if has_record_times else header.max_timestamp
    return content, _Body(batch.rows, len(content), header.first_offset, timestamp, has_record_times)


@inner
def _varint(data: Array, at: int, end: int) -> tuple[int, int]:
    """A zigzag number, and the index after it. That is past `end` if there is no such number."""
    bits = np.uint64(0)
    for count in range(min(10, end - at)):
        byte = data[at + count]
        bits |= np.uint64(byte & 0x7F) << np.uint64(7 * count)
        if byte < 0x80:
            magnitude = np.int64(bits >> np.uint64(1))
            sign = -np.int64(bits & np.uint64(1))
            return int(magnitude ^ sign), at + count + 1
    return 0, end + 1


@inner
def skip_bytes(data: Array, at: int, end: int) -> tuple[int, int]:
    """The length of some bytes, which is negative for a null, and the index after them."""
    size, at = _varint(data, at, end)
    if size > end - at:
        return size, end + 1
    return size, at + max(size, 0)


@inner
def _skip_headers(data: Array, at: int, end: int, count: int) -> int:
    """The index after this many headers. That is past `end` if they are malformed."""
    while count > 0 and at < end:
        name_size, at = skip_bytes(data, at, end)
        if name_size < 0:
            return end + 1
        _, at = skip_bytes(data, at, end)
        count -= 1
    return end + 1 if count else at


@compiled
def _read_records(data: Array, bodies: Array) -> tuple[bool, Array, Array, Array, Array, list[Array]]:
    """Whether the records are sound, their offsets and their timestamps. Then, with a row each for keys,
    values and headers: Arrow's end offsets, which are null, and the bytes."""
    rows = bodies[:, 0].sum()
    offset = np.empty(rows, np.int64)
    timestamp = np.empty(rows, np.int64)
    starts = np.empty((3, rows), np.int32)
    ends = np.zeros((3, rows + 1), np.int32)
    is_null = np.zeros((3, rows), np.bool_)
    row = 0
    at = 0
    for count, size, first_offset, first_timestamp, has_record_times in bodies:
        end = at + size
        for _ in range(count):
            length, record_start = _varint(data, at, end)
            _attributes, at = _varint(data, record_start, end)
            timestamp_delta, at = _varint(data, at, end)
            offset_delta, at = _varint(data, at, end)
            offset[row] = first_offset + offset_delta
            timestamp[row] = first_timestamp + timestamp_delta * has_record_times
            for part in range(_KEY, _VALUE + 1):
                part_size, at = skip_bytes(data, at, end)
                is_null[part, row] = part_size < 0
                part_size = max(part_size, 0)
                starts[part, row] = at - part_size
                ends[part, row + 1] = ends[part, row] + part_size
            header_count, at = _varint(data, at, end)
            starts[_HEADERS, row] = at
            at = _skip_headers(data, at, end, header_count)
            if at > end or at - record_start != length:
                return False, offset, timestamp, ends, is_null, [np.empty(0, np.uint8)]
            ends[_HEADERS, row + 1] = ends[_HEADERS, row] + at - starts[_HEADERS, row]
            row += 1
        if at != end:
            return False, offset, timestamp, ends, is_null, [np.empty(0, np.uint8)]
    packed = [_gather(data, starts[part], ends[part]) for part in range(3)]
    return True, offset, timestamp, ends, is_null, packed


@compiled
def _gather(data: Array, starts: Array, ends: Array) -> Array:
    """Copy each row's bytes from `starts` in the data to its stretch of one array, which `ends` gives."""
    packed = np.empty(ends[-1], np.uint8)
    for row in range(len(starts)):
        # Unsigned indexes spare the compiled loop a check for negative ones.
        source = np.uint64(starts[row])
        target = np.uint64(ends[row])
        for at in range(np.uint64(ends[row + 1] - ends[row])):
            packed[target + at] = data[source + at]
    return packed
