"""What every scorer knows alike: entity risk, and the activity of shared entities."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from .activity import ActivityExchange
from .evidence import EvidenceFollower


class SharedSnapshot(NamedTuple):
    """The history's arrays, and the offsets from which to catch up after loading them."""

    arrays: dict[str, Any]
    evidence_offset: int
    activity_offset: int | None


class SharedHistory:
    """There is an `exchange` only if some entity is shared between partitions."""

    def __init__(self, cluster: Cluster, features: FeatureSets, beat: Callable[[], None]) -> None:
        self.evidence = EvidenceFollower(cluster, features, beat)
        self.exchange = ActivityExchange(cluster, features, beat) if features.schema.shared_entities else None
        self.snapshot_at = time.time()

    def __len__(self) -> int:
        """The rows in a snapshot."""
        return len(self.evidence.risk) + (len(self.exchange.activity) if self.exchange else 0)

    @property
    def backlog(self) -> int:
        return self.evidence.backlog + (self.exchange.backlog if self.exchange else 0)

    def load(self, arrays: dict[str, Any]) -> None:
        self.evidence.risk.load(arrays)
        if self.exchange:
            self.exchange.activity.load(arrays)

    def catch_up(self, evidence_offset: int, activity_offset: int | None) -> None:
        self.evidence.catch_up(evidence_offset)
        if self.exchange:
            self.exchange.catch_up(activity_offset)

    def poll(self) -> None:
        self.evidence.poll()
        if self.exchange:
            self.exchange.poll()

    def snapshot(self) -> SharedSnapshot:
        self.snapshot_at = time.time()
        self.evidence.backlog = 0
        arrays = self.evidence.risk.arrays()
        if not self.exchange:
            return SharedSnapshot(arrays, self.evidence.offset, activity_offset=None)
        self.exchange.backlog = 0
        arrays |= self.exchange.activity.arrays()
        return SharedSnapshot(arrays, self.evidence.offset, self.exchange.offset)
