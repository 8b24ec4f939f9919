"""The watcher worker: the decision log and the labellers' findings in, incidents out.

One watcher reads every partition. An incident is opened or closed only in the commit that also names a
snapshot which has that, so a successor neither loses one nor opens one again.
"""

import logging
import time
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY, SECOND
from streamcs.intake.stream_time import time_order
from streamcs.records.decisions import Decisions
from streamcs.records.findings import Findings
from streamcs.records.incidents import Incident
from streamcs.watching.watcher import Watcher
from streamcs.watching.wording import status_of

from ...feature_sets import FeatureSets
from ...kafka.cluster import Cluster
from ...kafka.group import Position
from ...kafka.reader import Polled
from ...memory import keep_freed_memory
from ...messages.incidents import IncidentReader, message_for
from ...monitoring.health import Health
from ...monitoring.watcher_metrics import WatcherMetrics
from ...settings import WorkerSettings
from ...timing import Every, wall_time
from ..loop.checkpoints import read_checkpoint
from ..loop.decision_log import DecisionReader
from ..loop.loop import LONG_REPLAY, ROWS_PER_MESSAGE
from ..loop.merging import MergingLoop
from ..loop.supervision import Worker
from ..loop.warm_up import warm_up
from .inputs import FindingsFeed, WordFinder
from .partition import LogPartition, WatcherCheckpoint

_log = logging.getLogger(__name__)

_FIRST_PAST = 28 * DAY  # of the log, which the first watcher of a running deployment reads
_SECONDS_TO_GATHER = 0.25  # since small batches cost far more for each payment
_COMMIT_TAKES = 2 * SECOND  # at most, as a rule, after a payment was scored


