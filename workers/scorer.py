"""The scorer worker: transactions in; alerts, the decision log and dead letters out."""

import logging
import time
from typing import Any

import numpy as np

from streamcs.batches import Decisions, Evidence, Transactions
from streamcs.errors import FormatError
from streamcs.features.risk import EntityRisk
from streamcs.learning.ensemble import Ensemble
from streamcs.logs import DECISIONS, EVIDENCE, Stamp
from streamcs.schema import Schema
from streamcs.scorer import Scorer
from workers import messages
from workers.errors import Failure
from workers.health import Health
from workers.intake import Intake
from workers.kafka.blobs import Blob
from workers.kafka.cluster import Cluster
from workers.kafka.loop import ROWS_PER_MESSAGE, Checkpoint, Loop, Partition
from workers.kafka.reader import Polled, Reader, Record, report_gap
from workers.keying import KeyWatch
from workers.metrics import ScorerMetrics
from workers.models.follower import Follower
from workers.settings import WorkerSettings
from workers.supervision import supervise
from workers.timing import Every, wall_time
from workers.warm_up import warm_up

_log = logging.getLogger(__name__)


class ScorerCheckpoint(Checkpoint, kw_only=True):
    replay_from: int  # offsets in the decision log
    log_end: int
    replay_origin: int  # the input offset at the snapshot
    # Entity risk is the same in every scorer, so only partition 0 keeps a snapshot of it.
    risk: Blob | None = None
    risk_offset: int = 0


class ScorerPartition(Partition[ScorerCheckpoint]):
    def __init__(self, offset: int, checkpoint: ScorerCheckpoint, scorer: Scorer) -> None:
        super().__init__(offset, checkpoint)
        self.scorer = scorer

    def __len__(self) -> int:
        return len(self.scorer.velocity)

    def snapshot(self) -> dict[str, Any]:
        self.checkpoint.replay_from, self.checkpoint.replay_origin = self.checkpoint.log_end, self.offset
        return self.scorer.arrays()


