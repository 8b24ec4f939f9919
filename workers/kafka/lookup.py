"""Fetches single records by offset, many at a time. A consumer's seek costs several times as much."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from kafka import TopicPartition
from kafka.errors import KafkaTimeoutError, OffsetOutOfRangeError, RetriableError, for_code
from kafka.protocol.consumer import FetchRequest

from .cluster import TIMEOUT_SECONDS, Cluster
from .failover import TIERED_WAIT_MS, refresh_leaders
from .record_batches import record_at, split
from .records import Record

_REQUESTS_IN_FLIGHT = 32


class Lookup:
    """Looks records up in one topic."""

    def __init__(self, cluster: Cluster, topic: str, on_progress: Callable[[], None] = lambda: None) -> None:
        consumer = cluster.consumer(max_in_flight_requests_per_connection=_REQUESTS_IN_FLIGHT)
        self._network = consumer._fetcher._manager
        self._network.cluster.add_topic(topic)
        self._topic = topic
        self._on_progress = on_progress

    def at(self, partition: int, offsets: Sequence[int]) -> Iterator[Record | None]:
        """The committed record at each offset, or None for one that retention has deleted."""
        topic_partition = TopicPartition(self._topic, partition)
        for start in range(0, len(offsets), _REQUESTS_IN_FLIGHT):
            wanted = offsets[start : start + _REQUESTS_IN_FLIGHT]
            yield from self._network.run(self._fetch_all, topic_partition, wanted)
            self._on_progress()

    async def _fetch_all(self, partition: TopicPartition, offsets: Sequence[int]) -> list[Record | None]:
        """Ask the partition's leader, and ask again for what it did not give."""
        found: dict[int, Record | None] = {}
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            leader = self._network.cluster.leader_for_partition(partition)
            if leader not in (None, -1):
                missing = [offset for offset in offsets if offset not in found]
                responses = [self._network.send(_request(partition, offset), leader) for offset in missing]
                for offset, response in zip(missing, responses, strict=True):
                    with suppress(RetriableError):
                        found[offset] = _record_in(await response, partition, offset)
            if found.keys() >= set(offsets):
                return [found[offset] for offset in offsets]
            await refresh_leaders(self._network)
        raise KafkaTimeoutError(
            f"{partition.topic}[{partition.partition}] gave nothing for {TIMEOUT_SECONDS} s"
        )


def _request(partition: TopicPartition, offset: int) -> FetchRequest:
    """A request for the batch that holds this offset. However few bytes are asked for, a broker sends one.

    With no least number of bytes, the broker waits only if it has to read from tiered storage.
    """
    wanted = FetchRequest.FetchTopic.FetchPartition(
        partition=partition.partition, fetch_offset=offset, partition_max_bytes=1
    )
    topics = [(partition.topic, [wanted])]
    return FetchRequest(max_wait_ms=TIERED_WAIT_MS, min_bytes=0, max_bytes=1, topics=topics, max_version=11)


def _record_in(response: Any, partition: TopicPartition, offset: int) -> Record | None:
    """The record that a response holds. It raises a retriable error if it has to be asked for again."""
    if response.error_code or not response.responses:  # as when a quota is exceeded
        raise KafkaTimeoutError
    (answer,) = response.responses[0].partitions
    if answer.error_code == OffsetOutOfRangeError.errno:
        return None
    if answer.error_code:
        raise for_code(answer.error_code)(partition.topic)
    if not answer.records:  # a new leader has yet to learn that it is committed
        raise KafkaTimeoutError
    batch = next(split(answer.records, aborted=()))
    return record_at(batch, partition.topic, partition.partition, offset)
