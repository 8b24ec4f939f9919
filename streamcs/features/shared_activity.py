"""Activity across partitions. Scorers put their transactions in one order, and each counts them all.

So a transaction's features depend only on the sightings before its own, whichever scorer works them out.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.features.activity import Activity
from streamcs.schema import Schema


@dataclass(frozen=True)
class EntityEvents(Columns):
    """Transactions that are about to be scored. If that is never committed, they are sighted again."""

    STORED_NAMES = {"offset": "origin"}

    partition: Array
    offset: Array
    turn: Array  # it grows with each commit of the partition
    entities: Array
    time: Array
    amount: Array

    def in_time_order(self) -> Self:
        """As far as each partition's own order allows."""
        earliest = self.time.copy()
        for partition in np.unique(self.partition):
            rows = np.flatnonzero(self.partition == partition)[::-1]
            earliest[rows] = np.minimum.accumulate(self.time[rows])
        return self[np.argsort(earliest, kind="stable")]


@dataclass(frozen=True)
class _Answers(Columns):
    STORED_NAMES = {"offset": "origin"}

    offset: Array
    answers: Array


class SharedActivity:
    """It keeps the answers of each partition's latest turn, so that a second try gets the same ones."""

    def __init__(self, schema: Schema) -> None:
        self._activity = Activity(schema)
        self._none = _Answers(np.empty(0, np.int64), np.empty((0, self._activity.width), np.float32))
        self._turns: dict[int, tuple[int, _Answers]] = {}

    def __len__(self) -> int:
        return len(self._activity)

    def learn(self, events: EntityEvents) -> None:
        is_new, partitions = np.zeros(len(events), bool), np.unique(events.partition).tolist()
        for partition in partitions:
            rows = np.flatnonzero(events.partition == partition)
            offset, turn = events.offset[rows], events.turn.item(rows[0])
            latest, kept = self._turns.get(partition, (turn, self._none))
            if turn < latest:  # from a scorer that has been replaced
                continue
            if turn > latest:  # what came before is committed, unless the offsets were set back
                kept = kept[kept.offset >= offset[0]] if (kept.offset <= offset[0]).any() else self._none
            self._turns[partition], is_new[rows] = (
                (turn, kept),
                ~np.isin(offset, kept.offset) if len(kept) else True,
            )
        new = events if is_new.all() else events[is_new]
        answers = _Answers(new.offset, self._activity.observe(new.entities, new.time, new.amount))
        for partition in partitions:
            turn, kept = self._turns[partition]
            self._turns[partition] = turn, _Answers.concat([kept, answers[new.partition == partition]])

    def answers(self, partition: int, offset: Array) -> Array:
        """Missing for a scorer that has been replaced, whose commit will fail."""
        kept = self._turns.get(partition, (0, self._none))[1]
        if np.array_equal(offset, kept.offset):
            return kept.answers
        _, rows, at = np.intersect1d(offset, kept.offset, assume_unique=True, return_indices=True)
        answers = np.full((len(offset), self._activity.width), np.nan, np.float32)
        answers[rows] = kept.answers[at]
        return answers

    def arrays(self) -> dict[str, Array]:
        turns = [(partition, turn) for partition, (turn, _) in self._turns.items()]
        arrays = self._activity.arrays() | {"turns": np.array(turns, np.int64).reshape(-1, 2)}
        for partition, (_, kept) in self._turns.items():
            arrays |= nest(f"turn.{partition}", kept.stored())
        return arrays

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._activity.load(arrays)
        for partition, turn in arrays["turns"].tolist() if "turns" in arrays else ():
            self._turns[partition] = turn, _Answers.of(part(f"turn.{partition}", arrays))
