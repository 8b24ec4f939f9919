"""The labeller worker: the decision log and labels in; examples, evidence and the ledger out.

It reads each partition of the log at the head, as a member of its group, and again after each of the
labeller's waits. A label that changes a case also looks its decision up there.
Every labeller reads every label.
"""

import json
import logging
import time
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import groupby

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import SECOND
from streamcs.errors import FormatError
from streamcs.labelling.labeller import Labeller
from streamcs.ledger.side_ledger import SideLedger
from streamcs.records.decisions import Decisions
from streamcs.records.evidence import Evidence
from streamcs.records.examples import Examples
from streamcs.records.labels import Labels

from ..cases.archive import Archive
from ..errors import Failure
from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.group import Position
from ..kafka.lookup import Lookup
from ..kafka.position_copies import PositionCopies
from ..kafka.reader import Polled, Reader, report_gap
from ..kafka.records import Fetch, Record, Records
from ..messages.dead_letters import DeadLetters
from ..messages.intake import Intake
from ..messages.stored_batches import DECISIONS, EVIDENCE, EXAMPLES, Stamp
from ..monitoring.health import Health
from ..monitoring.metrics import LabellerMetrics
from ..settings import WorkerSettings
from ..timing import Every, wall_time
from .checkpoints import read_checkpoint
from .claims import Claims
from .delayed_reader import DelayedReader
from .labeller_partition import SIDE_LEDGER, Cursors, LabellerCheckpoint, LabellerPartition
from .loop import ROWS_PER_MESSAGE, Loop
from .supervision import Worker
from .warm_up import warm_up

_log = logging.getLogger(__name__)
_SECONDS_FOR_LABELS = 2
_SECONDS_TO_MERGE = 0.02
_LONGEST_STRIDE = 10 * SECOND


