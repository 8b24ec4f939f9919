"""Shares a scorer's entity events through the activity topic, and counts everyone's in that topic's order.

They are written before the transactions are scored, and so outside the scorer's Kafka transaction.
"""

import logging
from collections.abc import Callable

from streamcs.errors import FormatError
from streamcs.features.shared_activity import EntityEvents, SharedActivity

from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster, Message
from ..kafka.reader import QUIET, Reader
from ..kafka.records import Fetch
from ..messages.stored_batches import ENTITY_EVENTS, Stamp
from .loop import ROWS_PER_MESSAGE

_log = logging.getLogger(__name__)


class ActivityExchange:
    """`activity` has counted the topic up to `offset`. `backlog` is the work since the last snapshot."""

    def __init__(self, cluster: Cluster, features: FeatureSets, beat: Callable[[], None]) -> None:
        self._cluster = cluster
        self._features = features
        self._reader = Reader(cluster, cluster.topics.activity, beat, **QUIET)
        self.activity = SharedActivity(features.schema)
        self.offset = 0
        self.backlog = 0

    def catch_up(self, start: int | None) -> None:
        """Count the topic to its end, from `start` or else from its beginning."""
        self.offset = self._reader.starts()[0] if start is None else start
        end = self._reader.ends()[0]
        self._reader.follow({0: self.offset})
        self._read_until(end)

    def poll(self) -> None:
        for fetch in self._reader.poll().values():
            self._count_fetched(fetch)

    def share(self, events: EntityEvents) -> None:
        """Write these events, and count the topic up to them. `activity` then has their features."""
        stamp = Stamp(self._features.fingerprint)
        pieces = list(ENTITY_EVENTS.pieces(events.in_time_order()))
        offsets = self._cluster.send(
            Message(self._reader.topic, ENTITY_EVENTS.pack_piece(piece, stamp), partition=0)
            for piece in pieces
        )
        for piece, offset in zip(pieces, offsets, strict=True):
            if offset == self.offset:  # no one wrote in between, so there is nothing to wait for
                self._count(piece)
                self.offset += 1
        self._read_until(offsets[-1] + 1)

    def _read_until(self, end: int) -> None:
        if self.offset < end:
            for fetch in self._reader.poll_until(0, end):
                self._count_fetched(fetch)

    def _count_fetched(self, fetch: Fetch) -> None:
        """This scorer's own events may have been counted already."""
        first_new = fetch.records.offset.searchsorted(self.offset)
        for record in fetch.records[first_new:]:
            try:
                _, events = ENTITY_EVENTS.unpack(record.value, self._features.schema, self._features.find)
                self._count(events)
            except FormatError as error:
                _log.error("Skipped %s: %s.", record.location, error)
        self.offset = max(self.offset, fetch.end)

    def _count(self, events: EntityEvents) -> None:
        self.activity.learn(events)
        self.backlog += len(events) + 5 * ROWS_PER_MESSAGE
