"""Reads partitions by offset, outside any group. Every wait has a bound, and no gap is silent."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaTimeoutError, OffsetOutOfRangeError

from workers.errors import Gap
from workers.kafka.cluster import TIMEOUT_MS, TIMEOUT_SECONDS, Cluster
from workers.settings import WorkerSettings

_log = logging.getLogger(__name__)
Record: TypeAlias = Any  # kafka-python's ConsumerRecord
Polled = dict[int, list[Record]]


def report_gap(settings: WorkerSettings, what: str) -> None:
    if settings.on_gap == "stop":
        raise Gap(what)
    _log.error("%s. Carrying on without it, as on_gap says.", what)


def poll(consumer: KafkaConsumer, settings: WorkerSettings, seconds: float) -> Polled:
    """Records of one topic, by partition."""
    try:
        return {place.partition: records for place, records in consumer.poll(seconds * 1000).items()}
    except OffsetOutOfRangeError as error:
        for place, offset in error.args[0].items():
            what = f"Offset {offset} of {place.topic}[{place.partition}] is gone: retention deleted it unread"
            report_gap(settings, what)
            consumer.seek(place, consumer.beginning_offsets([place], TIMEOUT_MS)[place])
        return {}


def lags(consumer: KafkaConsumer, topic: str, partitions: Iterable[int]) -> dict[int, int]:
    """With no partitions it still asks, which shows that the broker is alive."""
    places = [TopicPartition(topic, partition) for partition in partitions]
    ends = consumer.end_offsets(places or [TopicPartition(topic, 0)], TIMEOUT_MS)
    return {place.partition: ends[place] - _position(consumer, place) for place in places}


def _position(consumer: KafkaConsumer, place: TopicPartition) -> int:
    if (offset := consumer.position(place, TIMEOUT_MS)) is None:
        raise KafkaTimeoutError(f"no position in {place.topic}[{place.partition}]")
    return int(offset)


class Reader:
    def __init__(
        self, cluster: Cluster, topic: str, on_progress: Callable[[], None] = lambda: None, **options: Any
    ) -> None:
        self.topic, self.partitions = topic, cluster.partitions(topic)
        self._consumer = cluster.consumer(**options)
        self._settings, self._on_progress = cluster.settings, on_progress

    def starts(self) -> list[int]:
        return self._offsets(self._consumer.beginning_offsets)

    def ends(self) -> list[int]:
        """Where committed records end. An open transaction holds this back."""
        return self._offsets(self._consumer.end_offsets)

    def follow(self, offsets: Mapping[int, int]) -> None:
        self._consumer.assign(self._places(offsets))
        for place, offset in zip(self._places(offsets), offsets.values(), strict=True):
            self._consumer.seek(place, offset)
            self._consumer.resume(place)

    def poll(self, seconds: float = 0) -> Polled:
        return poll(self._consumer, self._settings, seconds)

    def position(self, partition: int) -> int:
        return _position(self._consumer, TopicPartition(self.topic, partition))

    def lags(self) -> dict[int, int]:
        """Of the partitions being followed."""
        return lags(self._consumer, self.topic, (place.partition for place in self._consumer.assignment()))

    def hold(self, partition: int, is_held: bool) -> None:
        (self._consumer.pause if is_held else self._consumer.resume)(TopicPartition(self.topic, partition))

    def read(self, partition: int, start: int, end: int) -> Iterator[list[Record]]:
        """The records from `start` up to `end`. This replaces whatever was being followed."""
        if start >= end:
            return
        self.follow({partition: start})
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while start < end:
            # Transaction markers move the position but are no records, so polls must be short.
            records = self.poll(0.02).get(partition, [])
            if (position := self.position(partition)) > start:
                self._on_progress()
                if records := [record for record in records if record.offset < end]:
                    yield records
                start, deadline = position, time.monotonic() + TIMEOUT_SECONDS
            elif time.monotonic() > deadline:
                raise KafkaTimeoutError(f"{self.topic}[{partition}] gave nothing for {TIMEOUT_SECONDS} s")
        self.hold(partition, True)

    def read_all(self) -> Iterator[list[Record]]:
        for partition, (start, end) in enumerate(zip(self.starts(), self.ends(), strict=True)):
            yield from self.read(partition, start, end)

    def _places(self, partitions: Iterable[int]) -> list[TopicPartition]:
        return [TopicPartition(self.topic, partition) for partition in partitions]

    def _offsets(self, ask: Callable[..., Mapping[TopicPartition, int]]) -> list[int]:
        places = self._places(range(self.partitions))
        offsets = ask(places, TIMEOUT_MS)
        return [offsets[place] for place in places]
