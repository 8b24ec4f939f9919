"""Stores bytes of any size in a compacted topic, cut into parts that each fit in a message."""

import math
import uuid
from collections.abc import Callable
from functools import cached_property

import msgspec

from streamcs.errors import FormatError
from streamcs.limits import MESSAGE_BYTES

from .cluster import Cluster, Message
from .reader import Reader

_PARTS_IN_FLIGHT = 16


class Blob(msgspec.Struct, frozen=True, array_like=True):
    """Where a blob is stored. Its key is never used again, so a zombie worker cannot overwrite it."""

    key: str
    parts: int
    start: int  # its parts lie between these two offsets
    end: int


class Blobs:
    """The blobs in one partition of a topic. `beat` is called whenever a long transfer makes progress."""

    def __init__(
        self, cluster: Cluster, topic: str, partition: int = 0, beat: Callable[[], None] = lambda: None
    ) -> None:
        self._cluster = cluster
        self._topic = topic
        self._partition = partition
        self.beat = beat

    def put(self, name: str, data: bytes) -> Blob:
        """Store the data under a new key that starts with `name`."""
        key = f"{name}/{uuid.uuid4().hex[:12]}"
        parts = math.ceil(len(data) / MESSAGE_BYTES)
        offsets = []
        for first in range(0, parts, _PARTS_IN_FLIGHT):
            records: dict[str, bytes | None] = {}
            for part in range(first, min(first + _PARTS_IN_FLIGHT, parts)):
                start = part * MESSAGE_BYTES
                records[f"{key}/{part}"] = data[start : start + MESSAGE_BYTES]
            offsets += self.write(records)
        return Blob(key, parts, start=min(offsets), end=max(offsets) + 1)

    def get(self, blob: Blob, most_bytes: int | None = None) -> bytes:
        """The blob's data. One that is larger than `most_bytes` is refused before it is read."""
        if most_bytes and blob.parts > math.ceil(most_bytes / MESSAGE_BYTES):
            raise FormatError(f"{blob.key} is larger than {most_bytes:,} bytes")
        start = max(blob.start, self._reader.starts()[self._partition])
        end = min(blob.end, self._reader.ends()[self._partition])
        prefix = f"{blob.key}/".encode()
        found = {}
        for records in self._reader.read(self._partition, start, end):
            for record in records:
                if record.value and record.key and record.key.startswith(prefix):
                    found[record.key] = record.value
        try:
            return b"".join(found[f"{blob.key}/{part}".encode()] for part in range(blob.parts))
        except KeyError:
            raise FormatError(f"{blob.key} is missing from {self._topic}") from None

    def delete(self, blob: Blob) -> None:
        self.write({f"{blob.key}/{part}": None for part in range(blob.parts)})

    def write(self, records: dict[str, bytes | None]) -> list[int]:
        """Write values by key and return their offsets. A large blob would outlast a transaction, so
        this uses none."""
        offsets = self._cluster.send(
            Message(self._topic, value, key.encode(), partition=self._partition)
            for key, value in records.items()
        )
        self.beat()
        return offsets

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self._cluster, self._topic, self.beat)
