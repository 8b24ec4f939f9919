"""The loop that the workers which read a topic as a group share: restore, poll, process, commit."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar, Generic, TypeVar

from streamcs.errors import FormatError

from ...errors import Damaged
from ...feature_sets import FeatureSets
from ...kafka.blobs import Blob, Blobs
from ...kafka.cluster import Cluster, large_fetch
from ...kafka.errors import KafkaError, is_fatal
from ...kafka.group import Assignment, GroupMember, Position
from ...kafka.outbox import Outbox
from ...kafka.reader import Polled, report_gap
from ...monitoring.health import Health
from ...monitoring.metrics import Metrics
from ...timing import Every
from .checkpoints import SNAPSHOT, AnyCheckpoint

_log = logging.getLogger(__name__)
ROWS_PER_MESSAGE = 200  # replaying one message costs about as much as this many rows
LONG_REPLAY = 2_000_000  # rows
_BUSY_POLL_SECONDS = 0.05
_IDLE_POLL_SECONDS = 0.1  # after a second with no work. A record ends a poll at once
_SECONDS_TO_SETTLE = 5  # after a restore. Work that fails each time has failed again by then


class Partition(Generic[AnyCheckpoint]):
    """What a worker holds for one partition that it owns. `offset` is the next one to read."""

    def __init__(self, offset: int, checkpoint: AnyCheckpoint) -> None:
        self.offset = offset
        self.checkpoint = checkpoint

    @property
    def position(self) -> Position:
        """What to commit."""
        return Position(self.offset, self.checkpoint.text())

    def __len__(self) -> int:
        """The rows in a snapshot."""
        return 0

    @property
    def longest_replay(self) -> int:
        """The most rows to replay after a snapshot. More would cost more than a new snapshot does."""
        return max(LONG_REPLAY, len(self))

    def snapshot(self) -> dict[str, Any]:
        """The state's arrays. From now on, a replay starts here."""
        return {}


Owned = TypeVar("Owned", bound=Partition[Any])


