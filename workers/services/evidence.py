"""Keeps a scorer's entity risk up to date from the evidence topic."""

import logging
from datetime import timedelta

from streamcs.errors import FormatError
from streamcs.features.entity_risk import EntityRisk, no_evidence
from streamcs.records.evidence import Evidence

from ..feature_sets import FeatureSets
from ..kafka.reader import Reader
from ..kafka.records import Records
from ..messages.stored_batches import EVIDENCE
from .loop import ROWS_PER_MESSAGE

_log = logging.getLogger(__name__)


class EvidenceFollower:
    def __init__(self, reader: Reader, features: FeatureSets, maturity: timedelta) -> None:
        self.reader, self.risk, self._features = reader, EntityRisk(features.schema, maturity), features
        self.offset = self.backlog = 0

    def catch_up(self, start: int) -> None:
        self.offset = max(start, self.reader.ends()[0])
        for records in self.reader.read(0, start, self.offset):
            self._learn(records)
        self.backlog += self.offset > start
        self.reader.follow({0: self.offset})

    def poll(self) -> None:
        if fetch := self.reader.poll().get(0):
            self._learn(fetch.records)
            self.offset = fetch.end

    def _learn(self, records: Records) -> None:
        batches = [no_evidence(self._features.schema)]
        for record in records:
            try:
                batches.append(EVIDENCE.unpack(record.value, self._features.schema, self._features.find)[1])
            except FormatError as error:
                _log.error("Skipped %s: %s.", record.place, error)
        self.risk.learn(Evidence.concat(batches))
        self.backlog += sum(map(len, batches)) + ROWS_PER_MESSAGE * len(batches)
