"""Activity across partitions. Scorers put their transactions in one order, and each scorer counts them all.

So a transaction's features depend only on the events before its own, whichever scorer works them out.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.features.activity import Activity
from streamcs.intake.stream_time import time_order
from streamcs.schema import Schema


@dataclass(frozen=True)
class EntityEvents(Columns):
    """Transactions that are about to be scored. If that is never committed, they are sent again."""

    STORED_NAMES = {"offset": "origin"}

    partition: Array
    offset: Array
    turn: Array  # a number that grows with each commit of the partition
    entities: Array
    time: Array
    amount: Array

    def in_time_order(self) -> Self:
        return self[time_order(self.partition, self.time)]


@dataclass(frozen=True)
class _Counted(Columns):
    """Events that have been counted, with the features that each got."""

    STORED_NAMES = {"offset": "origin", "features": "answers"}

    offset: Array
    features: Array


class _Turn(NamedTuple):
    number: int
    counted: _Counted


class SharedActivity:
    """Counts the entity events of all partitions, and gives each scorer its rows' features.

    It keeps the features of each partition's latest turn, so that a second try gets the same ones.
    """

    def __init__(self, schema: Schema) -> None:
        self._activity = Activity(schema)
        self._nothing = _Counted(np.empty(0, np.int64), np.empty((0, self._activity.width), np.float32))
        self._turns: dict[int, _Turn] = {}

    def __len__(self) -> int:
        return len(self._activity)

    def learn(self, events: EntityEvents) -> None:
        """Count those of these events that have not been counted before."""
        partitions = np.unique(events.partition).tolist()
        is_new = np.zeros(len(events), bool)
        for partition in partitions:
            rows = np.flatnonzero(events.partition == partition)
            is_new[rows] = self._begin_turn(partition, events.turn.item(rows[0]), events.offset[rows])
        new = events.subset(np.flatnonzero(is_new))
        counted = _Counted(new.offset, self._activity.observe(new.entities, new.time, new.amount))
        for partition in partitions:
            turn = self._turns[partition]
            so_far = _Counted.concat([turn.counted, counted[new.partition == partition]])
            self._turns[partition] = turn._replace(counted=so_far)

    def answers(self, partition: int, offsets: Array) -> Array:
        """The features of these events. They are missing for a replaced scorer, whose commit will fail."""
        counted = self._turns[partition].counted if partition in self._turns else self._nothing
        if np.array_equal(offsets, counted.offset):
            return counted.features
        _, rows, found = np.intersect1d(offsets, counted.offset, assume_unique=True, return_indices=True)
        features = np.full((len(offsets), self._activity.width), np.nan, np.float32)
        features[rows] = counted.features[found]
        return features

    def arrays(self) -> dict[str, Array]:
        numbers = [(partition, turn.number) for partition, turn in self._turns.items()]
        arrays = self._activity.arrays() | {"turns": np.array(numbers, np.int64).reshape(-1, 2)}
        for partition, turn in self._turns.items():
            arrays |= nest(f"turn.{partition}", turn.counted.stored())
        return arrays

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._activity.load(arrays)
        if "turns" in arrays:  # a seeded deployment has none yet
            for partition, number in arrays["turns"].tolist():
                self._turns[partition] = _Turn(number, _Counted.of(part(f"turn.{partition}", arrays)))

    def _begin_turn(self, partition: int, number: int, offsets: Array) -> Array | bool:
        """Forget what the partition has committed. Returns which of these offsets are yet to be counted."""
        latest, counted = self._turns.get(partition, _Turn(number, self._nothing))
        if number < latest:  # from a scorer that has been replaced
            return False
        if number > latest:
            was_set_back = not (counted.offset <= offsets[0]).any()
            counted = self._nothing if was_set_back else counted[counted.offset >= offsets[0]]
        self._turns[partition] = _Turn(number, counted)
        return ~np.isin(offsets, counted.offset) if len(counted) else True
