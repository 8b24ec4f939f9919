"""The scorer worker: transactions in; alerts, the decision log and dead letters out."""

import logging
import time
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.featuriser import layout_of
from streamcs.features.shared_activity import EntityEvents
from streamcs.intake.stream_time import capped
from streamcs.policy.what_if import with_challenger
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Mark, Transactions
from streamcs.rules.rulebook import Rulebook
from streamcs.schema import Schema
from streamcs.scoring.scorer import PartitionRows, Scorer

from ..errors import Failure
from ..feature_sets import FeatureSets
from ..kafka.blobs import Blob
from ..kafka.cluster import LARGE_FETCH, Cluster
from ..kafka.group import Position
from ..kafka.reader import Polled, Reader, report_gap
from ..kafka.records import Records
from ..memory import keep_freed_memory
from ..messages.alerts import AlertWriter, encode, scores
from ..messages.answers import DECIDED_BEFORE, answer, keys_of
from ..messages.intake import Intake
from ..messages.stored_batches import DECISIONS, Stamp
from ..models.follower import Ensembles, Follower
from ..monitoring.health import Health
from ..monitoring.key_watch import KeyWatch
from ..monitoring.metrics import ScorerMetrics
from ..rules.follower import RuleFollower
from ..rules.inbox import Inbox
from ..settings import WorkerSettings
from ..timing import Every, wall_time
from .activity import ActivityExchange
from .checkpoints import Checkpoint, read_checkpoint
from .loop import ROWS_PER_MESSAGE, Loop, Partition
from .requests import Requests, marked
from .shared_history import SharedHistory
from .supervision import Worker
from .warm_up import warm_up

_log = logging.getLogger(__name__)


class ScorerCheckpoint(Checkpoint, kw_only=True):
    replay_from: int = 0  # offsets in the decision log
    log_end: int = 0
    replay_origin: int = 0  # the input offset at the snapshot
    # Entity risk and activity are the same in every scorer, so only partition 0 keeps a snapshot of them.
    risk: Blob | None = None
    risk_offset: int = 0
    activity_offset: int | None = None
    lists_offset: int | None = None


class ScorerPartition(Partition[ScorerCheckpoint]):
    def __init__(
        self, offset: int, checkpoint: ScorerCheckpoint, scorer: Scorer, requests: Requests | None = None
    ) -> None:
        super().__init__(offset, checkpoint)
        self.scorer, self.requests = scorer, requests or Requests()

    def __len__(self) -> int:
        return len(self.scorer.featuriser.velocity)

    def snapshot(self) -> dict[str, Any]:
        self.checkpoint.replay_from, self.checkpoint.replay_origin = self.checkpoint.log_end, self.offset
        return self.scorer.arrays() | self.requests.arrays()


