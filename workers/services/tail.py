"""Follows the decision log some time behind its head."""

from collections import deque
from collections.abc import Callable, Mapping

from streamcs.records.decisions import Decisions

from ..kafka.reader import Reader
from ..kafka.records import Record


class Tail:
    """It holds one fetch of each partition, and reads on when that has all fallen due."""

    def __init__(self, reader: Reader, unpack: Callable[[Record], Decisions]) -> None:
        self._reader, self._unpack = reader, unpack
        self._waiting: dict[int, deque[tuple[int, Decisions]]] = {}

    def follow(self, offsets: Mapping[int, int]) -> None:
        self._reader.follow(offsets)
        self._waiting = {partition: deque() for partition in offsets}

    def poll(self) -> None:
        for partition, (records, _) in self._reader.poll().items():
            self._waiting[partition] += ((record.offset, self._unpack(record)) for record in records)

    def take(self, partition: int, head: int, scored_by: int) -> tuple[list[Decisions], int]:
        """The batches that are due, and the cursor after them. It never rests on a commit marker."""
        waiting, due = self._waiting[partition], []
        while waiting and waiting[0][0] < head and waiting[0][1].scored_at[-1] <= scored_by:
            due.append(waiting.popleft()[1])
        self._reader.hold(partition, bool(waiting))
        return due, min(head, waiting[0][0] if waiting else self._reader.position(partition))
