"""What every scorer knows alike: entity risk, the activity of shared entities, and the budget."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from streamcs.columns.container import nest, part

from ...feature_sets import FeatureSets
from ...kafka.cluster import Cluster
from ..loop.loop import LONG_REPLAY
from .budget import BudgetExchange
from .evidence import EvidenceFollower
from .shared_topic import ActivityExchange


class SharedSnapshot(NamedTuple):
    """The history's arrays, and the offsets from which to catch up after loading them."""

    arrays: dict[str, Any]
    evidence_offset: int
    activity_offset: int | None
    budget_offset: int | None


class SharedHistory:
    """Restores, follows and snapshots what all scorers share.

    There is an `exchange` only if some entity is shared, and there are `slots` only with a budget.
    """

    def __init__(self, cluster: Cluster, features: FeatureSets, beat: Callable[[], None]) -> None:
        self.evidence = EvidenceFollower(cluster, features, beat)
        self.exchange = ActivityExchange(cluster, features, beat) if features.schema.shared_entities else None
        budget = cluster.settings.budget
        self.slots = BudgetExchange(cluster, budget, beat) if budget else None
        self.snapshot_at = time.time()

    @property
    def longest_replay(self) -> int:
        """In rows. It is replayed only when a scorer starts, before that takes any partition."""
        rows = len(self.evidence.risk) + (len(self.exchange.activity) if self.exchange else 0)
        return max(LONG_REPLAY, rows)

    @property
    def backlog(self) -> int:
        return sum(its.backlog for its in (self.evidence, self.exchange, self.slots) if its)

    def load(self, arrays: dict[str, Any]) -> None:
        self.evidence.risk.load(arrays)
        if self.exchange:
            self.exchange.activity.load(arrays)
        if self.slots and (stored := part("budget", arrays)):
            self.slots.budget.load(stored)

    def catch_up(self, evidence_offset: int, activity_offset: int | None, budget_offset: int | None) -> None:
        self.evidence.catch_up(evidence_offset)
        if self.exchange:
            self.exchange.topic.catch_up(activity_offset)
        if self.slots:
            self.slots.topic.catch_up(budget_offset)

    def poll(self) -> None:
        self.evidence.poll()
        if self.exchange:
            self.exchange.topic.poll()
        if self.slots:
            self.slots.poll()

    def snapshot(self) -> SharedSnapshot:
        self.snapshot_at = time.time()
        self.evidence.backlog = 0
        arrays = self.evidence.risk.arrays()
        activity_offset = None
        budget_offset = None
        if self.exchange:
            self.exchange.backlog = 0
            arrays |= self.exchange.activity.arrays()
            activity_offset = self.exchange.topic.offset
        if self.slots:
            self.slots.backlog = 0
            arrays |= nest("budget", self.slots.budget.arrays())
            budget_offset = self.slots.topic.offset
        return SharedSnapshot(arrays, self.evidence.offset, activity_offset, budget_offset)