class ScorerLoop(Loop[ScorerPartition]):
    role, fetch_options = "scorer", LARGE_FETCH

    def __init__(self, cluster: Cluster, health: Health, metrics: ScorerMetrics) -> None:
        features = FeatureSets(cluster)
        schema, settings, topics = features.schema, cluster.settings, cluster.topics
        self._alerts = AlertWriter(schema, settings)
        self._intake = Intake(schema, settings, health.pause, self._alerts.raw_fields)
        self._rules = RuleFollower(cluster, features, metrics, health.beat)
        self._inbox = Inbox(cluster, features, metrics, health.beat)
        self._partitions = cluster.partitions(topics.transactions)
        for topic in filter(None, (topics.alerts, topics.dead_letters, topics.state, topics.scores)):
            cluster.partitions(topic)
        self._decision_log = Reader(cluster, topics.decisions, health.beat)
        self._shared = SharedHistory(cluster, features, health.beat)
        warm_up(health.beat)
        self._follower = Follower(cluster, features, metrics)
        super().__init__(cluster, topics.transactions, features, health, metrics)
        self.metrics = metrics
        if not schema.numbers and not schema.categories:
            _log.warning("No numbers or categories are set, so other fields are not used. Run: streamcs init")
        self._keys = KeyWatch() if schema.entities and self._partitions > 1 else None
        self._time_for_news, self._time_to_warn = Every(0.1), Every(60)
        if schema.entities:
            saved = read_checkpoint(self.last_positions()(0), ScorerCheckpoint, features, settings)
            saved = saved or ScorerCheckpoint(fingerprint=self.fingerprint)
            self.load_snapshot(saved.risk, self._shared.load)
            self._shared.catch_up(saved.risk_offset, saved.activity_offset)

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
        self.load_snapshot(checkpoint.snapshot, scorer.load, (requests := Requests()).load)
        seen = checkpoint.replay_origin - 1
        for records in self._decision_log.read(partition, checkpoint.replay_from, checkpoint.log_end):
            logged = Decisions.concat(
                [DECISIONS.unpack(record.value, self.schema, self.features.find)[1] for record in records]
            )
            # At least once, a record can be in the log twice.
            highest = np.maximum.accumulate(np.append(seen, logged.offset))
            scorer.replay(
                logged := logged[(logged.offset > highest[:-1]) & (logged.offset < committed.offset)]
            )
            requests.retries(logged.id_hash, logged.marks, logged.scored_at)
            seen = highest[-1]
        return ScorerPartition(committed.offset, checkpoint, scorer, requests)

    def on_ownership(self) -> None:
        self.metrics.set_lag(self.group.topic, {})
        if 0 in self.owned:
            self._inbox.follow(self.owned[0].checkpoint.lists_offset)

    def report_progress(self) -> None:
        super().report_progress()
        if self.schema.entities:
            self.metrics.set_lag(self.topics.evidence, self._shared.evidence.reader.last_seen_lags())

    def process(self, polled: Polled) -> set[int]:
        judges, changed = self._follower.ensembles, self._read_news() if self._time_for_news() else set()
        if not polled:
            return changed
        rulebook = self._rules.rulebook
        self._intake.show((*self._alerts.raw_fields, *(rulebook.fields if rulebook else ())))
        records = Records.concat([fetch.records for fetch in polled.values()])
        transactions, dead_letters = self._intake.transactions(records)
        for message in dead_letters.messages():
            self.outbox.send(self.topics.dead_letters, message)
        self.outbox.on_commit(lambda: dead_letters.report(self.metrics))
        transactions = marked(transactions, records := dead_letters.others)
        if len(retried := transactions.id_hash[is_retry := self._retries(transactions, records)]):
            transactions, records = transactions[~is_retry], records[~is_retry]
        if len(transactions):
            self._send(
                transactions, self._score(transactions, records, judges, rulebook), records, judges.champion
            )
        for key in keys_of(retried):  # after this batch's answers, one of which may be to the first try
            self.outbox.send(self.topics.answers, DECIDED_BEFORE, key, partition=0)
        return changed | set(polled)

    def take_snapshots(self) -> set[int]:
        shared = self._shared
        if 0 not in self.owned or not self.is_snapshot_due(shared.backlog, len(shared), shared.snapshot_at):
            return super().take_snapshots()
        checkpoint = self.owned[0].checkpoint
        arrays, checkpoint.risk_offset, checkpoint.activity_offset = shared.snapshot()
        checkpoint.risk = self.save_snapshot("risk", arrays, checkpoint.risk)
        return {0} | super().take_snapshots()

    def _read_news(self) -> set[int]:
        if self.schema.entities:
            self._shared.poll()
        self._rules.poll()
        if 0 in self.owned and (offset := self._inbox.forward(self.outbox)):
            self.owned[0].checkpoint.lists_offset = offset
            return {0}
        return set()

    def _share(self, exchange: ActivityExchange, rows: Transactions, partitions: Array, now: Array) -> None:
        turns = np.zeros(max(self.owned) + 1, np.int64)
        turns[[*self.owned]] = [partition.checkpoint.log_end for partition in self.owned.values()]
        time = capped(rows.time, now)
        exchange.share(
            EntityEvents(partitions, rows.offset, turns[partitions], rows.entities, time, rows.amount)
        )

    def _retries(self, rows: Transactions, records: Records) -> Array:
        now, is_retry = np.full(len(rows), wall_time()), np.zeros(len(rows), bool)
        for number, some in _by_partition(records) if (rows.marks & Mark.ASKED).any() else ():
            is_retry[some] = self.owned[number].requests.retries(
                rows.id_hash[some], rows.marks[some], now[some]
            )
        return is_retry

    def _score(
        self, transactions: Transactions, records: Records, judges: Ensembles, rulebook: Rulebook | None
    ) -> Decisions:
        (ensemble, challenger, contest), shared, cost = judges, self._shared, self.settings.cost
        version = self._rules.published.version
        stamp = Stamp(self.fingerprint, ensemble.version, shared.evidence.offset, cost, rules=version)
        now, stretches, activity = np.full(len(records), wall_time()), [*_by_partition(records)], None
        if exchange := shared.exchange:
            self._share(exchange, transactions, records.partition, now)
            answers = [
                exchange.activity.answers(number, transactions.offset[some]) for number, some in stretches
            ]
            activity = np.concatenate(answers)
        partitions = [PartitionRows(self.owned[number].scorer, some) for number, some in stretches]
        scorer = partitions[0].scorer
        decisions = scorer.score(
            transactions,
            ensemble,
            shared.evidence.risk,
            now,
            rulebook=rulebook,
            activity=activity,
            partitions=partitions,
        )
        if challenger:
            probability = challenger.probability(decisions)
            decisions = with_challenger(decisions, probability, contest, scorer.policy.prices)
        messages = list[tuple[int, int, bytes]]()
        for number, some in stretches:
            self.owned[number].checkpoint.backlog += some.stop - some.start + ROWS_PER_MESSAGE
            messages += (
                (turn, number, one) for turn, one in enumerate(DECISIONS.pack(decisions[some], stamp))
            )
        for _, number, message in sorted(messages):  # in turns, since a request takes one of each partition
            self.outbox.send(self.topics.decisions, message, partition=number)
        return decisions

    def _send(
        self, transactions: Transactions, decisions: Decisions, records: Records, ensemble: Ensemble
    ) -> None:
        if len(asked := np.flatnonzero(decisions.marks & Mark.ASKED)):
            explained, some = (
                self._alerts.explained(transactions, decisions, ensemble, asked),
                decisions[asked],
            )
            for key, score, why in zip(
                keys_of(some.id_hash), scores(some, ensemble.version), explained, strict=True
            ):
                self.outbox.send(self.topics.answers, encode(answer(score, why)), key, partition=0)
        for alert in self._alerts.alerts(transactions, decisions, ensemble):
            self.outbox.send(self.topics.alerts, encode(alert), alert.id.encode())
        if self.topics.scores:
            for score in scores(decisions, ensemble.version):
                self.outbox.send(self.topics.scores, encode(score), score.id.encode())
        self.outbox.on_commit(lambda: self._count(transactions, decisions, records, ensemble))
        for number, written in self.outbox.flush(self.topics.decisions).items():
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


def _by_partition(records: Records) -> Iterator[tuple[int, slice]]:
    for start, end in pairwise(np.flatnonzero(np.diff(records.partition, prepend=-1, append=-1)).tolist()):
        yield records.partition.item(start), slice(start, end)


def worker(settings: WorkerSettings) -> Worker:
    keep_freed_memory()
    metrics = ScorerMetrics(layout_of(Schema.of(settings)), settings.cost)
    return Worker(metrics, partial(ScorerLoop, metrics=metrics))
