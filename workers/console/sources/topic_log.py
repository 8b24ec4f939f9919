"""Reads a deployment's decision log and labels: onwards for the index, and by offset for a page."""

import time
from collections.abc import Iterator, Sequence
from functools import lru_cache

import msgspec
import numpy as np

from streamcs.columns.units import micros
from streamcs.ensemble.ensemble import COLD_START, Ensemble
from streamcs.records.actions import Action
from streamcs.records.labels import Label, Labels

from ...errors import Unreachable
from ...feature_sets import FeatureSets
from ...kafka.cluster import Cluster
from ...kafka.lookup import Lookup
from ...kafka.provisioning import log_retention
from ...kafka.reader import Reader
from ...kafka.records import Record
from ...messages.intake import TopicIntake
from ...messages.stored_batches import DECISIONS
from ...models.store import Store, stored_ensemble
from ...operations.latest_records import give_up
from ...timing import Every, wall_time
from ..news import LoggedBatch, News

_ROWS_AT_ONCE = 20_000  # which a verdict may have to wait for
_SECONDS_TO_GATHER = 0.5
_SECONDS_OF_SILENCE = 5
_OUTSIDE_LABELS = (Label.LEGITIMATE, Label.FRAUD, Label.UNKNOWN)


class _Position(msgspec.Struct):
    log_id: str  # a log that was deleted and made again has another
    decisions: list[int]  # the next offset of each partition
    labels: list[int]


class LogMessages:
    """Turns the log's messages into batches, and finds the ensembles that made them."""

    def __init__(self, cluster: Cluster) -> None:
        self.features = FeatureSets(cluster)
        self.ensemble = lru_cache(8)(self._ensemble)
        self._cluster = cluster
        self._store = Store(cluster)

    def unpack(self, record: Record) -> LoggedBatch:
        """The batch, as yet without its ensemble."""
        stamp, decisions = DECISIONS.unpack(record.value, self.features.schema, self.features.find)
        is_live = np.full(len(decisions), not stamp.is_history)
        return LoggedBatch(decisions, stamp.ensemble, None, is_live, record.partition, record.offset)

    def _ensemble(self, version: str) -> Ensemble | None:
        if version == COLD_START:
            return Ensemble({}, self.features.layout, version, self._cluster.settings.base_rate)
        self._store.refresh()
        return stored_ensemble(version, self.features.schema, self.features, self._store)


class LogLookup(LogMessages):
    """Reads the decision log at given offsets."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.partitions = cluster.partitions(cluster.topics.decisions)
        self._lookup = Lookup(cluster, cluster.topics.decisions)

    def at(self, partition: int, offsets: Sequence[int]) -> Iterator[LoggedBatch]:
        """The batches that the log still has at these offsets."""
        return (self.unpack(record) for record in self._lookup.at(partition, offsets) if record)


class LogFollower(LogMessages):
    """Reads the decision log and the labels onwards, as news for the index."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._log = Reader(cluster, cluster.topics.decisions, max_partition_fetch_bytes=2 << 20)
        self._labels = Reader(cluster, cluster.topics.labels)
        self._intake = TopicIntake(self.features.schema, cluster.settings, give_up)
        self._last_position: str | None = None
        self._time_to_ask = Every(2)
        self._answered_at = time.monotonic()
        self._log_id = cluster.id_of(self._log.topic)

    def news(self, position: str) -> News:
        self._check_on_the_broker()
        starts_over = position != self._last_position and self._seek(position)
        labels = [Labels.none()]
        batches: list[LoggedBatch] = []
        rows = 0
        deadline = time.monotonic() + _SECONDS_TO_GATHER
        while rows < _ROWS_AT_ONCE and time.monotonic() < deadline:
            for fetch in self._labels.poll().values():
                read, _ = self._intake.labels(fetch.records)  # the labeller reports those that are faulty
                labels.append(read[np.isin(read.label, _OUTSIDE_LABELS)])
                rows += len(read)
            for fetch in self._log.poll(0.25).values():
                for record in fetch.records:
                    batches.append(self._with_ensemble_if_needed(self.unpack(record)))
                    rows += len(batches[-1].decisions)

        now_at = _Position(self._log_id, _positions(self._log), _positions(self._labels))
        self._last_position = msgspec.json.encode(now_at).decode()
        return News(
            position=self._last_position,
            batches=batches,
            labels=Labels.concat(labels),
            kept_since=wall_time() - micros(log_retention(self._cluster.settings)),
            starts_over=starts_over,
            is_behind=rows >= _ROWS_AT_ONCE,
        )

    def _with_ensemble_if_needed(self, batch: LoggedBatch) -> LoggedBatch:
        has_reviews = (batch.is_live & (batch.decisions.action == Action.REVIEW)).any()
        return batch._replace(ensemble=self.ensemble(batch.version)) if has_reviews else batch

    def _seek(self, position: str) -> bool:
        """Returns whether the position is in another log than this one."""
        start = _Position(self._log_id, [], [])
        stored = msgspec.json.decode(position, type=_Position) if position else start
        is_foreign = stored.log_id != self._log_id
        if is_foreign:
            stored = start
        _follow(self._log, stored.decisions)
        _follow(self._labels, stored.labels)
        return is_foreign

    def _check_on_the_broker(self) -> None:
        """A poll is as silent in an outage as on a quiet day, so ask now and then."""
        if not self._time_to_ask():
            return
        if self._log.lags() is None:
            if time.monotonic() > self._answered_at + _SECONDS_OF_SILENCE:
                raise Unreachable("Kafka does not answer.")
            return
        self._answered_at = time.monotonic()
        has_grown = self._cluster.partitions(self._labels.topic) != self._labels.partitions
        if has_grown or self._cluster.id_of(self._log.topic) != self._log_id:
            raise Unreachable("The deployment's topics have changed.")


def _follow(reader: Reader, offsets: list[int]) -> None:
    """A partition is read from its start if it has no offset, or no longer has the one that it was at."""
    wanted = dict(enumerate(reader.starts()))
    for partition, (offset, end) in enumerate(zip(offsets, reader.ends(), strict=False)):
        if wanted[partition] <= offset <= end:
            wanted[partition] = offset
    reader.follow(wanted)


def _positions(reader: Reader) -> list[int]:
    return [reader.position(partition) for partition in range(reader.partitions)]
