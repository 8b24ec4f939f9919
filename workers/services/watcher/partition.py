"""What the watcher holds for one partition of the decision log, and stores so that another can carry on."""

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.records.decisions import Decisions

from ...kafka.group import Position
from ..loop.checkpoints import Checkpoint
from ..loop.merging import MergedPartition


class WatcherCheckpoint(Checkpoint, kw_only=True):
    """The snapshot is of all that comes before the committed offsets. Only partition 0's has it."""

    rows_done: int = 0  # of the message at this partition's offset
    findings_offset: int = 0
    rows_published: int = 0  # how many payments the published figures count
    began_at: int = 0  # when a watcher first ran here


class LogPartition(MergedPartition[WatcherCheckpoint]):
    """What is committed is where the last snapshot stood, so a successor reads on from there."""

    def __init__(self, offset: int, checkpoint: WatcherCheckpoint) -> None:
        super().__init__(offset, checkpoint)
        self._snapshot_offset = offset
        self._waiting: list[tuple[int, Decisions]] = []  # the rest of each message, with its offset
        self._rows_done = 0  # of the first of those

    @property
    def position(self) -> Position:
        return Position(self._snapshot_offset, self.checkpoint.text())

    @property
    def rows_waiting(self) -> int:
        return sum(len(decisions) for _, decisions in self._waiting)

    def add(self, offset: int, decisions: Decisions) -> Array:
        """Returns the times of the rows that now wait. The snapshot may have some of the first message's."""
        if offset == self._snapshot_offset and self.checkpoint.rows_done:
            self._rows_done = self.checkpoint.rows_done
            decisions = decisions[self._rows_done :]
        if len(decisions):
            self._waiting.append((offset, decisions))
        return np.asarray(decisions.time)

    def take(self, count: int) -> list[Decisions]:
        taken: list[Decisions] = []
        while count:
            offset, decisions = self._waiting[0]
            if count < len(decisions):
                self._waiting[0] = offset, decisions[count:]
                self._rows_done += count
                return [*taken, decisions[:count]]
            taken.append(decisions)
            count -= len(decisions)
            del self._waiting[0]
            self._rows_done = 0
        return taken

    def note_snapshot(self) -> None:
        """All that has been taken is in a snapshot."""
        if self._waiting or self.offset > self._snapshot_offset:
            self._snapshot_offset = self._waiting[0][0] if self._waiting else self.offset
            self.checkpoint.rows_done = self._rows_done
