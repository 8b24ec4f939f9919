"""Keeps a scorer's entity risk up to date from the evidence topic."""

import logging
from collections.abc import Callable

from streamcs.errors import FormatError
from streamcs.features.entity_risk import EntityRisk, no_evidence
from streamcs.records.evidence import Evidence

from ...feature_sets import FeatureSets
from ...kafka.cluster import Cluster
from ...kafka.reader import QUIET, Reader
from ...kafka.records import Records
from ...messages.stored_batches import EVIDENCE
from ..loop.loop import ROWS_PER_MESSAGE

_log = logging.getLogger(__name__)
_ROWS_AT_ONCE = 16_384  # a table makes room for all the keys of a batch


class EvidenceFollower:
    """Feeds the evidence topic to a scorer's entity risk.

    `risk` has learned the topic up to `offset`. `backlog` is the work since the last snapshot.
    """

    def __init__(self, cluster: Cluster, features: FeatureSets, beat: Callable[[], None]) -> None:
        self._features = features
        self.reader = Reader(cluster, cluster.topics.evidence, beat, **QUIET)
        self.risk = EntityRisk(features.schema, cluster.settings.time_to_mature)
        self.offset = 0
        self.backlog = 0

    def catch_up(self, start: int) -> None:
        """Learn the topic from `start` to its end."""
        self.offset = max(start, self.reader.ends()[0])
        for records in self.reader.read(0, start, self.offset):
            self._learn(records)
        if self.offset > start:  # even commit markers call for a new snapshot, before retention takes them
            self.backlog += 1
        self.reader.follow({0: self.offset})

    def poll(self) -> None:
        for fetch in self.reader.poll().values():
            self._learn(fetch.records)
            self.offset = fetch.end

    def _learn(self, records: Records) -> None:
        batches = [no_evidence(self._features.schema)]
        for record in records:
            try:
                _, evidence = EVIDENCE.unpack(record.value, self._features.schema, self._features.find)
                batches.append(evidence)
            except FormatError as error:
                _log.error("Skipped %s: %s.", record.location, error)
        for piece in Evidence.concat(batches).pieces(_ROWS_AT_ONCE):
            self.risk.learn(piece)
        self.backlog += sum(map(len, batches)) + ROWS_PER_MESSAGE * len(batches)
