"""The labeller worker: the decision log and labels in; examples, evidence and the ledger out.

It reads each partition of the log at the head, as a member of its group, and again after each of the
labeller's waits. A correction for the trainer also looks its decision up there.
Every labeller reads every label.
"""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

import msgspec
import numpy as np

from streamcs.columns.batches import Decisions, Evidence, Examples, Labels
from streamcs.columns.compiled import Array
from streamcs.errors import FormatError
from streamcs.labelling.feed import Feed
from streamcs.labelling.labeller import NOWHERE, Labeller
from streamcs.schema import Schema
from workers.errors import Failure
from workers.kafka.cluster import Cluster
from workers.kafka.group import Position
from workers.kafka.reader import Polled, Reader, report_gap
from workers.kafka.records import Fetch, Record, Records
from workers.messages.dead_letters import DeadLetters
from workers.messages.intake import Intake
from workers.messages.stored_batches import DECISIONS, EVIDENCE, EXAMPLES, Stamp
from workers.monitoring.health import Health
from workers.monitoring.metrics import LabellerMetrics
from workers.services.checkpoints import Checkpoint, read_checkpoint
from workers.services.loop import ROWS_PER_MESSAGE, Loop, Partition
from workers.services.supervision import supervise
from workers.services.tail import Tail
from workers.services.warm_up import warm_up
from workers.settings import WorkerSettings
from workers.timing import Every, wall_time

_log = logging.getLogger(__name__)
_SECONDS_FOR_LABELS = 2
_NEAR = 16  # offsets: reading on is then quicker than seeking


class Cursors(msgspec.Struct, array_like=True):
    head: int
    tail: int
    labels: list[int]
    vouched: int = 0

    def copy(self) -> "Cursors":
        return msgspec.structs.replace(self, labels=list(self.labels))

    def behind(self, waits: int) -> list[int]:
        """Where the log has been read to for each wait."""
        return [max(self.vouched, self.tail), self.tail][-waits:]


class LabellerCheckpoint(Checkpoint, kw_only=True):
    replay_from: Cursors
    cursors: Cursors
    ledger: dict[str, int] = {}
    counts: dict[str, int] = {}
    taught_from: int | None = None  # the trainer got the decisions from this offset on as they were made


class LabellerPartition(Partition[LabellerCheckpoint]):
    def __init__(self, offset: int, checkpoint: LabellerCheckpoint, labeller: Labeller) -> None:
        super().__init__(offset, checkpoint)
        self.labeller = labeller
        self.recorded_until = 0

    def __len__(self) -> int:
        return len(self.labeller)

    def snapshot(self) -> dict[str, Any]:
        # Only here, so that a replay never has to repeat it.
        self.labeller.close_unclaimed(self.recorded_until)
        self.update_checkpoint()
        self.checkpoint.replay_from = self.checkpoint.cursors.copy()
        return self.labeller.arrays()

    def update_checkpoint(self) -> None:
        self.checkpoint.cursors.head = self.offset
        self.checkpoint.ledger = dict(self.labeller.ledger.totals)
        self.checkpoint.counts = dict(self.labeller.counts)


