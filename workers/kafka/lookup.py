"""Fetches single records by offset, many at a time. A consumer's seek costs several times as much."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from kafka import TopicPartition
from kafka.errors import KafkaTimeoutError, OffsetOutOfRangeError, RetriableError, for_code
from kafka.protocol.consumer import FetchRequest

from .cluster import TIMEOUT_SECONDS, Cluster
from .record_batches import decode, split
from .records import Record

_AT_ONCE, _PAUSE_SECONDS = 32, 0.1
_Partition = FetchRequest.FetchTopic.FetchPartition


class Lookup:
    def __init__(self, cluster: Cluster, topic: str, on_progress: Callable[[], None] = lambda: None) -> None:
        consumer = cluster.consumer(max_in_flight_requests_per_connection=_AT_ONCE)
        self._topic, self._network, self._on_progress = topic, consumer._fetcher._manager, on_progress
        self._network.cluster.add_topic(topic)

    def at(self, partition: int, offsets: Sequence[int]) -> Iterator[Record | None]:
        """The offsets must be those of committed records. None stands for one that retention has deleted."""
        place = TopicPartition(self._topic, partition)
        for start in range(0, len(offsets), _AT_ONCE):
            yield from self._network.run(self._insist, place, offsets[start : start + _AT_ONCE])
            self._on_progress()

    async def _insist(self, place: TopicPartition, offsets: Sequence[int]) -> list[Record | None]:
        found, deadline = dict[int, Record | None](), time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            leader = self._network.cluster.leader_for_partition(place)
            missing = [offset for offset in offsets if offset not in found and leader not in (None, -1)]
            answers = [self._network.send(_request(place, offset), leader) for offset in missing]
            for offset, answer in zip(missing, answers, strict=True):
                with suppress(RetriableError):
                    found[offset] = _record(place, offset, await answer)
            if found.keys() >= set(offsets):
                return [found[offset] for offset in offsets]
            await self._network._net.sleep(_PAUSE_SECONDS)
            with suppress(RetriableError):
                await self._network.cluster.request_update()
        raise KafkaTimeoutError(f"{place.topic}[{place.partition}] gave nothing for {TIMEOUT_SECONDS} s")


def _request(place: TopicPartition, offset: int) -> FetchRequest:
    """However few bytes are asked for, a broker sends one whole batch."""
    wanted = _Partition(partition=place.partition, fetch_offset=offset, partition_max_bytes=1)
    return FetchRequest(
        max_wait_ms=0, min_bytes=0, max_bytes=1, topics=[(place.topic, [wanted])], max_version=11
    )


def _record(place: TopicPartition, offset: int, response: Any) -> Record | None:
    if response.error_code or not response.responses:  # as when a quota is exceeded
        raise KafkaTimeoutError
    (answer,) = response.responses[0].partitions
    if answer.error_code == OffsetOutOfRangeError.errno:
        return None
    if answer.error_code:
        raise for_code(answer.error_code)
    if not answer.records:  # a new leader has yet to learn that it is committed
        raise KafkaTimeoutError
    records = decode([next(split(answer.records, ()))], *place)
    return next(iter(records[records.offset.searchsorted(offset) :][:1]), None)
