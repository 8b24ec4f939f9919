"""What a labeller holds for one partition of the decision log, and stores so that another can carry on."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from typing import Any, Self

import msgspec
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import SECOND
from streamcs.labelling.ageing import Due, Wait
from streamcs.labelling.cases import Stage
from streamcs.labelling.labeller import Labeller
from streamcs.ledger.day_books import Days
from streamcs.settings import Settings

from ...cases.archive import Archive
from ...kafka.blobs import Blob
from ...kafka.group import Position
from ...settings import WorkerSettings
from ..loop.checkpoints import Checkpoint
from ..loop.loop import Partition
from .ageing_log import AgeingLog

SIDE_LEDGER = "side-ledger"  # its keys in the checkpoints topic start so
_LONGEST_STRIDE = 10 * SECOND


class Cursors(msgspec.Struct, array_like=True):
    """How far a partition has read: the decision log for each of its three steps, and the labels."""

    recorded: int
    matured: int
    labels: list[int]  # an offset for each partition of the labels topic
    presumed: int = 0

    def copy(self) -> Self:
        return msgspec.structs.replace(self, labels=list(self.labels))

    @property
    def reached(self) -> dict[Stage, int]:
        """The offset before which the log's decisions have reached each of the later stages."""
        return {Stage.PRESUMED_LEGITIMATE: max(self.presumed, self.matured), Stage.MATURED: self.matured}

    def reach(self, stage: Stage, offset: int) -> None:
        if stage == Stage.MATURED:
            self.matured = offset
        else:
            self.presumed = offset


class LabellerCheckpoint(Checkpoint, kw_only=True):
    """The cases are the snapshot, plus all that lies between `replay_from` and `cursors`."""

    replay_from: Cursors
    cursors: Cursors
    ledger: dict[str, int] = {}
    counts: dict[str, int] = {}
    # From this offset on, decisions went to the trainer as they were made, and not only at maturity.
    examples_from: int | None = msgspec.field(name="taught_from", default=None)
    has_side_ledger: bool = False  # it is in the checkpoints topic, since an offset's metadata is small
    first_day: int | None = None  # of the books by day, which are there too


class SettingsInForce(msgspec.Struct):
    """The settings under which all that follows a snapshot was done. The snapshot holds them.

    A replay reads the labels again. Under other settings it could read them otherwise, and the cases would
    no longer agree with the ledger.
    """

    library: dict[str, Any]
    has_registry: bool

    @classmethod
    def of(cls, settings: WorkerSettings) -> Self:
        as_stored = msgspec.json.decode(msgspec.json.encode(settings.written()))
        return cls(as_stored, has_registry=bool(settings.registry_url))

    @classmethod
    def in_snapshot(cls, arrays: Mapping[str, Array]) -> Self | None:
        """None for a snapshot that `seed` or an earlier release made."""
        if "settings" not in arrays:
            return None
        return msgspec.json.decode(arrays["settings"].tobytes(), type=cls)

    def arrays(self) -> dict[str, Array]:
        return {"settings": np.frombuffer(msgspec.json.encode(self), np.uint8)}

    def applied_to(self, settings: WorkerSettings) -> WorkerSettings:
        """These settings, with the secrets and the workers' own taken from the given ones."""
        then = Settings.of(self.library)
        names = [item.name for item in fields(Settings) if not item.metadata["secret"]]
        registry_url = settings.registry_url if self.has_registry else None
        return replace(settings, registry_url=registry_url, **{name: getattr(then, name) for name in names})


class LabellerPartition(Partition[LabellerCheckpoint]):
    """One partition's labeller, with its filed cases and its ageing decisions.

    `settings` are today's, which every snapshot records.
    """

    def __init__(
        self,
        checkpoint: LabellerCheckpoint,
        labeller: Labeller,
        archive: Archive,
        ageing: AgeingLog,
        settings: WorkerSettings,
    ) -> None:
        super().__init__(checkpoint.cursors.recorded, checkpoint)
        self.labeller = labeller
        self.archive = archive
        self.ageing = ageing
        self.recorded_until = 0  # when its latest decision was made
        self.side_totals = labeller.side_ledger.totals  # as they were last stored
        self.expired: list[Blob] = []  # the segments and stretches that the last snapshot dropped
        self._settings = settings
        self._claimed: list[Array] = []

    def __len__(self) -> int:
        return self.labeller.cases.recent.size

    @property
    def is_full(self) -> bool:
        return len(self) >= self._settings.cases_in_memory

    def take(self, wait: Wait, scored_by: int) -> Iterator[Due]:
        """The next decisions that are old enough for a wait's stage. The cursor then moves past them."""
        # Time moves in strides, so that totals are stored now and then rather than with every batch.
        stride = max(1, min(_LONGEST_STRIDE, wait.span // 100))
        cursors = self.checkpoint.cursors
        start = cursors.reached[wait.stage]
        due = self.ageing.due(wait.stage, start, self.offset, scored_by // stride * stride)
        yield due
        if due.end > start:
            cursors.reach(wait.stage, due.end)
            self.labeller.cases.reached = cursors.reached
            rows_to_replay = len(due.decisions) if due.decisions and self.labeller.inherited else 0
            self.checkpoint.backlog += 1 + rows_to_replay

    def note_claims(self, ids: Array) -> None:
        """Some partition has the decisions of these labels, so they can be dropped at the next snapshot."""
        self._claimed.append(ids)
        self.checkpoint.backlog += len(ids)

    def snapshot(self) -> dict[str, Any]:
        labeller = self.labeller
        # Cases are forgotten only here, so that a replay never has to repeat it.
        labeller.close(self.recorded_until)
        labeller.release(np.concatenate([np.empty(0, np.uint64), *self._claimed]))
        self._claimed = []

        ids, cases = labeller.cases.take_recent()
        if 2 * len(ids) >= self._settings.cases_in_memory:
            self.archive.add(ids, cases, self.offset)
        else:
            labeller.cases.put(ids, cases)
        # An inherited case has no offset in the log, by which to know that it is mature.
        self.expired = [] if labeller.inherited else self.archive.expire()
        self.expired += self.ageing.store(self.checkpoint.cursors.matured, self.offset)

        self.update_checkpoint()
        self.checkpoint.replay_from = self.checkpoint.cursors.copy()
        stored = self.archive.arrays() | self.ageing.arrays()
        return labeller.arrays() | stored | SettingsInForce.of(self._settings).arrays()

    def changed_side_totals(self) -> Position | None:
        """The totals of the rules and rivals in their stored form, if they have changed."""
        totals = self.labeller.side_ledger.totals
        if totals == self.side_totals:
            return None
        self.side_totals = totals
        self.checkpoint.has_side_ledger = True
        return Position(self.offset, msgspec.json.encode(totals).decode())

    def take_changed_days(self) -> Days:
        days = self.labeller.days
        changed, days.changed = days.changed, set()
        return days.totals(changed)

    def update_checkpoint(self) -> None:
        self.checkpoint.cursors.recorded = self.offset
        self.checkpoint.ledger = dict(self.labeller.ledger.totals)
        self.checkpoint.first_day = self.labeller.days.first_day
        self.checkpoint.counts = dict(self.labeller.counts)
