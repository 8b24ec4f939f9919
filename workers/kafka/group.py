"""A worker's place in its consumer group."""

from collections.abc import Iterable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

from kafka import ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition
from kafka.coordinator.assignors.range import RangePartitionAssignor

from .cluster import TIMEOUT_MS, Cluster
from .reader import Polled, lags, poll

_SECONDS_TO_JOIN = 0.25


class Assignment(NamedTuple):
    """Partitions and generation come from one moment, so a commit for stale partitions is fenced."""

    partitions: frozenset[int]
    generation: Any  # kafka-python's ConsumerGroupMetadata


class Position(NamedTuple):
    """What a group commits for a partition."""

    offset: int
    metadata: str = ""


class Bookmarks:
    """A group's offsets in one topic, for a command that is no member of it."""

    def __init__(self, cluster: Cluster, group: str, topic: str) -> None:
        self._consumer = cluster.consumer(group_id=group)
        self._places = [TopicPartition(topic, at) for at in range(cluster.partitions(topic))]

    def get(self) -> list[int | None]:
        return [self._consumer.committed(place, timeout_ms=TIMEOUT_MS) for place in self._places]

    def set(self, positions: Iterable[Position]) -> None:
        self._consumer.assign(self._places)
        offsets = (OffsetAndMetadata(*position, -1) for position in positions)
        self._consumer.commit(dict(zip(self._places, offsets, strict=True)), TIMEOUT_MS)


class _AllToOne(RangePartitionAssignor):  # type: ignore[misc]
    name = "all-to-one"

    @classmethod
    def assign(cls, cluster: Any, members: list[Any]) -> Any:
        idle = super().assign(SimpleNamespace(partitions_for_topic=lambda _: set()), members)
        return idle | super().assign(cluster, [min(members, key=lambda member: member.member_id)])


class Group(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self, cluster: Cluster, name: str, topic: str, *, is_shared: bool = True, **options: Any
    ) -> None:
        """If the topic is not shared, one member reads it all, new partitions too. The others stand by."""
        whole = {"partition_assignment_strategy": [_AllToOne], "metadata_max_age_ms": 1000}
        self.topic, self._settings = topic, cluster.settings
        self._assignment: Assignment | None = None
        session_ms = int(cluster.settings.session_timeout.total_seconds() * 1000)
        self.consumer = cluster.consumer(
            group_id=f"{cluster.settings.prefix}.{name}",
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 4),
            max_poll_interval_ms=max(session_ms, int(cluster.settings.stall_timeout.total_seconds() * 1000)),
            **options | ({} if is_shared else whole),
        )
        self.consumer.subscribe([topic], listener=self)

    @property
    def assignment(self) -> Assignment | None:
        """None between generations. An evicted member's generation is -1, which brokers do not fence."""
        assignment = self._assignment
        is_current = assignment and assignment.generation == self.consumer.group_metadata()
        return assignment if assignment and is_current and assignment.generation.generation_id >= 0 else None

    # These three run on the client's network thread, where almost nothing is allowed.
    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        places = list(assigned)
        for place in places:
            self.consumer.seek(place, 0)
        self.consumer.pause(*places)  # until the worker has its state, and seeks
        self._assignment = Assignment(
            frozenset(place.partition for place in places), self.consumer.group_metadata()
        )

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self._assignment = None

    def on_partitions_lost(self, lost: Iterable[TopicPartition]) -> None:
        self._assignment = None

    def poll(self, seconds: float) -> Polled:
        if self.assignment is None:
            # The client drops a join that ends between two polls. If new metadata had caused that join,
            # it sees no need for another, and stays outside the group for ever.
            self.consumer._coordinator.request_rejoin()
            seconds = max(seconds, _SECONDS_TO_JOIN)
        return poll(self.consumer, self._settings, seconds)

    def committed(self, partition: int) -> Position | None:
        """This waits for any transaction that has offsets for the partition to end."""
        found = self.consumer.committed(self.place(partition), metadata=True, timeout_ms=2 * TIMEOUT_MS)
        return Position(found.offset, found.metadata or "") if found else None

    def start(self, partition: int, offset: int) -> None:
        self.consumer.seek(self.place(partition), offset)
        self.consumer.resume(self.place(partition))

    def hold(self, partition: int, is_held: bool) -> None:
        with suppress(KeyError):  # a rebalance has just taken it
            (self.consumer.pause if is_held else self.consumer.resume)(self.place(partition))

    def first_offset(self, partition: int) -> int:
        place = self.place(partition)
        return int(self.consumer.beginning_offsets([place], TIMEOUT_MS)[place])

    def lags(self, partitions: Iterable[int]) -> dict[int, int] | None:
        return lags(self.consumer, self.topic, partitions)

    def place(self, partition: int) -> TopicPartition:
        return TopicPartition(self.topic, partition)
