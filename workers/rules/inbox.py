"""Turns the messages of the lists topic into changes. The scorer that owns partition 0 does this, for all."""

from collections.abc import Callable, Collection
from functools import partial

from streamcs.rules.changes import Head, RuleChange

from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.outbox import Outbox
from ..kafka.reader import QUIET, Reader
from ..messages.list_changes import read_changes
from ..monitoring.metrics import Metrics
from ..timing import wall_time
from .parts import messages_of


class Inbox:
    """Other programs send values in the clear. This hashes them, and writes them to the rules topic."""

    def __init__(
        self, cluster: Cluster, features: FeatureSets, metrics: Metrics, beat: Callable[[], None]
    ) -> None:
        self._reader = Reader(cluster, cluster.topics.lists, beat, **QUIET)
        self._topics = cluster.topics
        self._features = features
        self._metrics = metrics

    def follow(self, offset: int | None) -> None:
        """Carry on from a committed offset, or start at the beginning."""
        if offset is None:
            offset = self._reader.starts()[0]
        self._reader.follow({0: offset})

    def forward(self, outbox: Outbox, existing_lists: Collection[str] = ()) -> int | None:
        """Returns the offset to commit, if it has moved."""
        fetch = self._reader.poll().get(0)
        if not fetch:
            return None
        changes, dead_letters = read_changes(fetch.records, self._features.schema.hasher, existing_lists)
        for name, entries in changes.items():
            head = Head(at=wall_time(), hash_check=self._features.layout.hash_check, list=name)
            for message in messages_of(RuleChange(head, entries), self._topics.rules):
                outbox.send(*message)
        for letter in dead_letters.messages():
            outbox.send(self._topics.dead_letters, letter)
        outbox.on_commit(partial(dead_letters.report, self._metrics))
        return fetch.end
