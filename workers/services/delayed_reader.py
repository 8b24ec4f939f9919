"""Follows the decision log some time behind its head, for decisions that have reached a certain age."""

from collections import deque
from collections.abc import Mapping

from streamcs.records.decisions import Decisions

from .decision_log import DecisionLog, Logged


class DelayedReader:
    """It holds one fetch of each partition, and reads on when that has all fallen due."""

    def __init__(self, log: DecisionLog) -> None:
        self._log = log
        self._reader = log.reader
        self._waiting: dict[int, deque[Logged]] = {}

    def follow(self, offsets: Mapping[int, int]) -> None:
        self._reader.follow(offsets)
        self._waiting = {partition: deque() for partition in offsets}

    def poll(self) -> None:
        for partition, fetch in self._reader.poll().items():
            self._waiting[partition].extend(map(self._log.unpack, fetch.records))

    def take(self, partition: int, head: int, scored_by: int) -> tuple[list[Decisions], int]:
        """The batches before the offset `head` that were scored by this time, and the offset after them.

        That offset never rests on a commit marker, which retention could delete.
        """
        waiting = self._waiting[partition]
        due = []
        while waiting and waiting[0].offset < head and waiting[0].decisions.scored_at[-1] <= scored_by:
            due.append(waiting.popleft().decisions)
        self._reader.set_paused(partition, bool(waiting))
        next_offset = waiting[0].offset if waiting else self._reader.position(partition)
        return due, min(head, next_offset)
