"""Bytes of any size in a compacted topic, cut into parts that fit in a message."""

import uuid
from collections.abc import Callable
from functools import cached_property

import msgspec

from streamcs.errors import FormatError
from streamcs.limits import MESSAGE_BYTES

from .cluster import Cluster
from .reader import Reader

_PARTS_IN_FLIGHT = 16


class Blob(msgspec.Struct, frozen=True, array_like=True):
    """Where a blob is. Its key is never used again, so a zombie cannot overwrite it."""

    key: str
    parts: int
    start: int
    end: int


class Blobs:
    def __init__(
        self, cluster: Cluster, topic: str, partition: int = 0, beat: Callable[[], None] = lambda: None
    ) -> None:
        self._cluster, self._topic, self._partition, self.beat = cluster, topic, partition, beat

    def put(self, name: str, data: bytes) -> Blob:
        key, offsets = f"{name}/{uuid.uuid4().hex[:12]}", []
        starts = range(0, len(data), MESSAGE_BYTES)
        for first in range(0, len(starts), _PARTS_IN_FLIGHT):
            some = enumerate(starts[first : first + _PARTS_IN_FLIGHT], first)
            offsets += self.write(
                {f"{key}/{part}": data[start : start + MESSAGE_BYTES] for part, start in some}
            )
        return Blob(key, len(starts), min(offsets), max(offsets) + 1)

    def get(self, blob: Blob, most_bytes: int | None = None) -> bytes:
        if most_bytes and blob.parts > -(-most_bytes // MESSAGE_BYTES):
            raise FormatError(f"{blob.key} is larger than {most_bytes:,} bytes")
        reader, prefix = self._reader, f"{blob.key}/".encode()
        start = max(blob.start, reader.starts()[self._partition])
        end = min(blob.end, reader.ends()[self._partition])
        parts = {
            record.key: record.value
            for records in reader.read(self._partition, start, end)
            for record in records
            if record.value and (record.key or b"").startswith(prefix)
        }
        try:
            return b"".join(parts[b"%b%d" % (prefix, part)] for part in range(blob.parts))
        except KeyError:
            raise FormatError(f"{blob.key} is missing from {self._topic}") from None

    def delete(self, blob: Blob) -> None:
        self.write({f"{blob.key}/{part}": None for part in range(blob.parts)})

    def write(self, records: dict[str, bytes | None]) -> list[int]:
        """Outside any transaction, which a large blob would outlast."""
        messages = (
            (self._topic, value, key.encode(), None, self._partition) for key, value in records.items()
        )
        offsets = self._cluster.send(messages)
        self.beat()
        return offsets

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self._cluster, self._topic, self.beat)
