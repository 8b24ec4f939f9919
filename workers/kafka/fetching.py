"""Makes kafka-python's consumer return columns. This rests on the internals of its version 3.0."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from kafka import TopicPartition
from kafka.consumer.fetcher import IsolationLevel
from kafka.errors import CorruptRecordError

from .record_batches import FetchedBatch, decode, split
from .records import Records


class _CountedRecords:
    """Looks to the client like a list: its length counts towards max_poll_records, but it has one item."""

    def __init__(self, records: Records) -> None:
        self._records = records

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[Records]:
        yield self._records


class PartitionRecords:
    """One partition's share of one fetch response. It replaces the fetcher's class of the same name."""

    def __init__(
        self,
        fetch_offset: int,
        topic_partition: TopicPartition,
        fetched: Any,
        isolation_level: int = IsolationLevel.READ_UNCOMMITTED,
        aborted_transactions: Any = None,
        on_drain: Callable[[Any], None] = lambda _: None,
        **_: Any,
    ) -> None:
        aborted = []
        if aborted_transactions and isolation_level == IsolationLevel.READ_COMMITTED:
            aborted = [(each.first_offset, each.producer_id) for each in aborted_transactions]
        self._batches = deque(split(fetched._buffer, aborted))
        self._on_drain = on_drain
        # The fetcher reads these four.
        self.topic_partition = topic_partition
        self.next_fetch_offset = fetch_offset
        self.leader_epoch = -1
        self.bytes_read = fetched.size_in_bytes()

    def __bool__(self) -> bool:
        return bool(self._batches)

    def drain(self) -> None:
        self._batches.clear()
        self._on_drain(self)

    def take(self, most: int) -> _CountedRecords:
        """The next `most` records, or a few more, since a batch is never split."""
        records, batches = self._decode_until_corrupt(self._next_batches(most))
        # The first batch may begin before the offset that was asked for.
        if len(records) and records.offset[0] < self.next_fetch_offset:
            records = records[records.offset >= self.next_fetch_offset]
        self.next_fetch_offset = batches[-1].end
        self.leader_epoch = batches[-1].leader_epoch
        for _ in batches:
            self._batches.popleft()
        if not self._batches:
            self.drain()
        return _CountedRecords(records)

    def _next_batches(self, most: int) -> list[FetchedBatch]:
        """Enough batches for `most` records. A batch in the legacy format is always decoded alone."""
        batches: list[FetchedBatch] = []
        rows = 0
        for batch in self._batches:
            if batches and (rows >= most or batch.is_legacy or batches[0].is_legacy):
                break
            batches.append(batch)
            rows += batch.rows
        return batches

    def _decode_until_corrupt(self, batches: list[FetchedBatch]) -> tuple[Records, list[FetchedBatch]]:
        """The records, and the batches that they came from. Those before a corrupt batch are delivered."""
        try:
            return decode(batches, *self.topic_partition), batches
        except CorruptRecordError:
            if len(batches) == 1:
                raise
        return self._decode_until_corrupt(batches[: len(batches) // 2])


def is_waiting_for_brokers(consumer: Any) -> bool:
    """Whether it has no records at hand, and a fetch of each of its partitions is on its way."""
    fetcher = consumer._fetcher
    at_hand = (
        fetcher._completed_fetches,
        fetcher._next_partition_records,
        fetcher._paused_completed_fetches,
        fetcher._paused_partition_records,
    )
    leaders = set(map(fetcher._manager.cluster.leader_for_partition, consumer.assignment()))
    are_on_their_way = leaders <= fetcher._nodes_with_pending_fetch_requests
    return not any(at_hand) and are_on_their_way and not consumer.long_fetches.is_in_the_way


def fetch_ahead_only_when_behind(consumer: Any) -> None:
    """Keep a consumer that is up to date from fetching before it polls.

    The client sends its next fetch as it hands records over. For a consumer that is up to date, that brings
    a record or two, and all that come while it works must wait for the poll after next.
    """
    fetcher = consumer._fetcher
    fetch_records = fetcher.fetch_records

    def is_behind() -> bool:
        states = list(consumer._subscription.assignment.values())
        return any(its.is_fetchable() and its.position.offset < (its.highwater or 0) for its in states)

    def fetch(most: int, update_offsets: bool, timeout_ms: float) -> tuple[Any, bool]:
        records, has_more = fetcher.fetched_records(most, update_offsets=update_offsets)
        if not records:
            records, is_idle = fetch_records(most, update_offsets=update_offsets, timeout_ms=timeout_ms)
            return records, is_idle
        if not has_more and is_behind():
            fetcher.send_fetches()
        return records, False

    fetcher.fetch_records = fetch
