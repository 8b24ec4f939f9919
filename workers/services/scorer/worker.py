"""The scorer worker: transactions in; alerts, answers, the decision log and dead letters out."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.featuriser import layout_of
from streamcs.features.shared_activity import EntityEvents
from streamcs.intake.stream_time import capped
from streamcs.policy.prices import Prices
from streamcs.policy.what_if import with_challenger
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Mark
from streamcs.schema import Schema
from streamcs.scoring.bulletin import Bulletin
from streamcs.scoring.retries import Tries, retry_keys
from streamcs.scoring.scorer import PartitionRows, Scorer

from ...errors import Failure
from ...feature_sets import FeatureSets
from ...kafka.cluster import Cluster
from ...kafka.group import Position
from ...kafka.reader import Polled, report_gap
from ...kafka.records import Records
from ...memory import keep_freed_memory
from ...messages import answers
from ...messages.answers import Told
from ...messages.heartbeats import HeartbeatSender
from ...messages.incidents import IncidentReader
from ...messages.intake import TopicIntake
from ...messages.stored_batches import DECISIONS, Stamp
from ...models.follower import Ensembles, ModelFollower
from ...monitoring.health import Health
from ...monitoring.key_watch import KeyWatch
from ...monitoring.metrics import ScorerMetrics
from ...rules.follower import RuleFollower
from ...rules.inbox import Inbox
from ...settings import WorkerSettings
from ...timing import Every, wall_time
from ..loop.checkpoints import read_checkpoint
from ..loop.decision_log import DecisionReader
from ..loop.loop import ROWS_PER_MESSAGE, Loop
from ..loop.supervision import Worker
from ..loop.warm_up import warm_up
from .corrections import Corrections, Decided
from .outputs import PolledTransactions, ScorerOutputs
from .partition import ScorerCheckpoint, ScorerPartition
from .shared_history import SharedHistory

_log = logging.getLogger(__name__)


class ScorerLoop(Loop[ScorerPartition]):
    """The owner of partition 0 also does what only one scorer need do: it takes the snapshots of the
    shared history, and forwards the lists topic to the rules topic."""

    role = "scorer"

    def __init__(self, cluster: Cluster, health: Health, metrics: ScorerMetrics) -> None:
        features = FeatureSets(cluster)
        schema = features.schema
        topics = cluster.topics
        cluster.require(topics.alerts, topics.answers, topics.dead_letters, topics.state, topics.scores)
        cluster.require(topics.incidents)
        self.metrics = metrics
        self._prices = Prices.of(cluster.settings)
        self._partitions = cluster.partitions(topics.transactions)
        self._outputs = ScorerOutputs(cluster, schema)
        self._intake = TopicIntake(schema, cluster.settings, health.pause, self._outputs.raw_fields)
        self._rules = RuleFollower(cluster, features, metrics, health.beat)
        self._list_changes = Inbox(cluster, features, metrics, health.beat)
        self._decision_log = DecisionReader(cluster, features, health.beat)
        self._corrections = Corrections(schema, cluster.settings, self._decision_log)
        self._shared = SharedHistory(cluster, features, health.beat)
        self._incidents = IncidentReader(cluster, health.beat)
        self._bulletin = Bulletin(self._incidents.read_all())
        self._heartbeats = HeartbeatSender(cluster)
        self._key_watch = KeyWatch() if schema.entities and self._partitions > 1 else None
        self._time_for_updates = Every(0.1)
        self._time_to_warn = Every(60)
        warm_up(health.beat)
        self._models = ModelFollower(cluster, features, metrics)
        super().__init__(cluster, topics.transactions, features, health, metrics)
        if not schema.numbers and not schema.categories:
            _log.warning("No numbers or categories are set, so other fields are not used. Run: streamcs init")
        if schema.entities or self._shared.slots:
            self._restore_shared_history()

    def restore(self, partition: int, committed: Position | None) -> ScorerPartition:
        restored = self._restored(partition, committed)
        if self._shared.slots:
            self._shared.slots.share_with(
                restored.scorer.policy, partition, lambda: restored.checkpoint.log_end
            )
        return restored

    def _restored(self, partition: int, committed: Position | None) -> ScorerPartition:
        if partition >= self._decision_log.reader.partitions:
            raise Failure(f"{self.topics.decisions} needs as many partitions as {self.topics.transactions}.")
        scorer = Scorer(self.schema, self.settings)
        checkpoint = read_checkpoint(committed, ScorerCheckpoint, self.features, self.settings)
        if not committed or not checkpoint:
            return self._first_state(partition, committed, scorer)
        restored = ScorerPartition(committed.offset, checkpoint, scorer, self.schema)
        self.load_snapshot(checkpoint.snapshot, restored.load)
        restored.replay(self._decision_log.read(partition, checkpoint.replay_from, checkpoint.log_end))
        return restored

    def on_ownership(self) -> None:
        if 0 in self.owned:
            self._list_changes.follow(self.owned[0].checkpoint.lists_offset)

    def process(self, polled: Polled) -> set[int]:
        ensembles = self._models.ensembles
        changed = self._read_updates() if self._time_for_updates() else set()
        if not polled:
            return changed
        records = Records.concat([fetch.records for fetch in polled.values()])
        if len(records):
            logs = [(self.topics.decisions, number) for number, fetch in polled.items() if len(fetch.records)]
            self.outbox.begin(logs + self._outputs.likely_partitions(records))
        self._decide(self._parse(records), ensembles)
        return changed | set(polled)

    def report_progress(self) -> None:
        super().report_progress()
        self._heartbeats.send(self.owned)
        if self.schema.entities:
            self.metrics.set_lag(self.topics.evidence, self._shared.evidence.reader.last_seen_lags())

    def take_snapshots(self) -> set[int]:
        shared = self._shared
        is_due = self.is_snapshot_due(shared.backlog, shared.longest_replay, shared.snapshot_at)
        if 0 not in self.owned or not is_due:
            return super().take_snapshots()
        snapshot = shared.snapshot()
        checkpoint = self.owned[0].checkpoint
        checkpoint.shared_snapshot = self.save_snapshot("risk", snapshot.arrays, checkpoint.shared_snapshot)
        checkpoint.evidence_offset = snapshot.evidence_offset
        checkpoint.activity_offset = snapshot.activity_offset
        checkpoint.budget_offset = snapshot.budget_offset
        return {0} | super().take_snapshots()

    def _restore_shared_history(self) -> None:
        committed = self.last_positions()(0)
        saved = read_checkpoint(committed, ScorerCheckpoint, self.features, self.settings)
        saved = saved or ScorerCheckpoint(fingerprint=self.fingerprint)
        self.load_snapshot(saved.shared_snapshot, self._shared.load)
        self._shared.catch_up(saved.evidence_offset, saved.activity_offset, saved.budget_offset)

    def _first_state(self, partition: int, committed: Position | None, scorer: Scorer) -> ScorerPartition:
        log_end = self._decision_log.reader.ends()[partition]
        if log_end and committed is None:
            what = f"Partition {partition} was scored, but its checkpoint is gone, so alerts would repeat"
            report_gap(self.settings, what)
        offset = committed.offset if committed else self.group.first_offset(partition)
        checkpoint = ScorerCheckpoint(
            fingerprint=self.fingerprint,
            replay_from=log_end,
            log_end=log_end,
            input_offset_at_snapshot=offset,
        )
        return ScorerPartition(offset, checkpoint, scorer, self.schema)

    def _read_updates(self) -> set[int]:
        """Take in new evidence, activity, incidents, rules and lists. Returns the partitions to commit."""
        if self.schema.entities or self._shared.slots:
            self._shared.poll()
        self._rules.poll()
        if self._incidents.poll():
            self._bulletin = Bulletin(self._incidents.incidents.values())
        if 0 in self.owned:
            lists_offset = self._list_changes.forward(self.outbox, self._rules.published.lists)
            if lists_offset:
                self.owned[0].checkpoint.lists_offset = lists_offset
                return {0}
        return set()

    def _parse(self, records: Records) -> PolledTransactions:
        """The records that can be scored. The others are sent as dead letters."""
        rulebook = self._rules.rulebook
        rule_fields = rulebook.fields if rulebook else ()
        self._intake.show((*self._outputs.raw_fields, *rule_fields))
        transactions, dead_letters = self._intake.transactions(records)
        for message in dead_letters.messages():
            self.outbox.send(self.topics.dead_letters, message)
        self.outbox.on_commit(partial(dead_letters.report, self.metrics))

        readable = dead_letters.others
        is_from_gateway = readable.with_header(answers.HEADER)
        if is_from_gateway.any():
            marks = transactions.marks | is_from_gateway * np.uint16(Mark.ASKED)
            transactions = transactions.having(marks=marks)
        return PolledTransactions(transactions, readable)

    def _decide(self, batch: PolledTransactions, ensembles: Ensembles) -> None:
        """Score what is new, follow what the gateway's callers were told, and send all that comes of it."""
        now = wall_time()
        is_retry = self._find_retries(batch, now)
        last_words = self._corrections.last_words(batch, is_retry)

        decided = []
        first_tries = batch.rows(~is_retry) if is_retry.any() else batch
        if len(first_tries.transactions):
            decisions = self._score(first_tries, ensembles, now)
            as_told = self._corrections.as_told(decisions, last_words) if last_words else decisions
            decided.append(self._remembered(Decided(first_tries, decisions.having(marks=as_told.marks))))
            self.outbox.on_commit(partial(self._count, first_tries, as_told, ensembles.champion))
        if last_words:
            new = [decisions for _, decisions in decided]
            for corrected in self._corrections.due(last_words, new, self.owned, now):
                decided.append(self._remembered(corrected))
                self.outbox.on_commit(partial(self.metrics.count_corrections, corrected.decisions))
        if decided:
            self._send(decided, ensembles.champion)
        if is_retry.any():  # after this batch's answers, one of which may be to the first try
            self._note_retries(batch.rows(is_retry & (batch.told == Told.NOTHING_YET)))

    def _find_retries(self, batch: PolledTransactions, now: int) -> Array:
        """As a rule no key has been seen before, and then a partition's rows need no closer look."""
        keys = retry_keys(batch.transactions, self.schema)
        needs_a_look = batch.is_asked.any() or len(np.unique(keys)) < len(keys)
        is_retry = np.zeros(len(keys), bool)
        for number, rows in batch.partitions:
            partition = self.owned[number]
            if needs_a_look or partition.recent.has_any(keys[rows]):
                is_retry[rows] = partition.retries(
                    batch.transactions[rows], batch.told[rows], now, self._rules.rulebook
                )
        return is_retry

    def _remembered(self, decided: Decided) -> Decided:
        tries = Tries.about(decided.decisions, self.schema)
        for number, rows in decided.batch.partitions:
            self.owned[number].recent.remember(tries[rows])
        return decided

    def _score(self, batch: PolledTransactions, ensembles: Ensembles, moment: int) -> Decisions:
        now = np.full(len(batch.transactions), moment)
        partitions = [PartitionRows(self.owned[number].scorer, rows) for number, rows in batch.partitions]
        scorer = partitions[0].scorer
        decisions = scorer.score(
            batch.transactions,
            ensembles.champion,
            self._shared.evidence.risk,
            now,
            rulebook=self._rules.rulebook,
            activity=self._share_activity(batch, now),
            partitions=partitions,
            with_incidents=partial(self._bulletin.applied_to, schema=self.schema),
        )
        if ensembles.challenger:
            probability = ensembles.challenger.probability(decisions)
            decisions = with_challenger(decisions, probability, ensembles.title, self._prices)
        return decisions

    def _share_activity(self, batch: PolledTransactions, now: Array) -> Callable[[], Array] | None:
        """Send the batch's entities to the other scorers. The function waits for their features."""
        exchange = self._shared.exchange
        if exchange is None:
            return None
        transactions = batch.transactions
        partitions = batch.records.partition
        # A batch that is scored again after a crash has the same log end, and so is not counted twice.
        log_ends = np.zeros(max(self.owned) + 1, np.int64)
        for number, partition in self.owned.items():
            log_ends[number] = partition.checkpoint.log_end
        times = capped(transactions.time, now)
        events = EntityEvents(
            partitions,
            transactions.offset,
            log_ends[partitions],
            transactions.entities,
            times,
            transactions.amount,
        )
        sent = exchange.share(events)

        def features() -> Array:
            exchange.topic.apply_through(sent)
            by_partition = [
                exchange.activity.answers(number, transactions.offset[rows])
                for number, rows in batch.partitions
            ]
            return np.concatenate(by_partition)

        return features

    def _send(self, decided: list[Decided], ensemble: Ensemble) -> None:
        """Send decisions to the log, then their answers, alerts and scores, and note where the log ends."""
        self._send_to_log(decided, ensemble)
        for batch, decisions in decided:
            if not decisions.is_correction.any():
                self._outputs.answer(self.outbox, batch, decisions, ensemble)
            self._outputs.publish(self.outbox, batch, decisions, ensemble)
        for number, offsets in self.outbox.flush(self.topics.decisions).items():
            self.owned[number].checkpoint.note_logged(offsets)

    def _send_to_log(self, decided: list[Decided], ensemble: Ensemble) -> None:
        stamp = Stamp(
            fingerprint=self.fingerprint,
            ensemble=ensemble.version,
            evidence_offset=self._shared.evidence.offset,
            all_prices=self._prices.as_numbers(),
            rules=self._rules.published.version,
        )
        sent = Counter[int]()
        for batch, decisions in decided:
            arrays = decisions.stored()
            for number, rows in batch.partitions:
                for message in DECISIONS.pack_rows(arrays, rows, stamp):
                    self.outbox.send(self.topics.decisions, message, partition=number)
                    sent[number] += 1
                self.owned[number].checkpoint.backlog += rows.stop - rows.start + ROWS_PER_MESSAGE
        self.outbox.expect_to_commit(
            {number: self.owned[number].position_after_logging(messages) for number, messages in sent.items()}
        )

    def _note_retries(self, retries: PolledTransactions) -> None:
        """Count them, and tell the gateway when those that it asked about were first decided."""
        self.outbox.on_commit(partial(self.metrics.retries.inc, len(retries.transactions)))
        asked = retries.rows(retries.is_asked)
        for number, rows in asked.partitions:
            first_asked_at = self.owned[number].answered.first_asked_at(asked.transactions.id_hash[rows])
            self._outputs.send_notices(self.outbox, asked.rows(rows), first_asked_at)

    def _count(self, batch: PolledTransactions, decisions: Decisions, ensemble: Ensemble) -> None:
        """Update the metrics with a batch that has been committed."""
        self.metrics.latency.observe(time.time() - batch.records.timestamp / 1000)
        self.metrics.count(decisions, ensemble)
        miskeyed = self._key_watch.miskeyed(batch.transactions, batch.records) if self._key_watch else 0
        self.metrics.miskeyed.inc(miskeyed)
        if miskeyed and self._time_to_warn():
            _log.error(
                "%s is not keyed by %s, so each partition sees only part of an entity's history, and the "
                "velocity features are wrong. Key the records by that entity, or run: streamcs doctor",
                self.topics.transactions,
                self.settings.entity[0],
            )


def worker(settings: WorkerSettings) -> Worker:
    keep_freed_memory()
    metrics = ScorerMetrics(layout_of(Schema.of(settings)), Prices.of(settings))
    return Worker(metrics, partial(ScorerLoop, metrics=metrics))
