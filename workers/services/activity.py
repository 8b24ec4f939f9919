"""Sends a scorer's sightings to the activity topic, and counts everyone's in that topic's order.

They are written before the transactions are scored, and so outside the scorer's transaction.
"""

import logging
import time
from collections.abc import Callable

from streamcs.errors import FormatError
from streamcs.features.shared_activity import EntityEvents, SharedActivity

from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.reader import QUIET, Reader
from ..kafka.records import Records
from ..messages.stored_batches import ENTITY_EVENTS, Stamp
from .loop import ROWS_PER_MESSAGE

_log = logging.getLogger(__name__)


class ActivityExchange:
    def __init__(self, cluster: Cluster, features: FeatureSets, beat: Callable[[], None]) -> None:
        self._cluster, self._features = cluster, features
        self._reader = Reader(cluster, cluster.topics.activity, beat, **QUIET)
        self.activity, self.offset, self.backlog = SharedActivity(features.schema), 0, 0

    def catch_up(self, start: int | None) -> None:
        self.offset = self._reader.starts()[0] if start is None else start
        end = self._reader.ends()[0]
        self._reader.follow({0: self.offset})
        self._read_until(end)

    def poll(self, seconds: float = 0) -> None:
        if fetch := self._reader.poll(seconds).get(0):
            self._learn(fetch.records[fetch.records.offset.searchsorted(self.offset) :])
            self.offset = max(self.offset, fetch.end)

    def share(self, events: EntityEvents) -> None:
        """On return, `activity` has their answers."""
        pieces, stamp = list(ENTITY_EVENTS.pieces(events.in_time_order())), Stamp(self._features.fingerprint)
        messages = (message for piece in pieces for message in ENTITY_EVENTS.pack(piece, stamp))
        offsets = self._cluster.send((self._reader.topic, message, None, None, 0) for message in messages)
        for piece, offset in zip(pieces, offsets, strict=True):
            if offset == self.offset:  # no one wrote in between, so there is nothing to wait for
                self._count(piece)
                self.offset += 1
        self._read_until(offsets[-1] + 1)

    def _read_until(self, end: int) -> None:
        since = time.monotonic()
        while (before := self.offset) < end:
            self.poll(0.02)
            since = self._reader.insist(since, self.offset > before)

    def _learn(self, records: Records) -> None:
        for record in records:
            try:
                self._count(ENTITY_EVENTS.unpack(record.value, self._features.schema, self._features.find)[1])
            except FormatError as error:
                _log.error("Skipped %s: %s.", record.place, error)

    def _count(self, events: EntityEvents) -> None:
        self.activity.learn(events)
        self.backlog += len(events) + 5 * ROWS_PER_MESSAGE
