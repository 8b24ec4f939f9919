"""A worker's membership of its consumer group, and a group's offsets as seen from outside."""

import time
from collections.abc import Iterable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

from kafka import ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.errors import RetriableError

from .cluster import TIMEOUT_MS, TIMEOUT_SECONDS, Cluster
from .fetching import fetch_ahead_only_when_behind
from .long_fetches import Rest
from .reader import Polled, lags, poll

_SECONDS_TO_JOIN = 0.25
# A member learns from its next heartbeat that another has come or gone.
_URGENT_HEARTBEAT_MS = 250
_HEARTBEATS_PER_SESSION = 5
_LONGEST_HEARTBEAT_MS = 3_000


class Assignment(NamedTuple):
    """A member's partitions and the generation that gave them, so that a stale commit is fenced."""

    partitions: frozenset[int]
    generation: Any  # kafka-python's ConsumerGroupMetadata


class Position(NamedTuple):
    """What a group commits for a partition: the next offset to read, and a checkpoint as text."""

    offset: int
    metadata: str = ""

    def for_client(self) -> OffsetAndMetadata:
        return OffsetAndMetadata(self.offset, self.metadata, leader_epoch=-1)


class GroupOffsets:
    """A group's offsets in one topic, for a command that is no member of the group."""

    def __init__(self, cluster: Cluster, group_id: str, topic: str) -> None:
        self._consumer = cluster.consumer(group_id=group_id)
        self._partitions = [TopicPartition(topic, number) for number in range(cluster.partitions(topic))]

    def get(self) -> list[int | None]:
        return [self._consumer.committed(partition, timeout_ms=TIMEOUT_MS) for partition in self._partitions]

    def set(self, positions: Iterable[Position]) -> None:
        offsets = [position.for_client() for position in positions]
        self._consumer.assign(self._partitions)
        self._consumer.commit(dict(zip(self._partitions, offsets, strict=True)), TIMEOUT_MS)


def count_members(cluster: Cluster, group_id: str) -> int:
    """A worker that was killed counts until its session times out."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            return len(cluster.admin.describe_groups([group_id])[group_id]["members"])
        except RetriableError:  # a new cluster has no coordinator until a moment after one is first asked for
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


class _AllToOne(RangePartitionAssignor):  # type: ignore[misc]
    """Gives every partition to one member. The others stand by."""

    name = "all-to-one"

    @classmethod
    def assign(cls, cluster: Any, members: list[Any]) -> Any:
        no_partitions = SimpleNamespace(partitions_for_topic=lambda _: set())
        chosen = min(members, key=lambda member: member.member_id)
        return super().assign(no_partitions, members) | super().assign(cluster, [chosen])


class GroupMember(ConsumerRebalanceListener):  # type: ignore[misc]
    """A member of the group that reads one topic.

    A newly assigned partition is paused until the worker has restored its state and calls `start`.
    If the topic is not shared, one member reads all of it, new partitions too.
    It `is_urgent` if payments wait while its group hands partitions over.
    """

    def __init__(
        self,
        cluster: Cluster,
        name: str,
        topic: str,
        *,
        is_shared: bool = True,
        is_urgent: bool = True,
        **options: Any,
    ) -> None:
        self.topic = topic
        self._settings = cluster.settings
        self._assignment: Assignment | None = None
        if not is_shared:
            options |= {"partition_assignment_strategy": [_AllToOne], "metadata_max_age_ms": 1000}
        session_ms = int(cluster.settings.session_timeout.total_seconds() * 1000)
        stall_ms = int(cluster.settings.stall_timeout.total_seconds() * 1000)
        usual_heartbeat_ms = min(session_ms // _HEARTBEATS_PER_SESSION, _LONGEST_HEARTBEAT_MS)
        self.consumer = cluster.consumer(
            group_id=cluster.group_id(name),
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=_URGENT_HEARTBEAT_MS if is_urgent else usual_heartbeat_ms,
            max_poll_interval_ms=max(session_ms, stall_ms),
            **options,
        )
        fetch_ahead_only_when_behind(self.consumer)
        _wake_for_a_rebalance(self.consumer._coordinator, cluster.rest)
        self.consumer.subscribe([topic], listener=self)
        self.consumer.partitions_for_topic(topic)  # or its first join could share out no partitions

    @property
    def assignment(self) -> Assignment | None:
        """The current assignment, or None between generations."""
        assignment = self._assignment
        if assignment is None or assignment.generation != self.consumer.group_metadata():
            return None
        if assignment.generation.generation_id < 0:  # an evicted member's, which brokers do not fence
            return None
        return assignment

    @property
    def is_quiet(self) -> bool:
        """Whether its group is settled, the last fetch brought nothing, and nothing has come since."""
        is_settled = self.assignment and not self.consumer._coordinator.need_rejoin()
        return bool(is_settled and self.consumer.long_fetches.is_quiet)

    # These three run on the client's network thread, where almost nothing is allowed.
    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        assigned = list(assigned)
        for partition in assigned:
            self.consumer.seek(partition, 0)
        self.consumer.pause(*assigned)
        numbers = frozenset(partition.partition for partition in assigned)
        self._assignment = Assignment(numbers, self.consumer.group_metadata())

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self._assignment = None

    def on_partitions_lost(self, lost: Iterable[TopicPartition]) -> None:
        self._assignment = None

    def poll(self, seconds: float) -> Polled:
        if self.assignment is None:
            # The client drops a join that ends between two polls. If new metadata had caused that join,
            # it sees no need for another, and stays outside the group for ever.
            self.consumer._coordinator.request_rejoin()
            # The consumer's own poll would wait on after the join, for partitions that are paused.
            self.consumer._coordinator.poll(1000 * max(seconds, _SECONDS_TO_JOIN))
            return {}
        coordinator = self.consumer._coordinator
        coordinator.poll_heartbeat()  # or a member that rests would seem stuck, and leave its group
        return poll(self.consumer, self._settings, seconds, may_rest=not coordinator.need_rejoin())

    def committed(self, partition: int) -> Position | None:
        """The committed position. This waits for any transaction that has offsets for the partition."""
        topic_partition = self.topic_partition(partition)
        found = self.consumer.committed(topic_partition, metadata=True, timeout_ms=2 * TIMEOUT_MS)
        if not found:
            return None
        return Position(found.offset, found.metadata or "")

    def start(self, partition: int, offset: int) -> None:
        """Begin to fetch a partition from this offset."""
        self.consumer.seek(self.topic_partition(partition), offset)
        self.consumer.resume(self.topic_partition(partition))

    def set_paused(self, partition: int, is_paused: bool) -> None:
        with suppress(KeyError):  # a rebalance has just taken it
            if is_paused:
                self.consumer.pause(self.topic_partition(partition))
            else:
                self.consumer.resume(self.topic_partition(partition))

    def first_offset(self, partition: int) -> int:
        topic_partition = self.topic_partition(partition)
        return int(self.consumer.beginning_offsets([topic_partition], TIMEOUT_MS)[topic_partition])

    def lags(self, partitions: Iterable[int]) -> dict[int, int] | None:
        return lags(self.consumer, self.topic, partitions)

    def topic_partition(self, partition: int) -> TopicPartition:
        return TopicPartition(self.topic, partition)


def _wake_for_a_rebalance(coordinator: Any, rest: Rest) -> None:
    request_rejoin = coordinator.request_rejoin

    def request_and_wake() -> None:
        request_rejoin()
        rest.wake()

    coordinator.request_rejoin = request_and_wake
