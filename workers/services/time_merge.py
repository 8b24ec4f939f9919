"""Merges partitions by their transactions' own times, so that a card's stay in order, even in a backlog."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER

PATIENCE_SECONDS = 0.5
_MOST_AT_ONCE = 10_000  # they go in one transaction


@dataclass(frozen=True)
class Queue(Columns):
    time: Array  # it never falls
    arrived: Array


class TimeMerge:
    """A record may go when every partition has passed its time, or has had nothing earlier for a moment.

    >>> merge = TimeMerge([0, 1])
    >>> merge.add(0, np.array([10, 30]), arrived=0), merge.add(1, np.array([20]), arrived=0)
    (None, None)
    >>> [times.tolist() for times in merge.take().values()]  # partition 1 may yet have a 25
    [[10], [20]]
    >>> merge.note_read({1: 5.0})
    >>> [times.tolist() for times in merge.take().values()]
    [[30]]
    """

    def __init__(self, partitions: list[int]) -> None:
        self._queues = dict.fromkeys(partitions, Queue(np.empty(0, np.int64), np.empty(0)))
        self._reached, self._read_by = dict.fromkeys(partitions, -NEVER), dict.fromkeys(partitions, -np.inf)

    def add(self, partition: int, times: Array, arrived: float) -> None:
        """A record is no later than those behind it, so a stray date holds nothing up."""
        queue = self._queues[partition]
        times = np.minimum.accumulate(np.append(queue.time, times)[::-1])[::-1]
        if (known := np.count_nonzero(times < NEVER)) > 0:
            self._reached[partition] = int(times[known - 1])
        times[known:] = self._reached[partition]
        self._queues[partition] = Queue(
            times, np.append(queue.arrived, [arrived] * (len(times) - len(queue)))
        )

    def note_read(self, moments: Mapping[int, float]) -> None:
        """All that each of these partitions held at that moment has been added."""
        self._read_by |= moments

    def take(self) -> dict[int, Array]:
        """The times of the records that may go, from the front of each partition."""
        waiting = Queue.concat([*self._queues.values()])
        cut = min(
            waiting.time[waiting.arrived <= self._read_by[partition] - PATIENCE_SECONDS].max(initial=reached)
            for partition, reached in self._reached.items()
        )
        if len(waiting) > _MOST_AT_ONCE:
            cut = min(cut, np.partition(waiting.time, _MOST_AT_ONCE)[_MOST_AT_ONCE])
        taken = {}
        for partition, queue in self._queues.items():
            if count := int(np.searchsorted(queue.time, cut, "right")):
                taken[partition], self._queues[partition] = queue.time[:count], queue[count:]
        return taken
