"""The scorer worker: transactions in; alerts, the decision log and dead letters out."""

import logging
import time
from itertools import pairwise
from typing import Any

import numpy as np

from streamcs.columns.batches import Decisions, Transactions
from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.featuriser import layout_of
from streamcs.schema import Schema
from streamcs.scoring.scorer import Scorer
from workers.errors import Failure
from workers.feature_sets import FeatureSets
from workers.kafka.blobs import Blob
from workers.kafka.cluster import Cluster
from workers.kafka.group import Position
from workers.kafka.reader import Polled, Reader, report_gap
from workers.kafka.records import Records
from workers.messages.alerts import AlertWriter, encode, scores
from workers.messages.intake import Intake
from workers.messages.stored_batches import DECISIONS, Stamp
from workers.models.follower import Follower
from workers.monitoring.health import Health
from workers.monitoring.key_watch import KeyWatch
from workers.monitoring.metrics import ScorerMetrics
from workers.services.checkpoints import Checkpoint, read_checkpoint
from workers.services.evidence import EvidenceFollower
from workers.services.loop import ROWS_PER_MESSAGE, Loop, Partition
from workers.services.supervision import supervise
from workers.services.warm_up import warm_up
from workers.settings import WorkerSettings
from workers.timing import Every, wall_time

_log = logging.getLogger(__name__)


class ScorerCheckpoint(Checkpoint, kw_only=True):
    replay_from: int = 0  # offsets in the decision log
    log_end: int = 0
    replay_origin: int = 0  # the input offset at the snapshot
    # Entity risk is the same in every scorer, so only partition 0 keeps a snapshot of it.
    risk: Blob | None = None
    risk_offset: int = 0


class ScorerPartition(Partition[ScorerCheckpoint]):
    def __init__(self, offset: int, checkpoint: ScorerCheckpoint, scorer: Scorer) -> None:
        super().__init__(offset, checkpoint)
        self.scorer = scorer

    def __len__(self) -> int:
        return len(self.scorer.featuriser.velocity)

    def snapshot(self) -> dict[str, Any]:
        self.checkpoint.replay_from, self.checkpoint.replay_origin = self.checkpoint.log_end, self.offset
        return self.scorer.arrays()


