"""The loop of a worker that reads every partition of a topic itself, and merges them by time."""

import time
from abc import abstractmethod
from typing import Any, NamedTuple, TypeVar

from ...kafka.reader import Polled
from ...timing import Every
from .checkpoints import AnyCheckpoint
from .loop import Loop, Partition
from .time_merge import TimeMerge

MOST_WAITING = 5_000  # rows, above which a partition is paused


class _KnownEnd(NamedTuple):
    """Where a partition ended at some moment."""

    moment: float
    offset: int


class MergedPartition(Partition[AnyCheckpoint]):
    """Its offset is how far it has been read. Some of that is still waiting for its turn."""

    known_end: _KnownEnd | None = None

    @property
    @abstractmethod
    def rows_waiting(self) -> int: ...

    @property
    def is_full(self) -> bool:
        return self.rows_waiting > MOST_WAITING


Merged = TypeVar("Merged", bound=MergedPartition[Any])


class MergingLoop(Loop[Merged]):
    """One member of the group has all the partitions, and the others stand by."""

    is_shared = False

    def on_ownership(self) -> None:
        """Start a new merge. What was waiting is read again."""
        self.merge = TimeMerge(list(self.owned))
        self._time_to_ask_for_ends = Every(0.1)
        for number, partition in self.owned.items():
            self.owned[number] = self.restore(number, partition.position)
            self.group.start(number, partition.position.offset)

    def process(self, polled: Polled) -> set[int]:
        if not self.owned:
            return set()
        self.add(polled)
        self._note_how_far_read()
        changed = self.take_due(polled)
        for number, partition in self.owned.items():
            self.group.set_paused(number, partition.is_full)
        return changed

    @abstractmethod
    def add(self, polled: Polled) -> None:
        """Put what was read with what is waiting, and give its times to the `merge`."""

    @abstractmethod
    def take_due(self, polled: Polled) -> set[int]:
        """Deal with what the `merge` lets go, and return the partitions that have something to commit."""

    def _note_how_far_read(self) -> None:
        """Tell the merge when each partition was last read whole, so that a quiet one holds nothing up."""
        for number, partition in self.owned.items():
            if partition.known_end and partition.offset >= partition.known_end.offset:
                self.merge.note_read({number: partition.known_end.moment})
                partition.known_end = None
        is_any_waiting = any(partition.rows_waiting for partition in self.owned.values())
        if is_any_waiting and self._time_to_ask_for_ends():
            moment = time.monotonic()
            lags = self.group.lags(self.owned) or {}
            for number, lag in lags.items():
                partition = self.owned[number]
                if not partition.known_end:
                    partition.known_end = _KnownEnd(moment, partition.offset + lag)
