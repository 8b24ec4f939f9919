"""Our decoding of record batches, against kafka-python's own."""

import os
import random
import struct
import subprocess
from types import SimpleNamespace

import pytest
from crc32c import crc32c
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka import TopicPartition
from kafka.consumer.fetcher import Fetcher, IsolationLevel
from kafka.errors import CorruptRecordError
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder

from streamcs_workers.kafka.fetching import PartitionRecords
from streamcs_workers.kafka.reader import Reader
from streamcs_workers.kafka.records import Record
from tests.harness.processes import program
from tests.samples import mutated

PLACE = TopicPartition("topic", 3)
APPEND_TIME = 0x08
CONTROL = 0x20
BYTES = st.none() | st.binary(max_size=8) | st.just(b"long" * 60)
HEADERS = st.lists(st.tuples(st.text(max_size=3), BYTES), max_size=2)
# Each has its distance from the last, which compaction may have widened.
ROWS = st.lists(
    st.tuples(st.integers(1, 200), st.integers(0, 2**42), BYTES, BYTES, HEADERS), min_size=1, max_size=4
)
STEPS = st.tuples(
    st.sampled_from(["plain", "append time", "transaction", "transaction", "commit", "abort"]),
    st.integers(1, 2),
    st.integers(0, 4),
    ROWS,
)


def sealed(batch):
    """With the length and the checksum that its bytes should have."""
    return (
        batch[:8]
        + struct.pack(">i", len(batch) - 12)
        + batch[12:17]
        + struct.pack(">I", crc32c(batch[21:]))
        + batch[21:]
    )


def batch_of(first, rows, codec=0, producer=-1, flags=0):
    builder = DefaultRecordBatchBuilder(2, codec, producer >= 0, producer, *[min(producer, 0)] * 2, 1 << 20)
    delta = -1
    for step, *rest in rows:
        builder.append(delta := delta + step, *rest)
    batch = builder.build()
    batch[:8], batch[22] = struct.pack(">q", first), batch[22] | flags
    return sealed(bytes(batch)), first + delta + 1


def log_of(steps):
    log = b""
    offset = 0
    begun = {}
    aborted = []
    for kind, producer, codec, rows in steps:
        if kind in ("commit", "abort"):
            if (first := begun.pop(producer, None)) is not None and kind == "abort":
                aborted.append(SimpleNamespace(first_offset=first, producer_id=producer))
            marker = [(1, 0, struct.pack(">hh", 0, kind == "commit"), b"", [])]
            batch, offset = batch_of(offset, marker, 0, producer, CONTROL)
        elif kind == "transaction":
            begun.setdefault(producer, offset)
            batch, offset = batch_of(offset, rows, codec, producer)
        else:
            batch, offset = batch_of(offset, rows, codec, flags=APPEND_TIME * (kind == "append time"))
        log += batch
    return log, aborted


def ours(log, start=0, most=100, **options):
    fetched = PartitionRecords(start, PLACE, MemoryRecords(log), **options)
    records = []
    while fetched:
        records += [record for some in fetched.take(most) for record in some]
    return records, fetched.next_fetch_offset


def theirs(log, start=0, **options):
    fetched = Fetcher.PartitionRecords(start, PLACE, MemoryRecords(log), **options)
    records = [*fetched.take(), *(fetched.take() if fetched else ())]
    return [
        Record._make(getattr(one, name) for name in Record._fields) for one in records
    ], fetched.next_fetch_offset


@settings(max_examples=200)
@given(
    st.lists(STEPS, max_size=8),
    st.integers(0, 300),
    st.integers(1, 9),
    st.sampled_from(IsolationLevel),
    st.integers(0, 70),
)
def test_any_log_reads_as_the_client_reads_it(steps, start, most, isolation_level, cut):
    log, aborted = log_of(steps)
    log = log[: len(log) - cut]
    options = {"isolation_level": isolation_level, "aborted_transactions": aborted}
    start = min(start, next((batch.last_offset for batch in MemoryRecords(log)), 0))
    assert ours(log, start, most, **options) == theirs(log, start, **options)


