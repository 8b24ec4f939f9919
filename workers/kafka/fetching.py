"""Makes kafka-python's consumer return columns. This rests on 3.0's internals."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from kafka import TopicPartition
from kafka.consumer.fetcher import IsolationLevel
from kafka.errors import CorruptRecordError

from .record_batches import Batch, decode, split
from .records import Records


class _Taken:
    """The client counts this towards max_poll_records by its length, and extends its result with it."""

    def __init__(self, records: Records) -> None:
        self._records = records

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[Records]:
        yield self._records


class PartitionRecords:
    """Takes the place of the fetcher's class of that name: one partition's share of one response."""

    def __init__(
        self,
        fetch_offset: int,
        place: TopicPartition,
        fetched: Any,
        isolation_level: int = IsolationLevel.READ_UNCOMMITTED,
        aborted_transactions: Any = None,
        on_drain: Callable[[Any], None] = lambda _: None,
        **_: Any,
    ) -> None:
        aborted = aborted_transactions if isolation_level == IsolationLevel.READ_COMMITTED else None
        self._batches = deque(
            split(fetched._buffer, [(one.first_offset, one.producer_id) for one in aborted or ()])
        )
        self.topic_partition, self.next_fetch_offset, self.leader_epoch = place, fetch_offset, -1
        self.bytes_read, self._on_drain = fetched.size_in_bytes(), on_drain

    def __bool__(self) -> bool:
        return bool(self._batches)

    def drain(self) -> None:
        self._batches.clear()
        self._on_drain(self)

    def take(self, most: int) -> _Taken:
        """Whole batches, so perhaps a few records more."""
        some, rows = list[Batch](), 0
        for batch in self._batches:
            if some and (rows >= most or batch.is_legacy or some[0].is_legacy):
                break
            some.append(batch)
            rows += batch.rows
        records, some = self._sound(some)
        if len(records) and records.offset[0] < self.next_fetch_offset:
            records = records[records.offset >= self.next_fetch_offset]
        self.next_fetch_offset, self.leader_epoch = some[-1].end, some[-1].leader_epoch
        for _ in some:
            self._batches.popleft()
        if not self._batches:
            self.drain()
        return _Taken(records)

    def _sound(self, batches: list[Batch]) -> tuple[Records, list[Batch]]:
        """What comes before a corrupt batch is still delivered."""
        try:
            return decode(batches, *self.topic_partition), batches
        except CorruptRecordError:
            if len(batches) == 1:
                raise
        return self._sound(batches[: len(batches) // 2])
