"""What the producer does with a batch that a broker refuses: it splits one that is too large, and fails
any other with the topic's name and the broker's reason. This rests on kafka-python 3.0's internals."""

from collections.abc import Callable
from functools import partial
from typing import Any

from kafka import TopicPartition
from kafka.producer.future import FutureRecordMetadata
from kafka.producer.producer_batch import ProducerBatch

from .errors import is_fatal


class BulkBatch(ProducerBatch):  # type: ignore[misc]
    """A batch whose first records were encoded together. One `future` stands for all of those."""

    def __init__(self, partition: TopicPartition, records: Any, timestamp: int) -> None:
        super().__init__(partition, records)
        self._rows = self.record_count
        self._timestamp = timestamp
        self.future = self._future_of(0)

    def prepare_to_split(self) -> None:
        """Give each record a future of its own, by which the client splits a batch.

        `future` fails if any of them does, and succeeds when all have.
        """
        futures = [self._future_of(row) for row in range(self._rows)]
        unwritten = set(range(self._rows))

        def note_written(row: int, _: Any) -> None:
            unwritten.remove(row)
            if not unwritten:
                self.future.success(futures[0].value)

        def note_failed(error: Exception) -> None:
            if not self.future.is_done:
                self.future.failure(error)

        for row, future in enumerate(futures):
            future.add_callback(note_written, row)
            future.add_errback(note_failed)
        self._record_futures[:0] = futures

    def _future_of(self, row: int) -> Any:
        return FutureRecordMetadata(self.produce_future, row, self._timestamp, None, -1, -1, -1)


def handle_refusals(sender: Any) -> None:
    """Mend a producer's sending thread."""
    accumulator = sender._accumulator
    accumulator.split_and_reenqueue = partial(_split, accumulator.split_and_reenqueue)
    sender._dispatch_error = partial(_name_the_topic, sender._dispatch_error)
    sender._record_exceptions_fn = _blame_every_record


def _split(split: Callable[[Any], int], batch: Any) -> int:
    if isinstance(batch, BulkBatch):
        batch.prepare_to_split()
    return split(batch)


def _name_the_topic(
    dispatch: Callable[..., None], batch: Any, error: Exception, partition_response: Any
) -> None:
    if partition_response is not None and is_fatal(error):
        reason = partition_response.error_message or type(error).message  # type: ignore[attr-defined]
        error = type(error)(f"{batch.topic_partition.topic} refuses what was written to it: {reason}")
    dispatch(batch, error, partition_response)


def _blame_every_record(error: Exception, *_: Any) -> Callable[[int], Exception]:
    """Give each record its batch's error. The client would hide the cause from all but the invalid ones."""
    return lambda _: error