def test_fuzzed_batches_read_alike_or_fail_alike():
    """FUZZ_CASES makes it a long run. The checksum is made right, or it would catch everything."""
    draw = random.Random(0)
    read = 0
    cases = int(os.environ.get("FUZZ_CASES", 5000))
    rows = [
        (1, 5, b"key", b"value" * 9, [("name", b"x"), ("", None)]),
        (3, 2**40, None, None, []),
        (1, 0, b"", b"v", []),
    ]
    batches = [batch_of(7, rows, codec)[0] for codec in (0, 0, 0, 0, 1, 2, 3, 4)]
    pieces = [
        *(bytes([byte]) for byte in (0, 1, 2, 3, 4, 6, 0x7E, 0x7F, 0x80, 0xFF)),
        b"\xfe" + b"\xff" * 8 + b"\x01",
        b"\x80" * 11,
    ]
    for _ in range(cases):
        batch = draw.choice(batches)
        at = draw.randrange(57, len(batch))  # from the count of records on
        changed = batch[:at] + bytes([draw.randrange(256)]) + batch[at + 1 :]
        batch = sealed(draw.choice([changed, batch[:61] + mutated(batch[61:], draw, pieces)]))
        try:
            expected = theirs(batch)
        except Exception as error:
            if "UnicodeDecodeError" not in str(error):  # a header's name, which we do read
                with pytest.raises(CorruptRecordError):
                    print(ours(batch), error, batch[57:])
            continue
        assert ours(batch) == expected, batch
        read += 1
    assert cases / 20 < read < cases / 2


def test_what_comes_before_a_corrupt_batch_is_delivered():
    log, _ = log_of([("plain", 1, 0, [(1, 0, None, b"value", [])])] * 5)
    fetched = PartitionRecords(0, PLACE, MemoryRecords(log[:-2] + b"x\0"))
    with pytest.raises(CorruptRecordError, match=r"topic\[3\], before offset 5.*checksum"):
        while fetched:
            fetched.take(100)
    assert fetched.next_fetch_offset == 4


def test_a_marker_that_compaction_has_emptied_is_passed():
    marker = batch_of(0, [(1, 0, b"\0\0\0\0", b"", [])], 0, 1, CONTROL)[0]
    aborted = [SimpleNamespace(first_offset=0, producer_id=1)]
    options = {"isolation_level": IsolationLevel.READ_COMMITTED, "aborted_transactions": aborted}
    assert ours(sealed(marker[:57] + bytes(4)), **options) == ([], 1)


@pytest.mark.parametrize("codec", [0, 1])
def test_the_format_from_before_transactions(codec):
    builder = LegacyRecordBatchBuilder(1, codec, 1 << 20)
    for offset in range(3):
        builder.append(offset, 9, b"key", b"value %d" % offset * 30)
    old = builder.build()
    old[7] = 2 * codec  # a compressed set bears its last record's offset
    log = bytes(old) + batch_of(3, [(1, 0, None, b"new", [])])[0]
    assert ours(log) == theirs(log) and len(ours(log)[0]) == 4


def test_every_codec_and_a_header_that_is_not_utf8_on_a_broker(deploy):
    site = deploy()
    codecs = ["none", "gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        command = [
            program("kcat"),
            "-P",
            "-b",
            site.settings.brokers[0],
            "-t",
            site.topics.labels,
            "-z",
            codec,
        ]
        subprocess.run([*command, "-H", b"na\xffme=x"], input=codec.encode() * 200, check=True)
    records = [record for some in Reader(site.cluster, site.topics.labels).read_all() for record in some]
    assert [(one.value.decode(), one.headers) for one in records] == [
        (codec * 200, [("na�me", b"x")]) for codec in codecs
    ]
