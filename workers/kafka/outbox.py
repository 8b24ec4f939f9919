"""Commits a batch's outputs together with its input offsets."""

import uuid
from collections.abc import Callable, Mapping
from typing import Any

from kafka import KafkaProducer
from kafka.errors import CommitFailedError, TransactionalIdAuthorizationFailedError

from ..errors import Failure
from .cluster import TIMEOUT_MS, TIMEOUT_SECONDS, Cluster, abandon
from .group import Assignment, Group, Position
from .position_copies import PositionCopies
from .records import Headers

# Each process has its own transactional id. The group's generation is what fences a zombie.
_PROCESS_NAME = uuid.uuid4().hex[:12]


class Outbox:
    """A worker sends its outputs here, and then either commits them or discards them.

    With exactly-once delivery they go in one Kafka transaction, which the first send begins.
    """

    def __init__(self, cluster: Cluster, role: str, group: Group) -> None:
        self.position_copies = PositionCopies(cluster, role, group.topic)
        self._cluster = cluster
        self._role = role
        self._group = group
        self._is_transactional = cluster.settings.delivery == "exactly-once"
        self._is_in_transaction = False
        self._unconfirmed: list[Any] = []  # the futures of sends
        self._on_commit: list[Callable[[], object]] = []
        self._producer = self._new_producer()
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
        self._unconfirmed.append(self._producer.send(topic, value, key, headers, partition))

    def on_commit(self, action: Callable[[], object]) -> None:
        """Run this after the next commit, unless the work is discarded."""
        self._on_commit.append(action)

    def flush(self, topic: str | None = None) -> dict[int, range]:
        """Wait for every send, and raise if one failed, which the client's commit would not.

        Returns the offsets that were written to `topic`, by partition.
        """
        if self._unconfirmed:
            self._producer.flush(TIMEOUT_SECONDS)
        written: dict[int, range] = {}
        for future in self._unconfirmed:
            sent = future.value if future.succeeded() else future.get(TIMEOUT_SECONDS)
            if sent.topic == topic:
                first = written[sent.partition].start if sent.partition in written else sent.offset
                written[sent.partition] = range(first, sent.offset + 1)
        self._unconfirmed = []
        return written

    def commit(self, positions: Mapping[int, Position], assignment: Assignment) -> None:
        """Commit what was sent, with each partition's position. It fails if the assignment is stale."""
        if not self._is_transactional:
            self.flush()  # or a position's copy could be stored although its outputs were not
        for message in self.position_copies.messages(positions):
            self.send(*message)
        self.flush()
        if self._group.assignment is not assignment:
            raise CommitFailedError("the group moved on")
        offsets = {
            self._group.topic_partition(partition): position.for_client()
            for partition, position in positions.items()
        }
        if self._is_transactional:
            self._begin()
            self._producer.send_offsets_to_transaction(offsets, assignment.generation)
            self._producer.commit_transaction()
            self._is_in_transaction = False
        else:
            self._group.consumer.commit(offsets, TIMEOUT_MS)
        actions = self._on_commit
        self._on_commit = []
        for action in actions:
            action()

    def discard(self) -> None:
        """Give up what was sent since the last commit.

        Offsets that were refused survive an abort, so the producer is replaced. Its successor aborts.
        """
        abandon(self._producer)
        self._unconfirmed = []
        self._on_commit = []
        self._is_in_transaction = False
        self._producer = self._new_producer()

    def _begin(self) -> None:
        if self._is_transactional and not self._is_in_transaction:
            self._producer.begin_transaction()
            self._is_in_transaction = True

    def _new_producer(self) -> KafkaProducer:
        if not self._is_transactional:
            return self._cluster.new_producer()
        settings = self._cluster.settings
        id_prefix = f"{settings.prefix}.{self._role}."
        producer = self._cluster.new_producer(
            transactional_id=id_prefix + _PROCESS_NAME,
            # A dead worker's open transaction holds readers back, so it ends with the session.
            transaction_timeout_ms=int(settings.session_timeout.total_seconds() * 1000),
        )
        try:
            producer.init_transactions()
        except BaseException as error:
            abandon(producer)
            if isinstance(error, TransactionalIdAuthorizationFailedError):
                raise Failure(f"This user has no ACL to write the transactional ids {id_prefix}*.") from None
            raise
        return producer
