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
from .fetching import is_waiting_for_brokers
from .records import NO_RECORDS, Fetch, Records

_log = logging.getLogger(__name__)
_LAG_TIMEOUT_MS = 1_000
Polled = dict[int, Fetch]  # by partition
# Options for a reader that only follows a topic. A fetch returns as soon as there is a record, so a long
# wait costs nothing. One partition may carry the messages of every scorer, so a fetch may be large.
QUIET: dict[str, Any] = {"fetch_max_wait_ms": 500, "max_partition_fetch_bytes": 8 << 20}


def report_gap(settings: WorkerSettings, what: str) -> None:
    """Something that the worker needs is gone. Stop, unless the user has accepted the loss."""
    if settings.on_gap == "stop":
        raise Gap(what)
    _log.error("%s. Carrying on without it, as on_gap says.", what)


def poll(consumer: KafkaConsumer, settings: WorkerSettings, seconds: float, *, may_rest: bool) -> Polled:
    """Poll one topic. The result has each partition whose position moved, if only over commit markers.

    If it `may_rest`, the client's own poll is not called while the topic is quiet.
    """
    deadline = time.monotonic() + seconds
    if may_rest and consumer.long_fetches.stays_quiet_for(seconds):
        return {}
    before = _positions(consumer)
    try:
        fetched = consumer.poll(1000 * max(0, deadline - time.monotonic()))
    except OffsetOutOfRangeError as error:
        fetched = {}
        for partition, offset in error.args[0].items():
            where = f"{partition.topic}[{partition.partition}]"
            report_gap(settings, f"Offset {offset} of {where} is gone: retention deleted it unread")
            consumer.seek(partition, consumer.beginning_offsets([partition], TIMEOUT_MS)[partition])
    polled = {}
    for partition, end in _positions(consumer).items():
        if partition in fetched or end > before.get(partition, end):
            records = Records.concat(fetched.get(partition) or [NO_RECORDS])
            polled[partition.partition] = Fetch(records, end)
    return polled


def lags(consumer: KafkaConsumer, topic: str, partitions: Iterable[int]) -> dict[int, int] | None:
    """Each partition's lag, or None if no answer comes soon: a gauge must not hold up the work.

    With no partitions it still asks, which shows whether the broker is there.
    """
    wanted = [TopicPartition(topic, partition) for partition in partitions]
    try:
        ends = consumer.end_offsets(wanted or [TopicPartition(topic, 0)], _LAG_TIMEOUT_MS)
    except KafkaTimeoutError:
        return None
    positions = _positions(consumer)
    return {each.partition: ends[each] - positions[each] for each in wanted if each in positions}


def _positions(consumer: KafkaConsumer) -> dict[TopicPartition, int]:
    """The next offset of each assigned partition. The client's own `position` may wait for a broker."""
    states = list(consumer._subscription.assignment.items())
    return {partition: state.position.offset for partition, state in states if state.position}


class Reader:
    """Reads one topic: either a stretch of a partition with `read`, or onwards with `follow` and `poll`."""

    def __init__(
        self, cluster: Cluster, topic: str, on_progress: Callable[[], None] = lambda: None, **options: Any
    ) -> None:
        self.topic = topic
        self.partitions = cluster.partitions(topic)
        self._consumer = cluster.consumer(**options)
        self._settings = cluster.settings
        self._on_progress = on_progress

    def starts(self) -> list[int]:
        """The first offset that each partition still holds."""
        return self._offsets(self._consumer.beginning_offsets)

    def ends(self) -> list[int]:
        """Where each partition's committed records end. An open transaction holds this back."""
        return self._offsets(self._consumer.end_offsets)

    def offset_at(self, partition: int, timestamp: int) -> int | None:
        """The offset of the first record that is no older than this many milliseconds, if there is one."""
        wanted = TopicPartition(self.topic, partition)
        found = self._consumer.offsets_for_times({wanted: timestamp}, TIMEOUT_MS)[wanted]
        return found.offset if found else None

    def follow(self, offsets: Mapping[int, int]) -> None:
        """From now on, poll these partitions from these offsets, and no others."""
        self._consumer.assign([TopicPartition(self.topic, partition) for partition in offsets])
        for partition, offset in offsets.items():
            self._consumer.seek(TopicPartition(self.topic, partition), offset)
            self.set_paused(partition, False)

    def poll(self, seconds: float = 0) -> Polled:
        self._consumer.long_fetches.polled_at = time.monotonic()
        if not seconds and is_waiting_for_brokers(self._consumer):
            return {}  # the client's own poll would make two trips to its network thread
        return poll(self._consumer, self._settings, seconds, may_rest=True)

    @property
    def is_quiet(self) -> bool:
        """Whether the last fetch brought nothing, and nothing has come since."""
        return bool(self._consumer.long_fetches.is_quiet)

    def position(self, partition: int) -> int:
        return _positions(self._consumer)[TopicPartition(self.topic, partition)]

    def lags(self) -> dict[int, int] | None:
        """The lag of each partition that is being followed, or None if the broker does not answer."""
        followed = [partition.partition for partition in self._consumer.assignment()]
        return lags(self._consumer, self.topic, followed)

    def last_seen_lags(self) -> dict[int, int]:
        """The lags as of the last fetch. Asking the broker would have to wait for the next one."""
        seen = {}
        for followed in self._consumer.assignment():
            end = self._consumer.highwater(followed) or 0
            seen[followed.partition] = end - self.position(followed.partition)
        return seen

    def set_paused(self, partition: int, is_paused: bool) -> None:
        if is_paused:
            self._consumer.pause(TopicPartition(self.topic, partition))
        else:
            self._consumer.resume(TopicPartition(self.topic, partition))

    def read(self, partition: int, start: int, end: int) -> Iterator[Records]:
        """The records from `start` up to `end`. This replaces whatever was being followed."""
        if start >= end:
            return
        self.follow({partition: start})
        for fetch in self.poll_until(partition, end):
            records = fetch.records[: fetch.records.offset.searchsorted(end)]
            if len(records):
                yield records
        self.set_paused(partition, True)

    def poll_until(self, partition: int, end: int) -> Iterator[Fetch]:
        """Poll a followed partition until its position reaches `end`. It fails if nothing comes for long."""
        last_progress = time.monotonic()
        while self.position(partition) < end:
            # Transaction markers move the position but do not end a poll, so polls must be short.
            fetch = self.poll(0.02).get(partition)
            if fetch:
                yield fetch
                self._on_progress()
                last_progress = time.monotonic()
            elif time.monotonic() > last_progress + TIMEOUT_SECONDS:
                raise KafkaTimeoutError(f"{self.topic} gave nothing for {TIMEOUT_SECONDS} s")

    def read_all(self) -> Iterator[Records]:
        """All that the topic holds now, one partition after another."""
        for partition, (start, end) in enumerate(zip(self.starts(), self.ends(), strict=True)):
            yield from self.read(partition, start, end)

    def _offsets(self, ask: Callable[..., Mapping[TopicPartition, int]]) -> list[int]:
        partitions = [TopicPartition(self.topic, number) for number in range(self.partitions)]
        offsets = ask(partitions, TIMEOUT_MS)
        return [offsets[partition] for partition in partitions]
