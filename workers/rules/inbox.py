"""Turns the messages of the lists topic into changes. The scorer that owns partition 0 does this, for all."""

from collections.abc import Callable
from functools import partial

from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.outbox import Outbox
from ..kafka.reader import QUIET, Reader
from ..messages.list_changes import read_changes
from ..monitoring.metrics import Metrics
from ..timing import wall_time
from .changes import Change, Head


class Inbox:
    def __init__(
        self, cluster: Cluster, features: FeatureSets, metrics: Metrics, beat: Callable[[], None]
    ) -> None:
        self._reader = Reader(cluster, cluster.topics.lists, beat, **QUIET)
        self._topics, self._features, self._metrics = cluster.topics, features, metrics

    def follow(self, offset: int | None) -> None:
        self._reader.follow({0: self._reader.starts()[0] if offset is None else offset})

    def forward(self, outbox: Outbox) -> int | None:
        """Returns the offset to commit, if it has moved."""
        if not (fetch := self._reader.poll().get(0)):
            return None
        changes, dead_letters = read_changes(fetch.records, self._features.schema.hasher)
        for name, entries in changes.items():
            head = Head(at=wall_time(), hash_check=self._features.layout.hash_check, list=name)
            for message in Change(head, entries).messages(self._topics.rules):
                outbox.send(*message)
        for letter in dead_letters.messages():
            outbox.send(self._topics.dead_letters, letter)
        outbox.on_commit(partial(dead_letters.report, self._metrics))
        return fetch.end
