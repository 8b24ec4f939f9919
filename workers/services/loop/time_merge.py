"""Merges partitions by their transactions' own times, so that a card's stay in order, even in a backlog."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER

PATIENCE_SECONDS = 0.5
_MOST_AT_ONCE = 10_000  # they go in one Kafka transaction


@dataclass(frozen=True)
class _Queue(Columns):
    """The records of one partition that are waiting."""

    time: Array  # the time to merge each by, which never falls
    arrived: Array  # when it was read, by the monotonic clock


class TimeMerge:
    """A record may go when every partition has passed its time, or has had nothing earlier for a moment.

    >>> merge = TimeMerge([0, 1])
    >>> merge.add(0, np.array([10, 30]), arrived=0)
    >>> merge.add(1, np.array([20]), arrived=0)
    >>> [times.tolist() for times in merge.take().values()]  # partition 1 may yet have a 25
    [[10], [20]]
    >>> merge.note_read({1: 5.0})
    >>> [times.tolist() for times in merge.take().values()]
    [[30]]
    """

    def __init__(self, partitions: list[int]) -> None:
        self._queues = dict.fromkeys(partitions, _Queue(np.empty(0, np.int64), np.empty(0)))
        self._latest_time = dict.fromkeys(partitions, -NEVER)
        self._read_by = dict.fromkeys(partitions, -np.inf)

    def add(self, partition: int, times: Array, arrived: float) -> None:
        """Add a partition's next records. A time that could not be read is NEVER."""
        queue = self._queues[partition]
        all_arrived = np.append(queue.arrived, np.full(len(times), arrived))
        # A record counts as no later than those behind it, so a stray date holds nothing up.
        all_times = np.minimum.accumulate(np.append(queue.time, times)[::-1])[::-1]
        known = np.count_nonzero(all_times < NEVER)
        if known:
            self._latest_time[partition] = int(all_times[known - 1])
        all_times[known:] = self._latest_time[partition]
        self._queues[partition] = _Queue(all_times, all_arrived)

    def note_read(self, moments: Mapping[int, float]) -> None:
        """All that each of these partitions held at that moment has been added."""
        self._read_by |= moments

    def take(self) -> dict[int, Array]:
        """The times of the records that may go, from the front of each partition."""
        waiting = _Queue.concat(list(self._queues.values()))
        cut = min(self._passed_by(partition, waiting) for partition in self._queues)
        if len(waiting) > _MOST_AT_ONCE:
            cut = min(cut, np.partition(waiting.time, _MOST_AT_ONCE)[_MOST_AT_ONCE])
        taken = {}
        for partition, queue in self._queues.items():
            count = int(np.searchsorted(queue.time, cut, "right"))
            if count:
                taken[partition] = queue.time[:count]
                self._queues[partition] = queue[count:]
        return taken

    def _passed_by(self, partition: int, waiting: _Queue) -> int:
        """The time before which nothing more is expected from this partition."""
        has_waited_enough = waiting.arrived <= self._read_by[partition] - PATIENCE_SECONDS
        return int(waiting.time[has_waited_enough].max(initial=self._latest_time[partition]))
