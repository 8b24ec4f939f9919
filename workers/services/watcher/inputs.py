"""What the watcher reads beside the decision log: the labellers' findings, and a payment's own words."""

import logging
from collections import deque
from collections.abc import Iterator

from streamcs.errors import FormatError
from streamcs.scoring.raw_fields import Words

from ...feature_sets import FeatureSets
from ...kafka.cluster import Cluster
from ...kafka.reader import QUIET, Reader
from ...kafka.records import Record
from ...messages.findings import Heard, unpack_findings
from ...messages.intake import TopicIntake
from ...monitoring.health import Health

_log = logging.getLogger(__name__)


class FindingsFeed:
    """Holds each message back until the payments of its time have been watched."""

    def __init__(self, cluster: Cluster, features: FeatureSets, health: Health) -> None:
        self._features = features
        self._reader = Reader(cluster, cluster.topics.findings, health.beat, **QUIET)
        self._waiting = deque[Record]()
        self._read_until = 0

    @property
    def offset(self) -> int:
        """Every message before it has been given out."""
        return self._waiting[0].offset if self._waiting else self._read_until

    def follow(self, offset: int) -> None:
        self._waiting.clear()
        self._read_until = max(offset, self._reader.starts()[0])
        self._reader.follow({0: self._read_until})

    def sent_by(self, moment: int) -> Iterator[Heard]:
        if not self._waiting:
            for fetch in self._reader.poll().values():
                self._waiting.extend(fetch.records)
                self._read_until = fetch.end
        while self._waiting and self._waiting[0].timestamp <= moment // 1000:
            record = self._waiting.popleft()
            try:
                yield unpack_findings(record.value, self._features)
            except FormatError as error:
                _log.error("Skipped %s: %s.", record.location, error)


class WordFinder:
    """The log has only the hashes of a payment's texts, so their words are read from its own record."""

    def __init__(self, cluster: Cluster, features: FeatureSets, health: Health) -> None:
        self._words = Words(features.schema, cluster.settings)
        self._intake = TopicIntake(features.schema, cluster.settings, health.pause, self._words.raw_fields)
        self._reader = Reader(cluster, cluster.topics.transactions, health.beat)

    def words_of(self, partition: int, offset: int, id_hash: int) -> dict[str, str | None]:
        """There are none if the record is gone."""
        if not self._reader.starts()[partition] <= offset < self._reader.ends()[partition]:
            return {}
        words = {}
        for records in self._reader.read(partition, offset, offset + 1):
            transactions, _ = self._intake.transactions(records)
            if transactions.id_hash.tolist() == [id_hash]:
                words = self._words.of(transactions.source, 0)
        return words
