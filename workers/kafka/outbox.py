"""Commits a batch's outputs together with its input offsets."""

import uuid
from collections.abc import Callable, Mapping
from typing import Any

from kafka import KafkaProducer, OffsetAndMetadata
from kafka.errors import CommitFailedError

from .cluster import TIMEOUT_MS, TIMEOUT_SECONDS, Cluster, abandon
from .group import Assignment, Group, Position
from .lasting import LastingPositions
from .records import Headers

# One per process. The group's generation is what fences a zombie.
_INSTANCE = uuid.uuid4().hex[:12]


class Outbox:
    def __init__(self, cluster: Cluster, role: str, group: Group) -> None:
        self._cluster, self._role, self._group = cluster, role, group
        self._is_transactional = cluster.settings.delivery == "exactly-once"
        self.lasting = LastingPositions(cluster, role, group.topic)
        self._sent: list[Any] = []  # futures
        self._on_commit: list[Callable[[], object]] = []
        self._is_open = False
        self._producer = self._connect()
        cluster.callback(lambda: abandon(self._producer))

    def send(
        self,
        topic: str,
        value: bytes | None,
        key: bytes | None = None,
        headers: Headers | None = None,
        partition: int | None = None,
    ) -> None:
        self._begin()
        self._sent.append(self._producer.send(topic, value, key, headers, partition))

    def on_commit(self, action: Callable[[], object]) -> None:
        self._on_commit.append(action)

    def settle(self, topic: str | None = None) -> dict[int, range]:
        """Check every send, as a commit does not. Returns what was written to `topic`, by partition."""
        if self._sent:
            self._producer.flush(TIMEOUT_SECONDS)
        written: dict[int, range] = {}
        for future in self._sent:
            sent = future.value if future.succeeded() else future.get(TIMEOUT_SECONDS)
            if sent.topic == topic:
                first = written[sent.partition].start if sent.partition in written else sent.offset
                written[sent.partition] = range(first, sent.offset + 1)
        self._sent = []
        return written

    def commit(self, positions: Mapping[int, Position], assignment: Assignment) -> None:
        """Each partition's next offset, and the text that its state is restored from."""
        if not self._is_transactional:
            self.settle()  # or a position could outlive its outputs
        for message in self.lasting.messages(positions):
            self.send(*message)
        self.settle()
        if self._group.assignment is not assignment:
            raise CommitFailedError("the group moved on")
        offsets = {self._group.place(at): OffsetAndMetadata(*positions[at], -1) for at in positions}
        if self._is_transactional:
            self._begin()
            self._producer.send_offsets_to_transaction(offsets, assignment.generation)
            self._producer.commit_transaction()
        else:
            self._group.consumer.commit(offsets, TIMEOUT_MS)
        actions, self._on_commit, self._is_open = self._on_commit, [], False
        for action in actions:
            action()

    def discard(self) -> None:
        """Offsets that were refused survive an abort, so the producer is replaced. Its successor aborts."""
        abandon(self._producer)
        self._sent, self._on_commit, self._is_open = [], [], False
        self._producer = self._connect()

    def _begin(self) -> None:
        if self._is_transactional and not self._is_open:
            self._producer.begin_transaction()
        self._is_open = True

    def _connect(self) -> KafkaProducer:
        if not self._is_transactional:
            return self._cluster.new_producer()
        settings = self._cluster.settings
        producer = self._cluster.new_producer(
            transactional_id=f"{settings.prefix}.{self._role}.{_INSTANCE}",
            # A dead worker's open transaction holds readers back, so it ends with the session.
            transaction_timeout_ms=int(settings.session_timeout.total_seconds() * 1000),
        )
        try:
            producer.init_transactions()
        except BaseException:
            abandon(producer)
            raise
        return producer
