"""What every scorer knows alike: entity risk, and the activity of shared entities."""

import time
from collections.abc import Callable
from typing import Any

from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.reader import QUIET, Reader
from .activity import ActivityExchange
from .evidence import EvidenceFollower


class SharedHistory:
    def __init__(self, cluster: Cluster, features: FeatureSets, beat: Callable[[], None]) -> None:
        reader = Reader(cluster, cluster.topics.evidence, beat, **QUIET)
        self.evidence = EvidenceFollower(reader, features, cluster.settings.time_to_mature)
        self.exchange = ActivityExchange(cluster, features, beat) if features.schema.shared_entities else None
        self.saved_at = time.time()

    def __len__(self) -> int:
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

    def snapshot(self) -> tuple[dict[str, Any], int, int | None]:
        """The arrays, and the offsets to catch up from."""
        arrays, self.evidence.backlog, self.saved_at = self.evidence.risk.arrays(), 0, time.time()
        if not self.exchange:
            return arrays, self.evidence.offset, None
        self.exchange.backlog = 0
        return arrays | self.exchange.activity.arrays(), self.evidence.offset, self.exchange.offset
