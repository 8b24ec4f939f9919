"""Commits a batch's outputs together with its input offsets."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from kafka import TopicPartition
from kafka.errors import CommitFailedError, RetriableError, TransactionalIdAuthorizationFailedError
from kafka.protocol.metadata import CoordinatorType, FindCoordinatorRequest
from kafka.protocol.producer import InitProducerIdRequest

from streamcs.columns.compiled import Array

from ..errors import Failure
from .bulk import Bulk
from .cluster import TIMEOUT_MS, TIMEOUT_SECONDS, Cluster, abandon
from .group import Assignment, GroupMember, Position
from .position_copies import PositionCopies
from .producer import Producer
from .records import Headers
from .topic_names import POSITIONS

_SESSIONS_PER_TRANSACTION = 2.5  # by default that outlasts the loss of a broker
_LONGEST_TRANSACTION_MS = 900_000  # the most that a broker allows by default
_FENCING_TIMEOUT_MS = 2_000


class Outbox:
    """A worker sends its outputs here, and then either commits them or discards them.

    With exactly-once delivery they go in one Kafka transaction, which `begin` or the first send opens.
    The group's generation is what fences a zombie.
    """

    _producer: Producer
    _assignment: Assignment

    def __init__(self, cluster: Cluster, role: str, group: GroupMember) -> None:
        self.position_copies = PositionCopies(cluster, role, group.topic)
        self._cluster = cluster
        self._id_prefix = f"{cluster.settings.prefix}.{role}."
        self._group = group
        self._is_transactional = cluster.settings.delivery == "exactly-once"
        self._has_producer = False
        self._is_in_transaction = False
        self._unconfirmed: list[Any] = []  # the futures of sends
        self._copied: dict[int, Position] = {}  # the positions whose copies have been sent
        self._on_commit: list[Callable[[], object]] = []
        cluster.callback(self.discard)

    def take_over(self, assignment: Assignment) -> None:
        """Get ready to send for these partitions, and abort what a dead owner of any of them left open.

        A worker's transactional id names its first partition, so that whoever gets that partition next knows
        it. An open transaction would hold back the successor and every reader until it timed out.
        """
        self.discard()
        if not assignment.partitions:
            return
        self._assignment = assignment
        if self._is_transactional:
            own_id, *other_ids = (f"{self._id_prefix}{number}" for number in sorted(assignment.partitions))
            self._producer = self._transactional_producer(own_id)
            _fence(self._cluster, other_ids)
        else:
            self._producer = self._cluster.new_producer()
        self._has_producer = True

    def begin(self, expected: Iterable[tuple[str, int]] = ()) -> None:
        """Open the transaction while the work is being done. `expected` has topics and their partitions."""
        if self._is_transactional and not self._is_in_transaction:
            partitions = [(self._cluster.topics.checkpoints, POSITIONS), *expected]
            self._producer.open_transaction(
                map(TopicPartition._make, partitions), self._assignment.generation
            )
            self._is_in_transaction = True

    def send(
        self,
        topic: str,
        value: bytes | None,
        key: bytes | None = None,
        headers: Headers | None = None,
        partition: int | None = None,
    ) -> None:
        self.begin()
        if partition is None or headers:
            future = self._producer.send(topic, value, key, headers, partition)
        else:
            future = self._producer.queue(topic, partition, value, key)
        self._unconfirmed.append(future)

    def send_bulk(self, topic: str, records: Bulk, partitions: Array | None = None) -> None:
        """Send many records to these partitions, or else by their keys."""
        if len(records):
            self.begin()
            self._unconfirmed += self._producer.send_bulk(topic, records, partitions)

    def expect_to_commit(self, positions: Mapping[int, Position]) -> None:
        """Let these positions' copies travel with the outputs. `commit` corrects any that were wrong."""
        if self._is_transactional:
            self._send_copies(positions)

    def on_commit(self, action: Callable[[], object]) -> None:
        """Run this after the next commit, unless the work is discarded."""
        self._on_commit.append(action)

    def flush(self, topic: str | None = None) -> dict[int, range]:
        """Wait for every send, and raise if one failed, which the client's commit would not.

        Returns the offsets that `send` wrote to `topic`, by partition.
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
        self._send_copies(positions)
        self.flush()
        if self._group.assignment is not assignment:
            raise CommitFailedError("the group moved on")
        offsets = {
            self._group.topic_partition(partition): position.for_client()
            for partition, position in positions.items()
        }
        if self._is_transactional:
            self._producer.send_offsets_to_transaction(offsets, assignment.generation)
            self._producer.commit_transaction()
            self._is_in_transaction = False
        else:
            self._group.consumer.commit(offsets, TIMEOUT_MS)
        self._copied = {}
        actions = self._on_commit
        self._on_commit = []
        for action in actions:
            action()

    def discard(self) -> None:
        """Give up what was sent since the last commit. Nothing can be sent until the next `take_over`.

        Offsets that were refused survive an abort, so the producer is given up too. Its successor aborts.
        """
        if self._has_producer:
            abandon(self._producer)
        self._has_producer = False
        self._is_in_transaction = False
        self._unconfirmed = []
        self._copied = {}
        self._on_commit = []

    def _send_copies(self, positions: Mapping[int, Position]) -> None:
        news = {number: new for number, new in positions.items() if self._copied.get(number) != new}
        for message in self.position_copies.messages(news):
            self.send(*message)
        self._copied |= news

    def _transactional_producer(self, transactional_id: str) -> Producer:
        session_ms = self._cluster.settings.session_timeout.total_seconds() * 1000
        producer = self._cluster.new_producer(
            transactional_id=transactional_id,
            transaction_timeout_ms=min(int(_SESSIONS_PER_TRANSACTION * session_ms), _LONGEST_TRANSACTION_MS),
        )
        try:
            producer.init_transactions()
        except BaseException as error:
            abandon(producer)
            if isinstance(error, TransactionalIdAuthorizationFailedError):
                message = f"This user has no ACL to write the transactional ids {self._id_prefix}*."
                raise Failure(message) from None
            raise
        return producer


def _fence(cluster: Cluster, transactional_ids: Iterable[str]) -> None:
    """Abort whatever is open under these ids. It only saves time, since a transaction times out."""
    network = cluster.admin._manager
    with suppress(RetriableError):
        for transactional_id in transactional_ids:
            network.run(_start_new_epoch, network, transactional_id)


async def _start_new_epoch(network: Any, transactional_id: str) -> None:
    """Do what a new producer with that id would do first. This rests on kafka-python 3.0's internals."""
    kind = CoordinatorType.TRANSACTION
    find = FindCoordinatorRequest(key=transactional_id, key_type=kind, coordinator_keys=[transactional_id])
    response = await network.wait_for(network.send(find), _FENCING_TIMEOUT_MS)
    found = response.coordinators[0] if response.coordinators else response
    if found.error_code:
        return
    coordinator = network.cluster.add_coordinator(found, kind, transactional_id)
    start = InitProducerIdRequest(
        transactional_id=transactional_id,
        transaction_timeout_ms=_FENCING_TIMEOUT_MS,
        producer_id=-1,
        producer_epoch=-1,
        max_version=4,
    )
    await network.wait_for(network.send(start, coordinator), _FENCING_TIMEOUT_MS)
