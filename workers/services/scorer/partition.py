"""What a scorer holds for one partition of the transactions, and stores so that another can carry on."""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.occurrences import first_of_each
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Mark, Transactions
from streamcs.rules.rulebook import Rulebook
from streamcs.schema import Schema
from streamcs.scoring.retries import RecentPayments, Tries, retry_keys
from streamcs.scoring.scorer import Scorer

from ...kafka.blobs import Blob
from ...kafka.group import Position
from ...messages.answers import Told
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
    """One partition's scorer, with the payments that it has lately scored."""

    def __init__(self, offset: int, checkpoint: ScorerCheckpoint, scorer: Scorer, schema: Schema) -> None:
        super().__init__(offset, checkpoint)
        self.scorer = scorer
        self.recent = RecentPayments(schema)
        self.answered = AnsweredIds()
        self._schema = schema

    def __len__(self) -> int:
        recent = len(self.recent) // 20  # each is a far smaller row
        return len(self.scorer.featuriser.velocity) + len(self.answered) + recent

    def retries(self, rows: Transactions, told: Array, now: int, rulebook: Rulebook | None) -> Array:
        """Which transactions are not to be scored, since they have been. `told` is from `answers.told_in`.

        A request is a retry if its id has been answered, since the gateway refuses one that has changed.
        """
        is_asked = (rows.marks & Mark.ASKED) != 0
        if not is_asked.any():
            return self.recent.are_retries(rows, now, rulebook)
        is_retry: Array = told == Told.FIRST_ANSWER
        is_retry |= self.answered.retries(rows.id_hash, rows.marks * ~is_retry, np.full(len(rows), now))
        if not is_asked.all():
            is_retry[~is_asked] = self.recent.are_retries(rows[~is_asked], now, rulebook)

        # A changed payment may have been given a fallback before the gateway could learn to refuse it.
        if (had_fallback := is_retry & (told >= Action.APPROVE)).any():
            keys = retry_keys(rows, self._schema)
            is_scored = (self.recent.first_tries(keys, now)["until"] > 0) | np.isin(keys, keys[~is_retry])
            is_retry[first_of_each(keys, had_fallback & ~is_scored)] = False
        return is_retry

    @property
    def longest_replay(self) -> int:
        """A checkout waits for the replay in a hand-over. So while snapshots are small, they are frequent."""
        return min(super().longest_replay, max(_SHORT_REPLAY, 10 * len(self)))

    def snapshot(self) -> dict[str, Any]:
        self.checkpoint.replay_from = self.checkpoint.log_end
        self.checkpoint.input_offset_at_snapshot = self.offset
        return self.scorer.arrays() | self.recent.arrays() | self.answered.arrays()

    def load(self, arrays: dict[str, Any]) -> None:
        self.scorer.load(arrays)
        self.recent.load(arrays)
        self.answered.load(arrays)

    def replay(self, logged: Iterable[Decisions]) -> None:
        """Bring a loaded snapshot up to date from the decisions that were logged after it."""
        highest_offset = self.checkpoint.input_offset_at_snapshot - 1
        for batch in logged:
            # With at-least-once delivery, a record can be in the log twice, or be there uncommitted.
            highest_so_far = np.maximum.accumulate(np.append(highest_offset, batch.offset))
            is_new = (batch.offset > highest_so_far[:-1]) | batch.is_correction
            committed = batch[is_new & (batch.offset < self.offset)]
            self.scorer.replay(committed)
            self.recent.remember(Tries.about(committed, self._schema))
            marks = committed.marks * ~committed.is_correction
            self.answered.retries(committed.id_hash, marks, committed.scored_at)
            highest_offset = highest_so_far[-1]

    def position_after_logging(self, messages: int) -> Position:
        """What will be committed if this many messages come straight after the last commit's marker."""
        start = self.checkpoint.log_end + 1
        expected = msgspec.structs.replace(self.checkpoint)
        expected.note_logged(range(start, start + messages))
        return Position(self.offset, expected.text())
