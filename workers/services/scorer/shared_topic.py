"""A topic of one partition, through which scorers agree with no leader.

Each scorer writes its own messages there, and applies everyone's in the topic's order. A scorer needs the
result before it can decide, so the messages are written outside its Kafka transaction.
"""

import logging
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from streamcs.errors import FormatError
from streamcs.features.shared_activity import EntityEvents, SharedActivity

from ...feature_sets import FeatureSets
from ...kafka.cluster import TIMEOUT_SECONDS, Cluster
from ...kafka.reader import QUIET, Reader
from ...kafka.records import Fetch
from ...messages.stored_batches import ENTITY_EVENTS, Stamp
from ..loop.loop import ROWS_PER_MESSAGE

_log = logging.getLogger(__name__)
Apply = Callable[[int, bytes | None], None]  # it is given a message's offset and its value


class Sent(NamedTuple):
    """A message that is on its way."""

    value: bytes
    future: Any


class SharedTopic:
    """Writes to such a topic, and applies its messages in order.

    Every message before `offset` has been given to `apply`, once.
    """

    def __init__(self, cluster: Cluster, topic: str, apply: Apply, beat: Callable[[], None]) -> None:
        self.offset = 0
        self._apply = apply
        self._reader = Reader(cluster, topic, beat, **QUIET)
        self._producer = cluster.lasting_producer(compression_type="lz4", linger_ms=0)

    def catch_up(self, start: int | None) -> None:
        """Apply the topic to its end, from `start` or else from its beginning."""
        self.offset = self._reader.starts()[0] if start is None else start
        end = self._reader.ends()[0]
        self._reader.follow({0: self.offset})
        self._read_until(end)

    def poll(self) -> None:
        for fetch in self._reader.poll().values():
            self._apply_fetched(fetch)

    def send(self, values: Iterable[bytes]) -> list[Sent]:
        """Start to write these messages, without waiting for the broker."""
        return [Sent(value, self._producer.send(self._reader.topic, value, partition=0)) for value in values]

    def apply_through(self, sent: list[Sent]) -> int:
        """Wait for these messages, and apply the topic as far as the last of them. Returns its offset."""
        for value, future in sent:
            offset: int = future.get(TIMEOUT_SECONDS).offset
            if offset == self.offset:  # no one wrote in between, so there is nothing to read
                self._apply(offset, value)
                self.offset += 1
        self._read_until(offset + 1)
        return offset

    def _read_until(self, end: int) -> None:
        if self.offset < end:
            for fetch in self._reader.poll_until(0, end):
                self._apply_fetched(fetch)

    def _apply_fetched(self, fetch: Fetch) -> None:
        """This scorer's own messages may have been applied already."""
        first_new = fetch.records.offset.searchsorted(self.offset)
        for record in fetch.records[first_new:]:
            try:
                self._apply(record.offset, record.value)
            except FormatError as error:
                _log.error("Skipped %s: %s.", record.location, error)
        self.offset = max(self.offset, fetch.end)


class ActivityExchange:
    """Shares a scorer's entity events, and counts everyone's. `backlog` is the work since a snapshot."""

    def __init__(self, cluster: Cluster, features: FeatureSets, beat: Callable[[], None]) -> None:
        self._features = features
        self.topic = SharedTopic(cluster, cluster.topics.activity, self._count, beat)
        self.activity = SharedActivity(features.schema)
        self.backlog = 0

    def share(self, events: EntityEvents) -> list[Sent]:
        """Start to write these events. Once `topic` has applied them, `activity` has their features."""
        return self.topic.send(ENTITY_EVENTS.pack(events.in_time_order(), Stamp(self._features.fingerprint)))

    def _count(self, offset: int, message: bytes | None) -> None:
        _, events = ENTITY_EVENTS.unpack(message, self._features.schema, self._features.find)
        self.activity.learn(events)
        self.backlog += len(events) + 5 * ROWS_PER_MESSAGE
