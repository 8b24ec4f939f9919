"""The loop that the scorer, the labeller and the rekeyer share: restore, poll, process, commit."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar, Generic, TypeVar

from streamcs.errors import FormatError

from ..errors import Damaged
from ..feature_sets import FeatureSets
from ..kafka.blobs import Blob, Blobs
from ..kafka.cluster import Cluster
from ..kafka.errors import KafkaError, is_fatal
from ..kafka.group import Assignment, Group, Position
from ..kafka.outbox import Outbox
from ..kafka.reader import Polled, report_gap
from ..monitoring.health import Health
from ..monitoring.metrics import Metrics
from ..timing import Every
from .checkpoints import SNAPSHOT, Saved

_log = logging.getLogger(__name__)
# Replaying one message costs about as much as this many rows.
ROWS_PER_MESSAGE = 200
_MOST_ROWS_TO_REPLAY = 2_000_000


class Partition(Generic[Saved]):
    """What a worker holds for one partition that it owns."""

    def __init__(self, offset: int, checkpoint: Saved) -> None:
        self.offset, self.checkpoint = offset, checkpoint

    @property
    def position(self) -> Position:
        return Position(self.offset, self.checkpoint.text())

    def __len__(self) -> int:
        """The rows in a snapshot."""
        return 0

    def snapshot(self) -> dict[str, Any]:
        """The state's arrays. Replay starts from here from now on."""
        return {}


Owned = TypeVar("Owned", bound=Partition[Any])


class Loop(ABC, Generic[Owned]):
    role: ClassVar[str]
    is_shared: ClassVar[bool] = True
    fetching: ClassVar[dict[str, int]] = {}
    idle_poll: ClassVar[float] = 0.1  # seconds, after one with no work. A record ends it at once

    def __init__(
        self, cluster: Cluster, topic: str, features: FeatureSets, health: Health, metrics: Metrics
    ) -> None:
        self.settings, self.topics = cluster.settings, cluster.topics
        self.features, self.schema, self.fingerprint = features, features.schema, features.fingerprint
        self.health, self._metrics = health, metrics
        self.owned: dict[int, Owned] = {}
        self.blobs = Blobs(cluster, self.topics.state, beat=health.beat)
        self.group = Group(cluster, self.role, topic, is_shared=self.is_shared, **self.fetching)
        self.outbox = Outbox(cluster, self.role, self.group)
        self.assignment: Assignment | None = None
        self._time_to_check, self._worked_at = Every(1), time.monotonic()

    @abstractmethod
    def restore(self, partition: int, committed: Position | None) -> Owned:
        """A partition's state as of its committed offset and checkpoint, or else a first state."""

    @abstractmethod
    def process(self, polled: Polled) -> set[int]:
        """Send the outputs to the outbox, and return the partitions that have something to commit."""

    @abstractmethod
    def on_ownership(self) -> None:
        """The partitions in `owned` have changed."""

    def step(self) -> None:
        polled = self.group.poll(0.05 if time.monotonic() < self._worked_at + 1 else self.idle_poll)
        assignment = self.group.assignment
        self.health.is_ready = assignment is not None and assignment is self.assignment
        if assignment is None:
            return
        if assignment is not self.assignment:
            self.committing(assignment, lambda: self._take_over(assignment))
            return
        for partition, fetch in polled.items():
            self.owned[partition].offset = fetch.end
        self.committing(assignment, lambda: self.process(polled))
        if self.assignment and self._time_to_check():
            self.measure_lag()
            self.committing(assignment, self.take_snapshots)

    def finish(self) -> None:
        """The worker is stopping. All that it has done is committed."""
        return

    def measure_lag(self) -> None:
        if (lags := self.group.lags(self.owned)) is not None:
            self._metrics.set_lag(self.group.topic, lags)
            self.health.beat()

    def take_snapshots(self) -> set[int]:
        """One at a time, and only when replay would cost more than the snapshot does."""
        for number, partition in self.owned.items():
            checkpoint = partition.checkpoint
            if self.is_due(checkpoint.backlog, len(partition), checkpoint.snapshot_at):
                self.take_snapshot(number)
                return {number}
        return set()

    def take_snapshot(self, number: int) -> None:
        checkpoint = self.owned[number].checkpoint
        checkpoint.snapshot = self.save(str(number), self.owned[number].snapshot(), checkpoint.snapshot)
        checkpoint.snapshot_at, checkpoint.backlog = time.time(), 0

    def is_due(self, backlog: int, rows: int, last: float) -> bool:
        is_old = time.time() - last > self.settings.snapshot_interval.total_seconds()
        return backlog > max(_MOST_ROWS_TO_REPLAY, rows) or (backlog > 0 and is_old)

    def save(self, name: str, arrays: Mapping[str, Any], replaced: Blob | None) -> Blob:
        blob = self.blobs.put(f"{self.role}/{name}", SNAPSHOT.pack(self.fingerprint, arrays))
        if replaced and replaced.key.startswith(self.role):  # a seeded snapshot is shared, and stays
            self.outbox.on_commit(lambda: self.blobs.delete(replaced))
        return blob

    def load(self, blob: Blob | None, *stages: Callable[[dict[str, Any]], None]) -> None:
        try:
            if blob:
                fingerprint, arrays = SNAPSHOT.unpack(self.blobs.get(blob))
                arrays = self.features.carry_over(arrays, fingerprint)
                for load in stages:
                    load(arrays)
        except FormatError as error:
            report_gap(self.settings, f"A snapshot cannot be used: {error}")

    def last_positions(self) -> Callable[[int], Position | None]:
        """Gives a partition's committed position, or its lasting copy if the group's is gone."""
        lasting = cache(lambda: self.outbox.lasting.read(self.health.beat))
        return lambda partition: self.group.committed(partition) or lasting().get(partition)

    def _take_over(self, assignment: Assignment) -> set[int]:
        kept, self.owned, last_position = self.owned, {}, self.last_positions()
        for number in sorted(assignment.partitions):
            committed = last_position(number)
            # State in memory is good only if no one else has moved the partition on meanwhile.
            is_good = number in kept and kept[number].position == committed
            self.owned[number] = kept[number] if is_good else self.restore(number, committed)
            self.health.beat()
        if self.owned:
            self.features.register()
        for number, partition in self.owned.items():
            self.group.start(number, partition.offset)
        self.on_ownership()
        self.assignment, self.health.is_ready = assignment, True
        _log.info("Owns partitions %s of %s.", sorted(self.owned), self.group.topic)
        return set(self.owned)

    def committing(self, assignment: Assignment, work: Callable[[], set[int]]) -> None:
        try:
            if changed := work():
                self.outbox.commit({number: self.owned[number].position for number in changed}, assignment)
                self.health.beat()
                self._worked_at = time.monotonic()
        except (KafkaError, Damaged) as error:
            if is_fatal(error):
                raise
            _log.warning("Going back to the last commit: %s", error)
            self._metrics.recoveries.inc()
            self.owned, self.assignment, self.health.is_ready = {}, None, False
            self.on_ownership()
            self.outbox.discard()
