"""What a scorer holds for one partition of the transactions, and stores so that another can carry on."""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from streamcs.records.decisions import Decisions
from streamcs.scoring.scorer import Scorer

from ...kafka.blobs import Blob
from ...kafka.group import Position
from ..loop.checkpoints import Checkpoint
from ..loop.loop import Partition
from .answered_ids import AnsweredIds

_SHORT_REPLAY = 200_000  # rows


class ScorerCheckpoint(Checkpoint, kw_only=True):
    """The state is the snapshot, plus the decisions between `replay_from` and `log_end` in the log."""

    replay_from: int = 0
    log_end: int = 0
    input_offset_at_snapshot: int = msgspec.field(name="replay_origin", default=0)
    # The rest is the same in every scorer, so only partition 0's checkpoint has it.
    shared_snapshot: Blob | None = msgspec.field(name="risk", default=None)
    evidence_offset: int = msgspec.field(name="risk_offset", default=0)
    activity_offset: int | None = None
    budget_offset: int | None = None
    lists_offset: int | None = None

    def note_logged(self, offsets: range) -> None:
        """The partition's latest decisions were written at these offsets of the log."""
        if self.replay_from == self.log_end:  # which is a commit marker, and may be long gone
            self.replay_from = offsets.start
        self.log_end = offsets.stop


class ScorerPartition(Partition[ScorerCheckpoint]):
    def __init__(self, offset: int, checkpoint: ScorerCheckpoint, scorer: Scorer) -> None:
        super().__init__(offset, checkpoint)
        self.scorer = scorer
        self.answered = AnsweredIds()

    def __len__(self) -> int:
        return len(self.scorer.featuriser.velocity) + len(self.answered)

    @property
    def longest_replay(self) -> int:
        """A checkout waits for the replay in a hand-over. So while snapshots are small, they are frequent."""
        return min(super().longest_replay, max(_SHORT_REPLAY, 10 * len(self)))

    def snapshot(self) -> dict[str, Any]:
        self.checkpoint.replay_from = self.checkpoint.log_end
        self.checkpoint.input_offset_at_snapshot = self.offset
        return self.scorer.arrays() | self.answered.arrays()

    def load(self, arrays: dict[str, Any]) -> None:
        self.scorer.load(arrays)
        self.answered.load(arrays)

    def replay(self, logged: Iterable[Decisions]) -> None:
        """Bring a loaded snapshot up to date from the decisions that were logged after it."""
        highest_offset = self.checkpoint.input_offset_at_snapshot - 1
        for batch in logged:
            # With at-least-once delivery, a record can be in the log twice, or be there uncommitted.
            highest_so_far = np.maximum.accumulate(np.append(highest_offset, batch.offset))
            is_new = batch.offset > highest_so_far[:-1]
            committed = batch[is_new & (batch.offset < self.offset)]
            self.scorer.replay(committed)
            self.answered.retries(committed.id_hash, committed.marks, committed.scored_at)
            highest_offset = highest_so_far[-1]

    def position_after_logging(self, messages: int) -> Position:
        """What will be committed if this many messages come straight after the last commit's marker."""
        start = self.checkpoint.log_end + 1
        expected = msgspec.structs.replace(self.checkpoint)
        expected.note_logged(range(start, start + messages))
        return Position(self.offset, expected.text())
