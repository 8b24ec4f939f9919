"""What a labeller holds for one partition of the decision log, and stores so that another can carry on."""

from typing import Any

import msgspec
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.labelling.cases import Stage
from streamcs.labelling.labeller import Labeller

from ..cases.archive import Archive
from ..kafka.blobs import Blob
from ..kafka.group import Position
from .checkpoints import Checkpoint
from .loop import Partition

SIDE_LEDGER = "side-ledger"  # its keys in the checkpoints topic start so


class Cursors(msgspec.Struct, array_like=True):
    head: int
    tail: int
    labels: list[int]
    presumed: int = 0

    def copy(self) -> "Cursors":
        return msgspec.structs.replace(self, labels=list(self.labels))

    @property
    def reached(self) -> dict[Stage, int]:
        """Where the log has been read to for each stage."""
        return {Stage.PRESUMED_LEGITIMATE: max(self.presumed, self.tail), Stage.MATURED: self.tail}

    def reach(self, stage: Stage, offset: int) -> None:
        setattr(self, "tail" if stage == Stage.MATURED else "presumed", offset)


class LabellerCheckpoint(Checkpoint, kw_only=True):
    replay_from: Cursors
    cursors: Cursors
    ledger: dict[str, int] = {}
    counts: dict[str, int] = {}
    taught_from: int | None = None  # the trainer got the decisions from this offset on as they were made
    has_side_ledger: bool = False  # it is in the checkpoints topic, since an offset's metadata is small


class LabellerPartition(Partition[LabellerCheckpoint]):
    def __init__(
        self, checkpoint: LabellerCheckpoint, labeller: Labeller, archive: Archive, most: int
    ) -> None:
        super().__init__(checkpoint.cursors.head, checkpoint)
        self.labeller, self.archive, self._most = labeller, archive, most
        self.recorded_until, self.side_totals = 0, self.labeller.side_ledger.totals
        self.expired: list[Blob] = []
        self._claimed: list[Array] = []

    def __len__(self) -> int:
        return self.labeller.cases.recent.size

    @property
    def is_full(self) -> bool:
        return len(self) >= self._most

    def hear(self, claimed: Array) -> None:
        """A partition has the decisions of these labels."""
        self._claimed.append(claimed)
        self.checkpoint.backlog += len(claimed)

    def snapshot(self) -> dict[str, Any]:
        # Cases are forgotten only here, so that a replay never has to repeat it.
        labeller = self.labeller
        labeller.close(self.recorded_until)
        labeller.release(np.concatenate([np.empty(0, np.uint64), *self._claimed]))
        ids, cases = labeller.cases.take_recent()
        if 2 * len(ids) >= self._most:
            self.archive.add(ids, cases, self.offset)
        else:
            labeller.cases.put(ids, cases)
        # An inherited case is not known to be mature by its place.
        self.expired, self._claimed = [] if labeller.inherited else self.archive.expire(), []
        self.update_checkpoint()
        self.checkpoint.replay_from = self.checkpoint.cursors.copy()
        return labeller.arrays() | self.archive.arrays()

    def changed_side_totals(self) -> Position | None:
        """What to store, if anything."""
        if (totals := self.labeller.side_ledger.totals) == self.side_totals:
            return None
        self.side_totals, self.checkpoint.has_side_ledger = totals, True
        return Position(self.offset, msgspec.json.encode(totals).decode())

    def update_checkpoint(self) -> None:
        self.checkpoint.cursors.head = self.offset
        self.checkpoint.ledger = dict(self.labeller.ledger.totals)
        self.checkpoint.counts = dict(self.labeller.counts)
