"""Follows the labels topic for a labeller, and knows by which moment it has read every label."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from ...kafka.cluster import Cluster
from ...kafka.reader import Reader
from ...kafka.records import Fetch
from ...timing import Every, wall_time

_SECONDS_TO_CATCH_UP = 2


class LabelFeed:
    """The labels topic, as a labeller reads it.

    `complete_until` is a moment by which every label has been read. Silence counts only up to there.
    """

    def __init__(self, cluster: Cluster, beat: Callable[[], None]) -> None:
        self.reader = Reader(cluster, cluster.topics.labels, beat)
        seconds_if_quiet = np.clip(cluster.settings.time_to_mature.total_seconds() / 10, 0.5, 5)
        self._time_to_ask_for_ends = Every(0.25, when_quiet=seconds_if_quiet)
        self.complete_until = 0
        self._known_ends: list[int] = []  # where the partitions ended at a certain moment
        self._ends_known_at = 0

    def follow(self, offsets: list[int]) -> None:
        """Read each partition from its offset."""
        self.reader.follow(dict(enumerate(offsets)))
        self.complete_until = 0
        self._known_ends = []
        self._ends_known_at = 0

    def poll(self, *, to_the_end: bool) -> Iterator[tuple[int, Fetch]]:
        """New labels, by partition: those that are at hand, or for a short while all that were sent."""
        ends = self.reader.ends() if to_the_end else []
        deadline = time.monotonic() + _SECONDS_TO_CATCH_UP
        yield from self.reader.poll().items()
        while not self._has_reached(ends) and time.monotonic() < deadline:
            yield from self.reader.poll(0.02).items()

    def note_progress(self) -> dict[int, int]:
        """Move `complete_until` on if the known ends have been reached. Returns each partition's lag."""
        has_reached_them = self._has_reached(self._known_ends)
        if has_reached_them:
            self.complete_until = self._ends_known_at
        if has_reached_them and self._time_to_ask_for_ends(is_quiet=self.reader.is_quiet):
            moment = wall_time()
            self._known_ends = self.reader.ends()
            self._ends_known_at = moment
            if self._has_reached(self._known_ends):
                self.complete_until = moment
        return {number: end - self.reader.position(number) for number, end in enumerate(self._known_ends)}

    def _has_reached(self, ends: list[int]) -> bool:
        return all(self.reader.position(number) >= end for number, end in enumerate(ends))