class Loop(ABC, Generic[Owned]):
    """A worker that reads one topic as a member of a group, and keeps state for each of its partitions.

    A subclass says how to `restore` a partition and how to `process` a poll. Each poll's outputs are
    committed with its offsets. If that fails, all state in memory is dropped and restored from the last
    commit, so a subclass never has to undo anything.
    """

    role: ClassVar[str]
    is_shared: ClassVar[bool] = True  # whether the group's members share the partitions
    is_urgent: ClassVar[bool] = True  # whether payments wait for it

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        features: FeatureSets,
        health: Health,
        metrics: Metrics,
    ) -> None:
        self.settings = cluster.settings
        self.topics = cluster.topics
        self.features = features
        self.schema = features.schema
        self.fingerprint = features.fingerprint
        self.health = health
        self.blobs = Blobs(cluster, self.topics.state, beat=health.beat)
        fetch = large_fetch(cluster.partitions(topic))
        self.group = GroupMember(
            cluster, self.role, topic, is_shared=self.is_shared, is_urgent=self.is_urgent, **fetch
        )
        self.outbox = Outbox(cluster, self.role, self.group)
        self.assignment: Assignment | None = None  # the one for which `owned` was restored
        self.owned: dict[int, Owned] = {}
        self.lags: dict[int, int] | None = None  # as the broker last gave them
        self._metrics = metrics
        self._rest = cluster.rest
        self._time_to_check = Every(1)
        self._time_to_ask_for_lags = Every(0, when_quiet=health.seconds_between_beats)
        self._committed_at = time.monotonic()
        self._restored_at = time.monotonic()

    @property
    def is_up_to_date(self) -> bool:
        """Whether the broker, when it was last asked, had nothing more to read."""
        return self.lags is not None and not any(self.lags.values())

    @abstractmethod
    def restore(self, partition: int, committed: Position | None) -> Owned:
        """A partition's state as of its committed position, or else a first state."""

    @abstractmethod
    def process(self, polled: Polled) -> set[int]:
        """Send the outputs to the outbox, and return the partitions that have something to commit."""

    @abstractmethod
    def on_ownership(self) -> None:
        """Adapt to a change of the partitions in `owned`."""

    def step(self) -> None:
        """One poll, and its commit."""
        polled = self._poll()
        assignment = self.group.assignment
        if assignment is None:
            self.health.not_ready = "it is waiting for its consumer group"
            return
        if assignment is not self.assignment:
            self.health.not_ready = "it is restoring its partitions"
            self.commit_work(assignment, lambda: self._take_over(assignment))
            return
        self.health.not_ready = None
        for partition, fetch in polled.items():
            self.owned[partition].offset = fetch.end
        self.commit_work(assignment, lambda: self.process(polled))
        if self.assignment and self._time_to_check():
            self.report_progress()
            self.commit_work(assignment, self.take_snapshots)
        has_records = any(len(fetch.records) for fetch in polled.values())
        is_settled = time.monotonic() > self._restored_at + _SECONDS_TO_SETTLE
        if self.assignment and (has_records or is_settled):
            self.health.note_advance()

    def finish(self) -> None:
        """Tidy up before the worker stops. All that it has done is committed."""
        return

    def commit_work(self, assignment: Assignment, work: Callable[[], set[int]]) -> None:
        """Do some work, and commit the partitions that it returns, or else go back to the last commit."""
        try:
            changed = work()
            if changed:
                self.outbox.commit({number: self.owned[number].position for number in changed}, assignment)
                self.health.beat()
                self._committed_at = time.monotonic()
        except (KafkaError, Damaged) as error:
            if is_fatal(error):
                raise
            _log.warning("Going back to the last commit: %s", error)
            self._metrics.recoveries.inc()
            if self.group.assignment is assignment:  # a rebalance is no fault of the work
                self.health.note_setback()
            self.health.not_ready = "it is going back to its last commit"
            self.assignment = None
            self.owned = {}
            self.on_ownership()
            self.outbox.discard()

    def report_progress(self) -> None:
        """Show the lag, about once a second. An answer from the broker counts as progress."""
        if not self._time_to_ask_for_lags(is_quiet=self.is_up_to_date and self.group.is_quiet):
            return
        self.lags = self.group.lags(self.owned)
        if self.lags is not None:
            self._metrics.set_lag(self.group.topic, self.lags)
            self.health.beat()

    def take_snapshots(self) -> set[int]:
        """Take a snapshot that is due, one at a time, and return the partitions to commit."""
        for number, partition in self.owned.items():
            checkpoint = partition.checkpoint
            if self.is_snapshot_due(checkpoint.backlog, partition.longest_replay, checkpoint.snapshot_at):
                self.take_snapshot(number, partition)
                return {number}
        return set()

    def is_snapshot_due(self, backlog: int, longest_replay: int, last_taken: float) -> bool:
        """Whether to take a snapshot: when a replay would be too long, or the last one is old."""
        is_old = time.time() - last_taken > self.settings.snapshot_interval.total_seconds()
        return backlog > longest_replay or (backlog > 0 and is_old)

    def take_snapshot(self, number: int, partition: Owned) -> None:
        checkpoint = partition.checkpoint
        checkpoint.snapshot = self.save_snapshot(str(number), partition.snapshot(), checkpoint.snapshot)
        checkpoint.snapshot_at = time.time()
        checkpoint.backlog = 0

    def save_snapshot(self, name: str, arrays: Mapping[str, Any], replaced: Blob | None) -> Blob:
        """Store the arrays. The snapshot that they replace is deleted after the next commit."""
        blob = self.blobs.put(f"{self.role}/{name}", SNAPSHOT.pack(self.fingerprint, arrays))
        if replaced and replaced.key.startswith(self.role):  # a seeded snapshot is shared, and stays
            self.outbox.on_commit(lambda: self.blobs.delete(replaced))
        return blob

    def load_snapshot(self, blob: Blob | None, *loaders: Callable[[dict[str, Any]], None]) -> None:
        """Give a snapshot's arrays, rearranged for today's features, to each of the loaders."""
        if blob is None:
            return
        try:
            fingerprint, stored = SNAPSHOT.unpack(self.blobs.get(blob))
            arrays = self.features.carry_over(stored, fingerprint)
            for load in loaders:
                load(arrays)
        except FormatError as error:
            report_gap(self.settings, f"A snapshot cannot be used: {error}")

    def last_positions(self) -> Callable[[int], Position | None]:
        """A function that gives a partition's committed position, or its copy if the group's is gone."""
        copies = cache(lambda: self.outbox.position_copies.read(self.health.beat))
        return lambda partition: self.group.committed(partition) or copies().get(partition)

    def _poll(self) -> Polled:
        if time.monotonic() < self._committed_at + 1:
            return self.group.poll(_BUSY_POLL_SECONDS)
        has_rested = self.group.is_quiet and self._rest.take(self._time_to_check.seconds_left)
        return self.group.poll(0 if has_rested else _IDLE_POLL_SECONDS)

    def _take_over(self, assignment: Assignment) -> set[int]:
        """Restore the partitions of a new assignment, and start to read them."""
        before = self.owned
        self.owned = {}
        self.outbox.take_over(assignment)
        last_position = self.last_positions()
        for number in sorted(assignment.partitions):
            committed = last_position(number)
            # State in memory is good only if no one else has moved the partition on meanwhile.
            if number in before and before[number].position == committed:
                self.owned[number] = before[number]
            else:
                self.owned[number] = self.restore(number, committed)
            self.health.beat()
        if self.owned:
            self.features.register()
        for number, partition in self.owned.items():
            self.group.start(number, partition.offset)
        self.on_ownership()
        self._metrics.set_lag(self.group.topic, self.group.lags(self.owned) or {})
        self._restored_at = time.monotonic()
        self.assignment = assignment
        self.health.not_ready = None
        _log.info("Owns partitions %s of %s.", sorted(self.owned), self.group.topic)
        return set(self.owned)
