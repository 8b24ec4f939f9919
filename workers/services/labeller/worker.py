"""The labeller worker: the decision log and labels in; examples, evidence, findings and the ledger out.

It reads each partition of the log once, as a member of its group, and keeps what ageing needs in an
`AgeingLog`. A label that changes a case looks its decision up in the log. Every labeller reads every label.
"""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.intake.stream_time import time_order
from streamcs.labelling.labeller import Labeller
from streamcs.ledger.day_books import Days
from streamcs.records.decisions import Decisions
from streamcs.records.evidence import Evidence
from streamcs.records.examples import Examples
from streamcs.records.findings import Findings
from streamcs.records.labels import Labels
from streamcs.schema import Schema
from streamcs.store.upgrades import totals_by_action

from ...cases.archive import Archive
from ...feature_sets import FeatureSets
from ...kafka.cluster import Cluster
from ...kafka.group import Position
from ...kafka.lookup import Lookup
from ...kafka.position_copies import PositionCopies
from ...kafka.reader import Polled, Reader, report_gap
from ...kafka.records import Fetch, Records
from ...memory import keep_freed_memory
from ...messages.dead_letters import DeadLetters
from ...messages.findings import packed_findings
from ...messages.intake import TopicIntake
from ...messages.stored_batches import EVIDENCE, EXAMPLES, Stamp
from ...monitoring.health import Health
from ...monitoring.ledger_metrics import LabellerMetrics, PartitionTotals
from ...settings import WorkerSettings
from ...timing import Every
from ..loop.checkpoints import read_checkpoint
from ..loop.decision_log import DecisionReader
from ..loop.loop import ROWS_PER_MESSAGE, Loop
from ..loop.supervision import Worker
from ..loop.warm_up import warm_up
from .ageing_log import AgeingLog
from .claims import Claims
from .label_feed import LabelFeed
from .partition import SIDE_LEDGER, Cursors, LabellerCheckpoint, LabellerPartition, SettingsInForce
from .replay import record_decisions, replay_decisions, replay_labels
from .stored_days import DaysByPartition, StoredDays, days_in

_log = logging.getLogger(__name__)
_SECONDS_TO_MERGE = 0.02
_BYTES_PER_DECISION = 200  # roughly


