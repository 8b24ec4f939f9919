"""Reads partitions by offset, outside any group. Every wait has a bound, and no gap is silent."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaTimeoutError, OffsetOutOfRangeError

from ..errors import Gap
from ..settings import WorkerSettings
from .cluster import TIMEOUT_MS, TIMEOUT_SECONDS, Cluster
from .records import NO_RECORDS, Fetch, Records

_log = logging.getLogger(__name__)
Polled = dict[int, Fetch]
_LAG_TIMEOUT_MS = 1_000
# For a reader that only follows. A fetch returns as soon as there is a record, so a long wait costs nothing.
# One partition carries a whole fleet's messages, and is fetched once for each batch.
QUIET: dict[str, Any] = {"fetch_max_wait_ms": 500, "max_partition_fetch_bytes": 8 << 20}


def report_gap(settings: WorkerSettings, what: str) -> None:
    if settings.on_gap == "stop":
        raise Gap(what)
    _log.error("%s. Carrying on without it, as on_gap says.", what)


def poll(consumer: KafkaConsumer, settings: WorkerSettings, seconds: float) -> Polled:
    """Each partition of one topic whose position has moved, if only over commit markers."""
    before, fetched = _positions(consumer), {}
    try:
        fetched = consumer.poll(seconds * 1000)
    except OffsetOutOfRangeError as error:
        for place, offset in error.args[0].items():
            what = f"Offset {offset} of {place.topic}[{place.partition}] is gone: retention deleted it unread"
            report_gap(settings, what)
            consumer.seek(place, consumer.beginning_offsets([place], TIMEOUT_MS)[place])
    return {
        place.partition: Fetch(Records.concat(fetched.get(place) or [NO_RECORDS]), end)
        for place, end in _positions(consumer).items()
        if place in fetched or end > before.get(place, end)
    }


def _positions(consumer: KafkaConsumer) -> dict[TopicPartition, int]:
    """The client's own `position` may wait for a broker."""
    states = list(consumer._subscription.assignment.items())
    return {place: state.position.offset for place, state in states if state.position}


def lags(consumer: KafkaConsumer, topic: str, partitions: Iterable[int]) -> dict[int, int] | None:
    """None if no answer comes soon: a gauge must not hold up the work. With no partitions it still asks."""
    places = [TopicPartition(topic, partition) for partition in partitions]
    try:
        ends = consumer.end_offsets(places or [TopicPartition(topic, 0)], _LAG_TIMEOUT_MS)
    except KafkaTimeoutError:
        return None
    positions = _positions(consumer)
    return {place.partition: ends[place] - positions[place] for place in places if place in positions}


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
        return _positions(self._consumer)[TopicPartition(self.topic, partition)]

    def lags(self) -> dict[int, int] | None:
        """Of the partitions being followed."""
        return lags(self._consumer, self.topic, (place.partition for place in self._consumer.assignment()))

    def last_seen_lags(self) -> dict[int, int]:
        """As of the last fetch. Asking the broker would wait for the next."""
        ends = {place: self._consumer.highwater(place) or 0 for place in self._consumer.assignment()}
        return {place.partition: end - self.position(place.partition) for place, end in ends.items()}

    def hold(self, partition: int, is_held: bool) -> None:
        (self._consumer.pause if is_held else self._consumer.resume)(TopicPartition(self.topic, partition))

    def read(self, partition: int, start: int, end: int) -> Iterator[Records]:
        """The records from `start` up to `end`. This replaces whatever was being followed."""
        if start >= end:
            return
        self.follow({partition: start})
        since = time.monotonic()
        while start < end:
            # Transaction markers move the position but are no records, so polls must be short.
            if fetch := self.poll(0.02).get(partition):
                if len(records := fetch.records[: fetch.records.offset.searchsorted(end)]):
                    yield records
                start = fetch.end
            since = self.insist(since, bool(fetch))
        self.hold(partition, True)

    def insist(self, since: float, has_moved: bool) -> float:
        """While records are due: fails if none has come for too long, and returns when the last did."""
        if has_moved:
            self._on_progress()
            return time.monotonic()
        if time.monotonic() > since + TIMEOUT_SECONDS:
            raise KafkaTimeoutError(f"{self.topic} gave nothing for {TIMEOUT_SECONDS} s")
        return since

    def read_all(self) -> Iterator[Records]:
        for partition, (start, end) in enumerate(zip(self.starts(), self.ends(), strict=True)):
            yield from self.read(partition, start, end)

    def _places(self, partitions: Iterable[int]) -> list[TopicPartition]:
        return [TopicPartition(self.topic, partition) for partition in partitions]

    def _offsets(self, ask: Callable[..., Mapping[TopicPartition, int]]) -> list[int]:
        places = self._places(range(self.partitions))
        offsets = ask(places, TIMEOUT_MS)
        return [offsets[place] for place in places]
