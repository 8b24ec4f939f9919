"""kafka-python's producer, with fewer trips to the broker. This rests on the internals of its version 3.0."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from kafka import KafkaProducer, TopicPartition
from kafka.errors import ConcurrentTransactionsError, KafkaTimeoutError, UnknownError
from kafka.producer.transaction_manager import AddOffsetsToTxnHandler, Priority, TxnOffsetCommitHandler
from kafka.record.memory_records import MemoryRecordsBuilder

from streamcs.columns.compiled import Array

from .bulk import BatchBody, Bulk, encode
from .failover import Connections
from .refused_batches import BulkBatch, handle_refusals


class _AddGroup(AddOffsetsToTxnHandler):  # type: ignore[misc]
    """Adds a consumer group to the transaction. The client's own goes on to send the group's offsets.

    It is a transaction's first request, which is refused until the one before has its markers. That takes
    far less than the client's usual pause.
    """

    priority = Priority.INIT_PRODUCER_ID  # ahead of the partitions
    _pause_seconds = 0.001

    def handle_response(self, response: Any) -> None:
        manager = self.transaction_manager
        if not response.error_code:
            manager._transaction_started = True
            self.result.done()
        elif response.error_code == ConcurrentTransactionsError.errno and self._pause_seconds < 0.02:
            manager._lock.wait(self._pause_seconds)  # a sleep that lets go of the lock
            self._pause_seconds *= 1.5
            manager._enqueue_request(self)
        else:
            super().handle_response(response)


class Producer(KafkaProducer):  # type: ignore[misc]
    """A producer that takes records in bulk, and opens a transaction while its caller works.

    Its transactions survive the loss of their coordinator, and its waits have an end.
    """

    def __init__(self, **config: Any) -> None:
        config.setdefault("kafka_client", Connections)
        super().__init__(**config)
        handle_refusals(self._sender)

    @property
    def failure(self) -> Exception | None:
        """The error that has made it unusable, if any. The client fails every later send with it."""
        manager = self._transaction_manager
        return manager.last_error if manager and manager.has_fatal_error() else None

    def flush(self, timeout: float | None = None) -> None:
        """Wait until all that was sent is written or has failed."""
        while True:
            with suppress(UnknownError):  # a batch that it waited for was split, so wait for the pieces
                super().flush(timeout)
                return

    def queue(self, topic: str, partition: int, value: bytes | None, key: bytes | None) -> Any:
        """Like `send`, but the sending thread is not woken until the next flush. Returns a future."""
        self.partitions_for(topic)
        self._ensure_valid_record_size(self._estimate_size_in_bytes(key, value, []))
        target = TopicPartition(topic, partition)
        self._add_to_transaction(target)
        future, *_ = self._accumulator.append(target, None, key, value, [])
        return future

    def send_bulk(self, topic: str, records: Bulk, partitions: Array | None = None) -> list[Any]:
        """Queue records for these partitions, or else by their keys. Returns a future for each batch."""
        count = len(self.partitions_for(topic))
        if partitions is None:
            partitions = records.partitions(count)
        most_bytes = min(self.config["batch_size"], self.config["max_request_size"])
        batches = encode(records, partitions, most_bytes)
        return [self._append(TopicPartition(topic, batch.partition), batch) for batch in batches]

    def open_transaction(self, partitions: Iterable[TopicPartition], generation: Any) -> None:
        """Begin a transaction, and tell its coordinator of these partitions and this group without waiting.

        It may write to other partitions too, at the cost of another trip.
        """
        manager = self._transaction_manager
        with manager._lock:
            self.begin_transaction()
            for partition in partitions:
                manager.maybe_add_partition_to_transaction(partition)
            self._add_group = _AddGroup(manager, generation, {})
            manager._enqueue_request(self._add_group)
        self._sender.wakeup()

    def send_offsets_to_transaction(self, offsets: Mapping[Any, Any], generation: Any) -> None:
        """Add the group's offsets to the transaction, which must have come from `open_transaction`."""
        self._wait_for(self._add_group.result)
        manager = self._transaction_manager
        with manager._lock:
            manager._maybe_fail_with_error()
            manager._pending_txn_offset_commits = dict(offsets)
            handler = TxnOffsetCommitHandler(manager, generation, dict(offsets), result=None)
            manager._enqueue_request(handler)
        self._sender.wakeup()
        self._wait_for(handler.result)

    def commit_transaction(self) -> None:
        """Commit, within a time limit. One that timed out may have landed: the group's offsets tell."""
        result = self._transaction_manager.begin_commit()
        self._sender.wakeup()
        self._wait_for(result)

    def _wait_for(self, result: Any) -> None:
        if not result.wait(self.config["max_block_ms"]):
            raise KafkaTimeoutError("the transaction's coordinator did not answer")

    def _add_to_transaction(self, partition: TopicPartition) -> None:
        if self.config["transactional_id"]:
            self._transaction_manager.maybe_add_partition_to_transaction(partition)

    def _append(self, partition: TopicPartition, encoded: BatchBody) -> Any:
        """Queue a batch as the client's `send` would, and return one future for all its records."""
        self._ensure_valid_record_size(len(encoded.data))
        self._add_to_transaction(partition)
        accumulator = self._accumulator
        records = MemoryRecordsBuilder(2, accumulator.config["compression_attrs"], self.config["batch_size"])
        records.skip(encoded.rows)
        now = int(time.time() * 1000)
        builder = records._builder
        builder._buffer += encoded.data.data
        builder._num_records = encoded.rows
        builder._last_offset = encoded.rows - 1
        builder._first_timestamp = now
        builder._max_timestamp = now
        batch = BulkBatch(partition, records, now)
        with accumulator._tp_lock(partition):
            accumulator._batches[partition].append(batch)
            accumulator._incomplete.add(batch)
        return batch.future