class LabellerLoop(Loop[LabellerPartition]):
    """Runs a labeller for each partition of the decision log that it owns."""

    role = "labeller"
    is_urgent = False

    def __init__(self, cluster: Cluster, health: Health, metrics: LabellerMetrics) -> None:
        features = FeatureSets(cluster)
        topics = cluster.topics
        cluster.require(topics.state, topics.dead_letters, topics.findings)
        self.metrics = metrics
        metrics.set_step_up_settings(cluster.settings)
        self._intake = TopicIntake(features.schema, cluster.settings, health.pause)
        self._labelled_partitions = cluster.partitions(topics.labelled)
        self._labels = LabelFeed(cluster, health.beat)
        self._decision_log = DecisionReader(cluster, features, health.beat, fetch_max_wait_ms=1)
        self._lookup = Lookup(cluster, topics.decisions, health.beat)
        self._claims = Claims(cluster) if self._decision_log.reader.partitions > 1 else None
        self._evidence = Reader(cluster, topics.evidence)
        self._side_ledgers = PositionCopies(cluster, SIDE_LEDGER, topics.decisions)
        self._stored_side_totals: dict[int, Position] | None = None  # read once for a change of ownership
        self._days = StoredDays(cluster)
        self._stored_days: DaysByPartition | None = None  # likewise
        self._dead_letters: list[DeadLetters] = []
        self._time_to_warn = Every(60)
        warm_up(health.beat)
        super().__init__(cluster, topics.decisions, features, health, metrics)

    # Restoring a partition.

    def restore(self, partition: int, committed: Position | None) -> LabellerPartition:
        checkpoint = read_checkpoint(committed, LabellerCheckpoint, self.features, self.settings)
        checkpoint = checkpoint or self._first_checkpoint(partition)
        snapshot: dict[str, Any] = {}
        self.load_snapshot(checkpoint.snapshot, snapshot.update)
        in_force = SettingsInForce.in_snapshot(snapshot)
        if in_force == SettingsInForce.of(self.settings):
            return self._rebuild(partition, checkpoint, snapshot, self.settings)

        # Replay under the settings of that time. Today's take effect from a new snapshot.
        settings_then = in_force.applied_to(self.settings) if in_force else self.settings
        restored = self._rebuild(partition, checkpoint, snapshot, settings_then)
        self.features.register()
        self.take_snapshot(partition, restored)
        return self.restore(partition, restored.position) if in_force else restored

    def _first_checkpoint(self, partition: int) -> LabellerCheckpoint:
        log = self._decision_log.reader
        has_lost_its_state = False
        if self._evidence.ends()[0]:  # a labeller has worked here before
            has_lost_its_state = not any(map(self.last_positions(), range(log.partitions)))
        start = log.starts()[partition]
        if start or has_lost_its_state:
            what = f"Partition {partition} has no checkpoint, so the labeller cannot start from the beginning"
            report_gap(self.settings, what)
        cursors = Cursors(recorded=start, matured=start, labels=self._labels.reader.starts())
        return LabellerCheckpoint(fingerprint=self.fingerprint, replay_from=cursors.copy(), cursors=cursors)

    def _rebuild(
        self, number: int, checkpoint: LabellerCheckpoint, snapshot: dict[str, Any], settings: WorkerSettings
    ) -> LabellerPartition:
        """The partition as of its checkpoint, where all since the snapshot was done under these settings."""
        labeller = Labeller(self.schema, settings)
        archive = Archive(labeller.cases, self.blobs, settings, number)
        ageing = AgeingLog(number, self._decision_log, self.blobs, self.features)
        if snapshot:
            ageing.load(snapshot)
            labeller.load(snapshot)
            archive.load(snapshot)
        fetched = archive.open()
        if fetched:
            _log.info("Fetched %d segments of partition %d from %s.", fetched, number, self.topics.state)
        intake = self._intake
        if settings is not self.settings:
            intake = TopicIntake(Schema.of(settings), settings, self.health.pause)
        partition = LabellerPartition(checkpoint, labeller, archive, ageing, self.settings)
        replay_labels(labeller, checkpoint, self._labels.reader, intake)
        replay_decisions(partition, self._decision_log, number)

        # The totals are stored whole, so whatever the replay added to them is replaced.
        labeller.open_books(
            totals_by_action(checkpoint.ledger, self.settings),
            self._side_totals(number) if checkpoint.has_side_ledger else {},
            self._days_of(number) if checkpoint.ledger and checkpoint.first_day is not None else {},
            checkpoint.first_day,
        )
        labeller.counts = Counter(checkpoint.counts)
        partition.side_totals = labeller.side_ledger.totals
        labeller.read_log = partial(self._look_up, number)
        labeller.claimed = [] if self._claims else None

        if not self.settings.recipe.learns_before_maturity:
            checkpoint.examples_from = None
        elif checkpoint.examples_from is None:
            checkpoint.examples_from = checkpoint.cursors.recorded
        if checkpoint.examples_from is not None:
            ageing.recent_from = max(checkpoint.examples_from, checkpoint.replay_from.recorded)
        for cursors in (checkpoint.replay_from, checkpoint.cursors):  # the labels topic may have grown
            cursors.labels += [0] * (self._labels.reader.partitions - len(cursors.labels))
        return partition

    def _side_totals(self, partition: int) -> Any:
        if self._stored_side_totals is None:
            self._stored_side_totals = self._side_ledgers.read(self.health.beat)
        return json.loads(self._stored_side_totals[partition].metadata)

    def _days_of(self, partition: int) -> Days:
        if self._stored_days is None:
            self._stored_days = days_in(self._days.copies.read_by_name(self.health.beat))
        return self._stored_days[partition]

    def on_ownership(self) -> None:
        self._stored_side_totals = self._stored_days = None
        self._dead_letters = []
        self.metrics.books = {}
        self._publish_books(set(self.owned))
        if not self.owned:
            return
        cursors = [partition.checkpoint.cursors for partition in self.owned.values()]
        by_labels_partition = zip(*(its.labels for its in cursors), strict=True)
        self._labels.follow([min(offsets) for offsets in by_labels_partition])

    # One step.

    def process(self, polled: Polled) -> set[int]:
        if not self.owned:
            return set()
        for partition in self.owned.values():
            partition.archive.merge(_SECONDS_TO_MERGE)
        changed = set(polled)
        evidence: list[Evidence] = []

        # Labels come first: a member must not miss a report that is older than its rows.
        has_new_decisions = any(len(fetch.records) for fetch in polled.values())
        for source, fetch in self._labels.poll(to_the_end=has_new_decisions):
            evidence += self._apply_labels(source, fetch)
            changed = set(self.owned)
        for number, fetch in polled.items():
            evidence += self._record_new(self.owned[number], fetch.records)

        self.metrics.set_lag(self.topics.labels, self._labels.note_progress())
        for number, partition in self.owned.items():
            reached_before = partition.checkpoint.cursors.reached
            for wait in partition.labeller.waits:
                evidence += partition.labeller.age(wait, self._labels.complete_until, partition)
            if partition.checkpoint.cursors.reached != reached_before:
                changed.add(number)

        # Nothing is sent until all look-ups are done, since the first send starts the transaction's clock.
        self._send(evidence)
        for number in changed:
            self.owned[number].update_checkpoint()
            side_totals = self.owned[number].changed_side_totals()
            if side_totals:
                (message,) = self._side_ledgers.messages({number: side_totals})
                self.outbox.send(*message)
            for message in self._days.messages(number, self.owned[number].take_changed_days()):
                self.outbox.send(*message)
        return self._publish_on_commit(changed)

    def _apply_labels(self, source: int, fetch: Fetch) -> Iterator[Evidence]:
        """Give one fetch of the labels topic to each partition that has yet to read it."""
        # Partitions that came from different owners may have read up to different offsets.
        parsed: dict[int, tuple[Labels, DeadLetters]] = {}
        for number, partition in self.owned.items():
            offsets = partition.checkpoint.cursors.labels
            start = offsets[source]
            if start >= fetch.end:
                continue
            if start not in parsed:
                parsed[start] = self._intake.labels(fetch.records[fetch.records.offset >= start])
            labels, dead_letters = parsed[start]
            yield partition.labeller.label(labels)
            offsets[source] = fetch.end
            partition.checkpoint.backlog += 1 + len(fetch.records)
            if number == 0:  # so that each is reported once
                self._dead_letters.append(dead_letters)

    def _record_new(self, partition: LabellerPartition, records: Records) -> list[Evidence]:
        evidence = record_decisions(partition, self._decision_log, records)
        rows = records.value.nbytes // _BYTES_PER_DECISION
        partition.checkpoint.backlog += 1 + ROWS_PER_MESSAGE * len(records) + rows
        return evidence

    def _look_up(self, partition: int, offsets: Array) -> Iterator[Decisions]:
        for record in self._lookup.at(partition, offsets.tolist()):
            if record:
                yield self._decision_log.unpack(record).decisions
            elif self._time_to_warn():
                _log.warning(
                    "%s no longer holds a labelled decision. Run: streamcs doctor", self.topics.decisions
                )

    def _send(self, evidence: list[Evidence]) -> None:
        stamp = Stamp(self.fingerprint)
        if self._claims:
            self._exchange_claims(self._claims)
        for target, examples in self._take_examples():
            for message in EXAMPLES.pack(examples, stamp):
                self.outbox.send(self.topics.labelled, message, partition=target)
        findings = Findings.joined([partition.labeller.take_findings() for partition in self.owned.values()])
        for message in packed_findings(findings, self.fingerprint):
            self.outbox.send(self.topics.findings, message, partition=0)
        if evidence:
            for message in EVIDENCE.pack(Evidence.concat(evidence), stamp):
                self.outbox.send(self.topics.evidence, message, partition=0)
        for dead_letters in self._dead_letters:
            for message in dead_letters.messages():
                self.outbox.send(self.topics.dead_letters, message)
            self.outbox.on_commit(partial(dead_letters.report, self.metrics))
        self._dead_letters = []

    def _take_examples(self) -> Iterator[tuple[int, Examples]]:
        """The examples for each partition of the labelled topic. They are merged by time, or in a backlog a
        chunk would hold many days of one partition, and the trainer would misjudge how old its rows are."""
        by_target: dict[int, list[tuple[int, Examples]]] = defaultdict(list)
        for number, partition in self.owned.items():
            for batch in partition.labeller.take_examples():
                by_target[number % self._labelled_partitions].append((number, batch))
        for target, taken in by_target.items():
            numbers, batches = zip(*taken, strict=True)
            examples = Examples.concat(batches)
            sources = np.repeat(numbers, [len(batch) for batch in batches])
            yield target, examples[time_order(sources, examples.at)]

    def _exchange_claims(self, claims: Claims) -> None:
        received = claims.poll()
        for number, partition in self.owned.items():
            if len(received):
                partition.note_claims(received)
            if partition.labeller.claimed:
                claims.send(self.outbox, number, np.concatenate(partition.labeller.claimed))
                partition.labeller.claimed.clear()

    # Snapshots and metrics.

    def take_snapshots(self) -> set[int]:
        full = {number for number, partition in self.owned.items() if partition.is_full}
        taken = self._take_snapshots_of(full) if full else super().take_snapshots()
        return self._publish_on_commit(taken)

    def take_snapshot(self, number: int, partition: LabellerPartition) -> None:
        super().take_snapshot(number, partition)
        for blob in partition.expired:
            self.outbox.on_commit(partial(self.blobs.delete, blob))

    def finish(self) -> None:
        """Take last snapshots. The labels since the one before may leave their topic during a long stop."""
        if self.assignment and self.assignment is self.group.assignment:
            behind = {number for number, partition in self.owned.items() if partition.checkpoint.backlog}
            self.commit_work(self.assignment, lambda: self._take_snapshots_of(behind))

    def _take_snapshots_of(self, numbers: set[int]) -> set[int]:
        for number in numbers:
            self.take_snapshot(number, self.owned[number])
        return numbers

    def _publish_on_commit(self, changed: set[int]) -> set[int]:
        if changed:
            self.outbox.on_commit(lambda: self._publish_books(changed))
        return changed

    def _publish_books(self, numbers: set[int]) -> None:
        for number in numbers:
            partition = self.owned[number]
            checkpoint = partition.checkpoint
            self.metrics.books[number] = PartitionTotals(
                checkpoint.ledger, checkpoint.counts, partition.side_totals
            )


def worker(settings: WorkerSettings) -> Worker:
    keep_freed_memory()
    metrics = LabellerMetrics()
    return Worker(metrics, partial(LabellerLoop, metrics=metrics))