class LabellerLoop(Loop[LabellerPartition]):
    role = "labeller"

    def __init__(self, cluster: Cluster, health: Health, metrics: LabellerMetrics) -> None:
        topics = cluster.topics
        self._intake = Intake(Schema.of(cluster.settings), cluster.settings, health.pause)
        self._labelled_partitions = cluster.partitions(topics.labelled)
        self._labels = Reader(cluster, topics.labels, health.beat)
        self._past = Reader(cluster, topics.decisions, health.beat, fetch_max_wait_ms=1)
        self._tails = [
            Tail(Reader(cluster, topics.decisions), lambda record: self._unpack(record)[1])
            for _ in Labeller(Schema.of(cluster.settings), cluster.settings).waits
        ]
        self._evidence = Reader(cluster, topics.evidence)
        warm_up(health.beat)
        super().__init__(cluster, topics.decisions, health, metrics)
        self.metrics, self._stamp = metrics, Stamp(self.fingerprint)
        self._time_to_look, self._time_to_warn = Every(0.25), Every(60)
        self._labels_known_until, self._goal = 0, (0, list[int]())

    def restore(self, partition: int, committed: Position | None) -> LabellerPartition:
        labeller = Labeller(self.schema, self.settings)
        checkpoint = read_checkpoint(committed, LabellerCheckpoint, self.settings)
        if checkpoint is None:
            checkpoint = self._first_checkpoint(partition)
        self.load(checkpoint.snapshot, labeller.load)
        start, end = checkpoint.replay_from, checkpoint.cursors
        for number, offsets in enumerate(zip(start.labels, end.labels, strict=True)):
            for records in self._labels.read(number, *offsets):
                labeller.label(self._intake.labels(records)[0])
        for records in self._past.read(partition, start.head, end.head):
            self._record(labeller, records, checkpoint.taught_from)
        waits = labeller.waits
        for wait, first, last in zip(waits, start.behind(len(waits)), end.behind(len(waits)), strict=True):
            for records in self._past.read(partition, first, last):
                wait.step(Decisions.concat([self._unpack(record)[1] for record in records]))
        labeller.feed = Feed()  # all of that has been sent
        if self.settings.is_paper or checkpoint.taught_from is None:
            checkpoint.taught_from = None if self.settings.is_paper else end.head
        labeller.ledger.totals, labeller.counts = Counter(checkpoint.ledger), Counter(checkpoint.counts)
        for cursors in (start, end):
            cursors.labels += [0] * (self._labels.partitions - len(cursors.labels))
        return LabellerPartition(end.head, checkpoint, labeller)

    def on_ownership(self) -> None:
        self.metrics.committed = {}
        self._publish_ledger(set(self.owned))
        self._labels_known_until, self._goal = 0, (0, [])
        if self.owned:
            cursors = {number: partition.checkpoint.cursors for number, partition in self.owned.items()}
            for wait, tail in enumerate(self._tails):
                tail.follow({number: at.behind(len(self._tails))[wait] for number, at in cursors.items()})
            self._labels.follow(
                dict(enumerate(map(min, zip(*(at.labels for at in cursors.values()), strict=True))))
            )

    def process(self, polled: Polled) -> set[int]:
        if not self.owned:
            return set()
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
        for tail in self._tails:
            tail.poll()
        for number, partition in self.owned.items():
            backlog = partition.checkpoint.backlog
            evidence += self._follow_up(number, partition)
            changed |= {number} if partition.checkpoint.backlog > backlog else set()
        # Every look-up comes before the first send, which starts the transaction's clock.
        fed = {at: owned.labeller.feed.take(partial(self._recall, at)) for at, owned in self.owned.items()}
        for number, examples in fed.items():
            for message in EXAMPLES.pack(Examples.concat(examples), self._stamp) if examples else ():
                self.outbox.send(self.topics.labelled, message, partition=number % self._labelled_partitions)
        for message in EVIDENCE.pack(Evidence.concat(evidence), self._stamp) if evidence else ():
            self.outbox.send(self.topics.evidence, message, partition=0)
        for number in changed:
            self.owned[number].update_checkpoint()
        return self._exported(changed)

    def take_snapshots(self) -> set[int]:
        return self._exported(super().take_snapshots())

    def _first_checkpoint(self, partition: int) -> LabellerCheckpoint:
        has_run = self._evidence.ends()[0] and not any(
            map(self.group.committed, range(self._past.partitions))
        )
        start = self._past.starts()[partition]
        if start or has_run:
            what = (
                f"The labeller has no offset for partition {partition}, and cannot start from the beginning"
            )
            report_gap(self.settings, what)
        cursors = Cursors(start, start, self._labels.starts())
        return LabellerCheckpoint(fingerprint=self.fingerprint, replay_from=cursors.copy(), cursors=cursors)

    def _unpack(self, record: Record) -> tuple[Stamp, Decisions]:
        try:
            return DECISIONS.unpack(record.value, self.schema)
        except FormatError as error:
            raise Failure(f"{record.place}: {error}.") from None

    def _record(self, labeller: Labeller, records: Records, taught_from: int | None) -> list[Evidence]:
        evidence, logged = [], ((*self._unpack(record), record.offset) for record in records)
        for (cost, is_history), run in groupby(logged, lambda one: (one[0].cost, one[0].is_history)):
            _, batches, offsets = zip(*run, strict=True)
            places = np.repeat(offsets, list(map(len, batches)))
            places[places < (np.inf if taught_from is None else taught_from)] = NOWHERE
            evidence.append(labeller.record(Decisions.concat(batches), cost, places, is_history=is_history))
        return evidence

    def _recall(self, partition: int, offsets: Array) -> Iterator[Decisions]:
        kept = offsets[offsets >= self._past.starts()[partition]]
        if len(kept) < len(offsets) and self._time_to_warn():
            _log.warning(
                "%s no longer holds a labelled decision. Run: streamcs doctor", self.topics.decisions
            )
        for near in np.split(kept, np.flatnonzero(np.diff(kept) > _NEAR) + 1) if len(kept) else ():
            for records in self._past.read(partition, int(near[0]), int(near[-1]) + 1):
                yield from (self._unpack(record)[1] for record in records[np.isin(records.offset, near)])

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
                for message in dead_letters.messages():
                    self.outbox.send(self.topics.dead_letters, message)
                self.outbox.on_commit(partial(dead_letters.report, self.metrics))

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
        checkpoint, reached = partition.checkpoint, []
        before = checkpoint.cursors.behind(len(self._tails))
        for tail, wait, start in zip(self._tails, partition.labeller.waits, before, strict=True):
            due, end = tail.take(number, partition.offset, self._labels_known_until - wait.span)
            reached.append(max(start, end))
            checkpoint.backlog += (end > start) + sum(map(len, due)) + ROWS_PER_MESSAGE * len(due)
            if due:
                yield wait.step(Decisions.concat(due))
        checkpoint.cursors.vouched, checkpoint.cursors.tail = reached[0], reached[-1]

    def _exported(self, changed: set[int]) -> set[int]:
        if changed:
            self.outbox.on_commit(lambda: self._publish_ledger(changed))
        return changed

    def _publish_ledger(self, partitions: set[int]) -> None:
        for number in partitions:
            checkpoint = self.owned[number].checkpoint
            self.metrics.committed[number] = checkpoint.ledger, checkpoint.counts


def run_labeller(settings: WorkerSettings) -> int:
    return supervise("labeller", settings, LabellerMetrics(), LabellerLoop)