class LabellerLoop(Loop[LabellerPartition]):
    role, idle_poll_seconds = "labeller", 0.25

    def __init__(self, cluster: Cluster, health: Health, metrics: LabellerMetrics) -> None:
        topics, features = cluster.topics, FeatureSets(cluster)
        self._intake = Intake(features.schema, cluster.settings, health.pause)
        self._labelled_partitions = cluster.partitions(topics.labelled)
        self._labels = Reader(cluster, topics.labels, health.beat)
        self._past = Reader(cluster, topics.decisions, health.beat, fetch_max_wait_ms=1)
        self._lookup = Lookup(cluster, topics.decisions, health.beat)
        self._tails = {
            wait.stage: DelayedReader(
                Reader(cluster, topics.decisions), lambda record: self._unpack(record)[1]
            )
            for wait in Labeller(features.schema, cluster.settings).waits
        }
        self._claims = Claims(cluster) if self._past.partitions > 1 else None
        self._evidence = Reader(cluster, topics.evidence)
        self._side_ledgers = PositionCopies(cluster, SIDE_LEDGER, topics.decisions)
        warm_up(health.beat)
        super().__init__(cluster, topics.decisions, features, health, metrics)
        self.metrics, self._stamp = metrics, Stamp(self.fingerprint)
        self._time_to_look, self._time_to_warn = Every(0.25), Every(60)
        self._labels_known_until, self._goal = 0, (0, list[int]())

    def restore(self, partition: int, committed: Position | None) -> LabellerPartition:
        labeller = Labeller(self.schema, self.settings)
        archive = Archive(labeller.cases, self.blobs, self.settings, partition)
        checkpoint = read_checkpoint(committed, LabellerCheckpoint, self.features, self.settings)
        if checkpoint is None:
            checkpoint = self._first_checkpoint(partition)
        self.load_snapshot(checkpoint.snapshot, labeller.load, archive.load)
        if fetched := archive.open():
            _log.info("Fetched %d segments of partition %d from %s.", fetched, partition, self.topics.state)
        self._replay(partition, labeller, checkpoint)
        if not self.settings.recipe.learns_before_maturity:
            checkpoint.taught_from = None
        elif checkpoint.taught_from is None:
            checkpoint.taught_from = checkpoint.cursors.head
        labeller.ledger.totals, labeller.counts = Counter(checkpoint.ledger), Counter(checkpoint.counts)
        stored = (
            json.loads(self._stored_side_totals[partition].metadata) if checkpoint.has_side_ledger else {}
        )
        labeller.side_ledger = SideLedger(stored)
        labeller.read_log, labeller.claimed = partial(self._recall, partition), [] if self._claims else None
        for cursors in (checkpoint.replay_from, checkpoint.cursors):
            cursors.labels += [0] * (self._labels.partitions - len(cursors.labels))
        return LabellerPartition(checkpoint, labeller, archive, self.settings.cases_in_memory)

    @cached_property
    def _stored_side_totals(self) -> dict[int, Position]:
        """Read once for each change of ownership."""
        return self._side_ledgers.read(self.health.beat)

    def on_ownership(self) -> None:
        vars(self).pop("_stored_side_totals", None)
        self.metrics.committed, self._unreadable = {}, list[DeadLetters]()
        self._publish_ledger(set(self.owned))
        self._labels_known_until, self._goal = 0, (0, [])
        if self.owned:
            cursors = {number: partition.checkpoint.cursors for number, partition in self.owned.items()}
            for stage, tail in self._tails.items():
                tail.follow({number: at.reached[stage] for number, at in cursors.items()})
            self._labels.follow(
                dict(enumerate(map(min, zip(*(at.labels for at in cursors.values()), strict=True))))
            )

    def process(self, polled: Polled) -> set[int]:
        if not self.owned:
            return set()
        for partition in self.owned.values():
            partition.archive.merge(_SECONDS_TO_MERGE)
        evidence, changed = list[Evidence](), set(polled)
        for source, fetch in self._new_labels(all_sent=any(len(fetch.records) for fetch in polled.values())):
            evidence += self._label(source, fetch)
            changed = set(self.owned)
        for number, (records, _) in polled.items():
            partition = self.owned[number]
            evidence += self._record(partition.labeller, records, partition.checkpoint.taught_from)
            # About a row for every 200 bytes.
            partition.checkpoint.backlog += 1 + ROWS_PER_MESSAGE * len(records) + records.value.nbytes // 200
            for last in records[-1:]:
                partition.recorded_until = self._unpack(last)[1].scored_at.item(-1)
        self._note_labels_caught_up()
        for tail in self._tails.values():
            tail.poll()
        for number, partition in self.owned.items():
            reached = partition.checkpoint.cursors.reached
            evidence += self._follow_up(number, partition)
            changed |= {number} if partition.checkpoint.cursors.reached != reached else set()
        self._send(evidence)
        for number in changed:
            self.owned[number].update_checkpoint()
            if totals := self.owned[number].changed_side_totals():
                self.outbox.send(*next(self._side_ledgers.messages({number: totals})))
        return self._exported(changed)

    def take_snapshots(self) -> set[int]:
        full = {number for number, partition in self.owned.items() if partition.is_full}
        return self._exported(self._snapshots_of(full) or super().take_snapshots())

    def take_snapshot(self, number: int, partition: LabellerPartition) -> None:
        super().take_snapshot(number, partition)
        for blob in self.owned[number].expired:
            self.outbox.on_commit(partial(self.blobs.delete, blob))

    def finish(self) -> None:
        """The labels since the last snapshot may leave their topic before the labeller is back."""
        if self.assignment and self.assignment is self.group.assignment:
            behind = {number for number, partition in self.owned.items() if partition.checkpoint.backlog}
            self.commit_work(self.assignment, lambda: self._snapshots_of(behind))

    def _snapshots_of(self, numbers: set[int]) -> set[int]:
        for number in numbers:
            self.take_snapshot(number, self.owned[number])
        return numbers

    def _replay(self, partition: int, labeller: Labeller, checkpoint: LabellerCheckpoint) -> None:
        """All that this gives has been sent already."""
        start, end = checkpoint.replay_from, checkpoint.cursors
        labeller.cases.reached = end.reached
        for number, offsets in enumerate(zip(start.labels, end.labels, strict=True)):
            for records in self._labels.read(number, *offsets):
                labeller.label(self._intake.labels(records)[0])
        for records in self._past.read(partition, start.head, end.head):
            self._record(labeller, records, checkpoint.taught_from)
            labeller.take_examples()
        for wait in labeller.waits if labeller.inherited else ():
            for records in self._past.read(partition, start.reached[wait.stage], end.reached[wait.stage]):
                wait.step(Decisions.concat([self._unpack(record)[1] for record in records]), start.head)
                labeller.take_examples()

    def _send(self, evidence: list[Evidence]) -> None:
        """Every look-up has come before this, since the first send starts the transaction's clock."""
        claimed = self._claims.poll() if self._claims else ()
        for number, partition in self.owned.items():
            labeller, examples = partition.labeller, partition.labeller.take_examples()
            for message in EXAMPLES.pack(Examples.concat(examples), self._stamp) if examples else ():
                self.outbox.send(self.topics.labelled, message, partition=number % self._labelled_partitions)
            if self._claims and labeller.claimed:
                self._claims.send(self.outbox, number, np.concatenate(labeller.claimed))
                labeller.claimed.clear()
            if len(claimed):
                partition.hear(np.asarray(claimed))
        for message in EVIDENCE.pack(Evidence.concat(evidence), self._stamp) if evidence else ():
            self.outbox.send(self.topics.evidence, message, partition=0)
        while self._unreadable:
            dead_letters = self._unreadable.pop(0)
            for message in dead_letters.messages():
                self.outbox.send(self.topics.dead_letters, message)
            self.outbox.on_commit(partial(dead_letters.report, self.metrics))

    def _first_checkpoint(self, partition: int) -> LabellerCheckpoint:
        has_run = self._evidence.ends()[0] and not any(
            map(self.last_positions(), range(self._past.partitions))
        )
        start = self._past.starts()[partition]
        if start or has_run:
            what = f"Partition {partition} has no checkpoint, so the labeller cannot start from the beginning"
            report_gap(self.settings, what)
        cursors = Cursors(start, start, self._labels.starts())
        return LabellerCheckpoint(fingerprint=self.fingerprint, replay_from=cursors.copy(), cursors=cursors)

    def _unpack(self, record: Record) -> tuple[Stamp, Decisions]:
        try:
            return DECISIONS.unpack(record.value, self.schema, self.features.find)
        except FormatError as error:
            raise Failure(f"{record.location}: {error}.") from None

    def _record(self, labeller: Labeller, records: Records, taught_from: int | None) -> list[Evidence]:
        def treatment(logged: tuple[Stamp, Decisions, int]) -> tuple[float, bool, bool]:
            return logged[0].cost, logged[0].is_history, taught_from is not None and logged[2] >= taught_from

        evidence, logged = [], ((*self._unpack(record), record.offset) for record in records)
        for (cost, is_history, is_example), run in groupby(logged, treatment):
            _, batches, offsets = zip(*run, strict=True)
            decisions, places = Decisions.concat(batches), np.repeat(offsets, list(map(len, batches)))
            evidence.append(
                labeller.record(decisions, cost, places, is_example=is_example, is_history=is_history)
            )
        return evidence

    def _recall(self, partition: int, offsets: Array) -> Iterator[Decisions]:
        for record in self._lookup.at(partition, offsets.tolist()):
            if record:
                yield self._unpack(record)[1]
            elif self._time_to_warn():
                _log.warning(
                    "%s no longer holds a labelled decision. Run: streamcs doctor", self.topics.decisions
                )

    def _new_labels(self, *, all_sent: bool) -> Iterator[tuple[int, Fetch]]:
        """Before new decisions, all that were sent: a member must not miss a report older than its rows."""
        ends, deadline = self._labels.ends() if all_sent else [], time.monotonic() + _SECONDS_FOR_LABELS
        yield from self._labels.poll().items()
        while (
            any(self._labels.position(at) < end for at, end in enumerate(ends))
            and time.monotonic() < deadline
        ):
            yield from self._labels.poll(0.02).items()

    def _label(self, source: int, fetch: Fetch) -> Iterator[Evidence]:
        """Partitions that came from different owners may have read different numbers of labels."""
        records, parsed = fetch.records, dict[int, tuple[Labels, DeadLetters]]()
        for number, partition in self.owned.items():
            cursors = partition.checkpoint.cursors.labels
            if cursors[source] >= fetch.end:
                continue
            if (start := cursors[source]) not in parsed:
                parsed[start] = self._intake.labels(records[records.offset >= start])
            labels, dead_letters = parsed[start]
            yield partition.labeller.label(labels)
            cursors[source] = fetch.end
            partition.checkpoint.backlog += 1 + len(records)
            if number == 0:  # so that each is reported once
                self._unreadable.append(dead_letters)

    def _note_labels_caught_up(self) -> None:
        """Silence counts only up to a moment by which every label has been read."""
        moment, ends = self._goal
        lags = {number: end - self._labels.position(number) for number, end in enumerate(ends)}
        if max(lags.values(), default=0) <= 0:
            self._labels_known_until = moment
            if self._time_to_look():
                self._goal = wall_time(), self._labels.ends()
        self.metrics.set_lag(self.topics.labels, lags)

    def _follow_up(self, number: int, partition: LabellerPartition) -> Iterator[Evidence]:
        cursors, labeller = partition.checkpoint.cursors, partition.labeller
        for wait in labeller.waits:
            # In strides, so that totals are stored now and then rather than with every batch.
            stride = max(1, min(_LONGEST_STRIDE, wait.span // 100))
            scored_by = (self._labels_known_until - wait.span) // stride * stride
            due, end = self._tails[wait.stage].take(number, partition.offset, scored_by)
            if due:
                yield wait.step(Decisions.concat(due), end)
            if end > cursors.reached[wait.stage]:
                cursors.reach(wait.stage, end)
                labeller.cases.reached = cursors.reached
                partition.checkpoint.backlog += 1 + bool(labeller.inherited) * sum(map(len, due))

    def _exported(self, changed: set[int]) -> set[int]:
        if changed:
            self.outbox.on_commit(lambda: self._publish_ledger(changed))
        return changed

    def _publish_ledger(self, partitions: set[int]) -> None:
        for number in partitions:
            checkpoint = self.owned[number].checkpoint
            self.metrics.committed[number] = (
                checkpoint.ledger,
                checkpoint.counts,
                self.owned[number].side_totals,
            )


def worker(settings: WorkerSettings) -> Worker:
    metrics = LabellerMetrics()
    return Worker(metrics, partial(LabellerLoop, metrics=metrics))
