"""Shares a scorer's entity events through the activity topic, and counts everyone's in that topic's order."""

from collections.abc import Callable

from streamcs.features.shared_activity import EntityEvents, SharedActivity

from ...feature_sets import FeatureSets
from ...kafka.cluster import Cluster
from ...messages.stored_batches import ENTITY_EVENTS, Stamp
from ..loop.loop import ROWS_PER_MESSAGE
from .shared_topic import Sent, SharedTopic


class ActivityExchange:
    """`activity` has counted what `topic` has applied. `backlog` is the work since the last snapshot."""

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