class ScorerLoop(Loop[ScorerPartition]):
    role = "scorer"

    def __init__(self, cluster: Cluster, health: Health, metrics: ScorerMetrics) -> None:
        schema, settings, topics = Schema.of(cluster.settings), cluster.settings, cluster.topics
        self._alerts = messages.AlertWriter(schema, settings)
        self._intake = Intake(schema, settings, health.pause, self._alerts.shown)
        self._partitions = cluster.partitions(topics.transactions)
        for topic in filter(None, (topics.alerts, topics.dead_letters, topics.state, topics.scores)):
            cluster.partitions(topic)
        self._decision_log = Reader(cluster, topics.decisions, health.beat)
        # One partition carries the whole fleet's evidence, and it is fetched once per batch.
        self._evidence = Reader(cluster, topics.evidence, health.beat, max_partition_fetch_bytes=8 << 20)
        warm_up(health.beat)
        self._follower = Follower(cluster, schema.layout, metrics)
        super().__init__(cluster, topics.transactions, health, metrics)
        self.metrics = metrics
        if not schema.numbers and not schema.categories:
            _log.warning("No numbers or categories are set, so other fields are not used. Run: streamcs init")
        self._keys = KeyWatch() if schema.entities and self._partitions > 1 else None
        self._time_for_evidence, self._time_to_warn = Every(0.1), Every(60)
        self._risk, self._risk_offset, self._risk_backlog = EntityRisk(schema), 0, 0
        self._risk_saved_at = time.time()
        if schema.entities:
            self._restore_risk()

    def restore(self, partition: int, committed: Any) -> ScorerPartition:
        if partition >= self._decision_log.partitions:
            raise Failure(f"{self.topics.decisions} needs as many partitions as {self.topics.transactions}.")
        scorer = Scorer(self.schema, self.settings, partition, self._partitions)
        checkpoint = self.read_checkpoint(committed, ScorerCheckpoint)
        if checkpoint is None:
            end = self._decision_log.ends()[partition]
            if end and committed is None:
                what = f"Partition {partition} was scored, but its offset expired, so alerts would repeat"
                report_gap(self.settings, what)
            offset = committed.offset if committed else self.group.first_offset(partition)
            fingerprint = self.schema.layout.fingerprint
            first = ScorerCheckpoint(
                fingerprint=fingerprint, replay_from=end, log_end=end, replay_origin=offset
            )
            return ScorerPartition(offset, first, scorer)
        self.load(checkpoint.snapshot, scorer.load)
        seen = checkpoint.replay_origin - 1
        for records in self._decision_log.read(partition, checkpoint.replay_from, checkpoint.log_end):
            logged = Decisions.concat([DECISIONS.unpack(record.value, self.schema)[1] for record in records])
            # At least once, a record can be in the log twice.
            highest = np.maximum.accumulate(np.append(seen, logged.origin))
            scorer.recall(logged[(logged.origin > highest[:-1]) & (logged.origin < committed.offset)])
            seen = highest[-1]
        return ScorerPartition(committed.offset, checkpoint, scorer)

    def on_ownership(self) -> None:
        self.metrics.set_lag(self.group.topic, {})

    def measure_lag(self) -> None:
        super().measure_lag()
        if self.schema.entities:
            self.metrics.set_lag(self.topics.evidence, self._evidence.lags())

    def process(self, polled: Polled) -> set[int]:
        ensemble = self._follower.ensemble
        if self.schema.entities and self._time_for_evidence():
            self._learn(self._evidence.poll().get(0, []))
        if not polled:
            return set()
        records = [record for some in polled.values() for record in some]
        transactions, dead_letters = self._intake.transactions(records)
        for message in dead_letters.messages():
            self.outbox.send(self.topics.dead_letters, message)
        self.outbox.on_commit(lambda: dead_letters.report(self.metrics))
        if len(transactions):
            self._score(transactions, polled, records, ensemble)
        return set(polled)

    def take_snapshots(self) -> set[int]:
        if 0 not in self.owned or not self.is_due(self._risk_backlog, len(self._risk), self._risk_saved_at):
            return super().take_snapshots()
        checkpoint = self.owned[0].checkpoint
        checkpoint.risk = self.save("risk", self._risk.arrays(), checkpoint.risk)
        checkpoint.risk_offset, self._risk_backlog, self._risk_saved_at = self._risk_offset, 0, time.time()
        return {0} | super().take_snapshots()

    def _score(
        self, transactions: Transactions, polled: Polled, records: list[Record], ensemble: Ensemble
    ) -> None:
        offsets = np.array([record.offset for record in records])[transactions.origin]
        bounds = np.searchsorted(transactions.origin, np.cumsum([0, *map(len, polled.values())])).tolist()
        stamp = Stamp(self.schema.layout.fingerprint, ensemble.version, self._risk_offset, self.settings.cost)
        scored, now, batches, logged = transactions.having(origin=offsets), wall_time(), [], {}
        for number, start, end in zip(polled, bounds, bounds[1:], strict=False):
            if start == end:
                continue
            partition = self.owned[number]
            batches.append(
                partition.scorer.score(scored[start:end], ensemble, self._risk, np.full(end - start, now))
            )
            partition.checkpoint.backlog += end - start + ROWS_PER_MESSAGE
            for message in DECISIONS.pack(batches[-1], stamp):
                logged[number] = self.outbox.send(self.topics.decisions, message, partition=number)
        decisions = Decisions.concat(batches)
        for alert in self._alerts.alerts(transactions, decisions, ensemble):
            self.outbox.send(self.topics.alerts, messages.encode(alert), alert.id.encode())
        if self.topics.scores:
            for score in messages.scores(decisions, ensemble.version):
                self.outbox.send(self.topics.scores, messages.encode(score), score.id.encode())
        self.outbox.on_commit(lambda: self._count(transactions, decisions, records, ensemble))
        self.outbox.settle()
        for number, sent in logged.items():
            self.owned[number].checkpoint.log_end = sent.value.offset + 1

    def _count(
        self, transactions: Transactions, decisions: Decisions, records: list[Record], ensemble: Ensemble
    ) -> None:
        self.metrics.latency.observe(time.time() - np.array([record.timestamp for record in records]) / 1000)
        self.metrics.count(decisions, ensemble)
        if self._keys and (miskeyed := self._keys.miskeyed(transactions, records)):
            self.metrics.miskeyed.inc(miskeyed)
            if self._time_to_warn():
                _log.error(
                    "%s is not keyed by %s, so each partition sees only part of an entity's history, and the "
                    "velocity features are wrong. Key the records by that entity.",
                    self.topics.transactions,
                    self.settings.entity[0],
                )

    def _restore_risk(self) -> None:
        if checkpoint := self.read_checkpoint(self.group.committed(0), ScorerCheckpoint):
            self.load(checkpoint.risk, self._risk.load)
            self._risk_offset = checkpoint.risk_offset
        for records in self._evidence.read(0, self._risk_offset, self._evidence.ends()[0]):
            self._learn(records)
        self._evidence.follow({0: self._risk_offset})

    def _learn(self, records: list[Record]) -> None:
        batches = []
        for record in records:
            try:
                batches.append(EVIDENCE.unpack(record.value, self.schema)[1])
            except FormatError as error:
                _log.error("Skipped offset %d of %s: %s.", record.offset, record.topic, error)
            self._risk_offset = record.offset + 1
        if batches:
            self._risk.learn(Evidence.concat(batches))
            self._risk_backlog += sum(map(len, batches)) + ROWS_PER_MESSAGE * len(batches)


def run_scorer(settings: WorkerSettings) -> int:
    metrics = ScorerMetrics(Schema.of(settings).layout, settings.cost)
    return supervise(
        "scorer", settings, metrics, lambda cluster, health: ScorerLoop(cluster, health, metrics)
    )