class ScorerLoop(Loop[ScorerPartition]):
    role = "scorer"

    def __init__(self, cluster: Cluster, health: Health, metrics: ScorerMetrics) -> None:
        features = FeatureSets(cluster)
        schema, settings, topics = features.schema, cluster.settings, cluster.topics
        self._alerts = AlertWriter(schema, settings)
        self._intake = Intake(schema, settings, health.pause, self._alerts.shown)
        self._partitions = cluster.partitions(topics.transactions)
        for topic in filter(None, (topics.alerts, topics.dead_letters, topics.state, topics.scores)):
            cluster.partitions(topic)
        self._decision_log = Reader(cluster, topics.decisions, health.beat)
        # One partition carries the whole fleet's evidence, and it is fetched once per batch.
        evidence = Reader(cluster, topics.evidence, health.beat, max_partition_fetch_bytes=8 << 20)
        self._evidence = EvidenceFollower(evidence, features, settings.time_to_mature)
        warm_up(health.beat)
        self._follower = Follower(cluster, features, metrics)
        super().__init__(cluster, topics.transactions, features, health, metrics)
        self.metrics = metrics
        if not schema.numbers and not schema.categories:
            _log.warning("No numbers or categories are set, so other fields are not used. Run: streamcs init")
        self._keys = KeyWatch() if schema.entities and self._partitions > 1 else None
        self._time_for_evidence, self._time_to_warn = Every(0.1), Every(60)
        if schema.entities:
            if checkpoint := read_checkpoint(self.last_positions()(0), ScorerCheckpoint, features, settings):
                self.load(checkpoint.risk, self._evidence.risk.load)
            self._evidence.catch_up(checkpoint.risk_offset if checkpoint else 0)

    def restore(self, partition: int, committed: Position | None) -> ScorerPartition:
        if partition >= self._decision_log.partitions:
            raise Failure(f"{self.topics.decisions} needs as many partitions as {self.topics.transactions}.")
        scorer = Scorer(self.schema, self.settings, partition, self._partitions)
        checkpoint = read_checkpoint(committed, ScorerCheckpoint, self.features, self.settings)
        if not committed or not checkpoint:
            end = self._decision_log.ends()[partition]
            if end and committed is None:
                what = f"Partition {partition} was scored, but its checkpoint is gone, so alerts would repeat"
                report_gap(self.settings, what)
            offset = committed.offset if committed else self.group.first_offset(partition)
            first = ScorerCheckpoint(
                fingerprint=self.fingerprint, replay_from=end, log_end=end, replay_origin=offset
            )
            return ScorerPartition(offset, first, scorer)
        self.load(checkpoint.snapshot, scorer.load)
        seen = checkpoint.replay_origin - 1
        for records in self._decision_log.read(partition, checkpoint.replay_from, checkpoint.log_end):
            logged = Decisions.concat(
                [DECISIONS.unpack(record.value, self.schema, self.features.find)[1] for record in records]
            )
            # At least once, a record can be in the log twice.
            highest = np.maximum.accumulate(np.append(seen, logged.origin))
            scorer.recall(logged[(logged.origin > highest[:-1]) & (logged.origin < committed.offset)])
            seen = highest[-1]
        return ScorerPartition(committed.offset, checkpoint, scorer)

    def on_ownership(self) -> None:
        self.metrics.set_lag(self.group.topic, {})

    def measure_lag(self) -> None:
        super().measure_lag()
        if self.schema.entities and (lags := self._evidence.reader.lags()):
            self.metrics.set_lag(self.topics.evidence, lags)

    def process(self, polled: Polled) -> set[int]:
        ensemble = self._follower.ensemble
        if self.schema.entities and self._time_for_evidence():
            self._evidence.poll()
        if not polled:
            return set()
        records = Records.concat([fetch.records for fetch in polled.values()])
        transactions, dead_letters = self._intake.transactions(records)
        for message in dead_letters.messages():
            self.outbox.send(self.topics.dead_letters, message)
        self.outbox.on_commit(lambda: dead_letters.report(self.metrics))
        if len(transactions):
            self._score(transactions, dead_letters.others, ensemble)
        return set(polled)

    def take_snapshots(self) -> set[int]:
        evidence = self._evidence
        if 0 not in self.owned or not self.is_due(evidence.backlog, len(evidence.risk), evidence.saved_at):
            return super().take_snapshots()
        checkpoint = self.owned[0].checkpoint
        checkpoint.risk = self.save("risk", evidence.risk.arrays(), checkpoint.risk)
        checkpoint.risk_offset, evidence.backlog, evidence.saved_at = evidence.offset, 0, time.time()
        return {0} | super().take_snapshots()

    def _score(self, transactions: Transactions, records: Records, ensemble: Ensemble) -> None:
        stamp = Stamp(self.fingerprint, ensemble.version, self._evidence.offset, self.settings.cost)
        now, batches = np.full(len(records), wall_time()), []
        for start, end in pairwise(
            np.flatnonzero(np.diff(records.partition, prepend=-1, append=-1)).tolist()
        ):
            partition, rows = self.owned[number := records.partition.item(start)], transactions[start:end]
            batches.append(partition.scorer.score(rows, ensemble, self._evidence.risk, now[start:end]))
            partition.checkpoint.backlog += len(rows) + ROWS_PER_MESSAGE
            for message in DECISIONS.pack(batches[-1], stamp):
                self.outbox.send(self.topics.decisions, message, partition=number)
        decisions = Decisions.concat(batches)
        for alert in self._alerts.alerts(transactions, decisions, ensemble):
            self.outbox.send(self.topics.alerts, encode(alert), alert.id.encode())
        if self.topics.scores:
            for score in scores(decisions, ensemble.version):
                self.outbox.send(self.topics.scores, encode(score), score.id.encode())
        self.outbox.on_commit(lambda: self._count(transactions, decisions, records, ensemble))
        for number, written in self.outbox.settle(self.topics.decisions).items():
            checkpoint = self.owned[number].checkpoint
            if checkpoint.replay_from == checkpoint.log_end:  # which is a commit marker, and may be long gone
                checkpoint.replay_from = written.start
            checkpoint.log_end = written.stop

    def _count(
        self, transactions: Transactions, decisions: Decisions, records: Records, ensemble: Ensemble
    ) -> None:
        self.metrics.latency.observe(time.time() - records.timestamp / 1000)
        self.metrics.count(decisions, ensemble)
        if self._keys and (miskeyed := self._keys.miskeyed(transactions, records)):
            self.metrics.miskeyed.inc(miskeyed)
            if self._time_to_warn():
                _log.error(
                    "%s is not keyed by %s, so each partition sees only part of an entity's history, and the "
                    "velocity features are wrong. Key the records by that entity, or run: streamcs doctor",
                    self.topics.transactions,
                    self.settings.entity[0],
                )


def run_scorer(settings: WorkerSettings) -> int:
    metrics = ScorerMetrics(layout_of(Schema.of(settings)), settings.cost)
    return supervise("scorer", settings, metrics, ScorerLoop)