class WatcherLoop(MergingLoop[LogPartition]):
    """Gives the merged log to a `Watcher`, and publishes its incidents."""

    role = "watcher"
    is_urgent = False

    def __init__(self, cluster: Cluster, health: Health, metrics: WatcherMetrics) -> None:
        features = FeatureSets(cluster)
        topics = cluster.topics
        cluster.require(topics.state, topics.findings, topics.incidents)
        self.metrics = metrics
        self._decision_log = DecisionReader(cluster, features, health.beat)
        self._findings = FindingsFeed(cluster, features, health)
        self._word_finder = WordFinder(cluster, features, health)
        self._published = IncidentReader(cluster, health.beat)
        self._time_to_watch = Every(_SECONDS_TO_GATHER)
        warm_up(health.beat)
        super().__init__(cluster, topics.decisions, features, health, metrics)

    def restore(self, partition: int, committed: Position | None) -> LogPartition:
        checkpoint = read_checkpoint(committed, WatcherCheckpoint, self.features, self.settings)
        if committed and checkpoint:
            return LogPartition(committed.offset, checkpoint)
        log = self._decision_log.reader
        start = log.offset_at(partition, (wall_time() - _FIRST_PAST) // 1000)
        checkpoint = WatcherCheckpoint(fingerprint=self.fingerprint, began_at=wall_time())
        return LogPartition(log.ends()[partition] if start is None else start, checkpoint)

    def on_ownership(self) -> None:
        super().on_ownership()
        self._watcher = Watcher(self.schema, self.settings)
        self._watched_until = 0  # when the latest payment that it has had was scored
        self._has_changed = False
        self.metrics.set_incidents([])
        if self.owned:
            self.load_snapshot(self._checkpoint.snapshot, self._watcher.load)
            self._findings.follow(self._checkpoint.findings_offset)
            self._watcher.book.number_after(self._published.read_all())
            self.metrics.set_incidents(list(self._watcher.book))

    def add(self, polled: Polled) -> None:
        own_fields = self.features.layout.fields
        for number, fetch in polled.items():
            for record in fetch.records:
                decisions = self._decision_log.unpack(record).decisions
                decisions = decisions.having(numbers=decisions.numbers[:, :own_fields])  # less to merge
                decisions = decisions.subset(np.flatnonzero(self._are_to_be_watched(decisions)))
                self.merge.add(number, self.owned[number].add(record.offset, decisions), time.monotonic())
            self._checkpoint.backlog += 1 + ROWS_PER_MESSAGE * len(fetch.records)

    def take_due(self, polled: Polled) -> set[int]:
        if self._time_to_watch() or any(partition.is_full for partition in self.owned.values()):
            while due := self.merge.take():
                self._watch(due)
            self._hear()
        return set()

    def report_progress(self) -> None:
        """With nothing left to read, time passes by the clock."""
        moment = wall_time()
        super().report_progress()
        is_waiting = any(partition.rows_waiting for partition in self.owned.values())
        if self.owned and not is_waiting and self.is_up_to_date:
            self._watched_until = moment
            self._watcher.note_time(moment - _COMMIT_TAKES)

    def take_snapshots(self) -> set[int]:
        """Also publish what has changed, which goes in the same commit."""
        if not self.owned:
            return set()
        checkpoint = self._checkpoint
        published = {id: _outline(incident) for id, incident in self._published.incidents.items()}
        is_news = any(published.get(one.id) != _outline(one) for one in self._watcher.book)
        if is_news or self.is_snapshot_due(checkpoint.backlog, LONG_REPLAY, checkpoint.snapshot_at):
            self._take_snapshot()
            self._publish()
            return set(self.owned)
        is_replaying = self._watcher.rows < checkpoint.rows_published
        return {0} if self._has_changed and not is_replaying and self._publish() else set()

    def finish(self) -> None:
        """Take a last snapshot, so that a successor has little to read again."""
        if self.assignment and self.assignment is self.group.assignment and self.owned:
            self._checkpoint.snapshot_at = 0
            self.commit_work(self.assignment, self.take_snapshots)

    @property
    def _checkpoint(self) -> WatcherCheckpoint:
        return self.owned[0].checkpoint

    def _are_to_be_watched(self, decisions: Decisions) -> Array:
        """A past with no side fields would make each of their values look new."""
        lacks_side_fields = bool(self.schema.side_fields and decisions.side_values.null_count)
        is_from_before = decisions.scored_at < self._checkpoint.began_at
        return np.asarray(~decisions.is_correction & ~(lacks_side_fields & is_from_before))

    def _watch(self, due: dict[int, Array]) -> None:
        """`due` has the times of the rows whose turn it is, by partition."""
        taken = [part for number, times in due.items() for part in self.owned[number].take(len(times))]
        decisions = Decisions.concat(taken)
        partitions = np.repeat(list(due), [len(times) for times in due.values()])
        if len(due) > 1:
            order = time_order(partitions, decisions.time)
            decisions, partitions = decisions[order], partitions[order]

        def words_of(row: int) -> dict[str, str | None]:
            where = (partitions.item(row), decisions.offset.item(row))
            return self._word_finder.words_of(*where, decisions.id_hash.item(row))

        self._watcher.watch(decisions, words_of)
        self._watcher.note_actions(decisions)
        self._watched_until = max(self._watched_until, int(decisions.scored_at.max()))
        self._checkpoint.backlog += len(decisions)
        self._has_changed = True
        self.metrics.watched.inc(len(decisions))

    def _hear(self) -> None:
        heard = list(self._findings.sent_by(self._watched_until))
        if heard:
            self._watcher.hear(Findings.joined([one.findings for one in heard]))
            for one in heard:
                if one.expected is not None:
                    self._watcher.take_as_expected(one.expected)
            self._checkpoint.backlog += ROWS_PER_MESSAGE * len(heard)
            self._has_changed = True

    def _take_snapshot(self) -> None:
        checkpoint = self._checkpoint
        checkpoint.snapshot = self.save_snapshot("all", self._watcher.arrays(), checkpoint.snapshot)
        checkpoint.snapshot_at = time.time()
        checkpoint.backlog = 0
        checkpoint.findings_offset = self._findings.offset
        for partition in self.owned.values():
            partition.note_snapshot()

    def _publish(self) -> bool:
        """Send the incidents that differ from the topic's. Returns whether any did."""
        incidents = self._watcher.incidents()
        changed = [one for one in incidents if _differs(one, self._published.incidents.get(one.id))]
        forgotten = sorted(self._published.incidents.keys() - {one.id for one in incidents})
        for incident in changed:
            self.outbox.send(*message_for(self.topics.incidents, incident.id, incident))
        for id in forgotten:
            self.outbox.send(*message_for(self.topics.incidents, id, None))
        self._checkpoint.rows_published = self._watcher.rows
        self._has_changed = False
        self.outbox.on_commit(partial(self._note_published, changed, forgotten))
        return bool(changed or forgotten)

    def _note_published(self, changed: list[Incident], forgotten: list[int]) -> None:
        published = self._published.incidents
        for incident in changed:
            if incident.id not in published:
                self.metrics.opened.labels(incident.kind).inc()
            if incident.id not in published or published[incident.id].is_open != incident.is_open:
                _log.warning("Incident %d (%s) is %s.", incident.id, incident.kind, status_of(incident))
            published[incident.id] = incident
        for id in forgotten:
            published.pop(id, None)
        self.metrics.set_incidents(list(published.values()))


def _outline(incident: Incident) -> tuple[Any, ...]:
    """What must never go back to how it was."""
    keys = [(trait.field, trait.key, trait.last_key) for trait in incident.segment]
    return incident.closed, incident.is_expected, keys, len(incident.to_check), bool(incident.reaction)


def _differs(incident: Incident, published: Incident | None) -> bool:
    return not published or replace(incident, pace=published.pace) != published


def worker(settings: WorkerSettings) -> Worker:
    keep_freed_memory()
    metrics = WatcherMetrics()
    return Worker(metrics, partial(WatcherLoop, metrics=metrics))
