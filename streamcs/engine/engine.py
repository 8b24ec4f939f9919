"""Runs the scorer, the labeller and the trainer in one process, as if each transaction came at its own time.

A backtest, a `Detector`, a day's files and `seed` all run this. A transaction sees exactly what became known
before its time. Rows are taken a block at a time, and a block ends with a chunk, or before any of its own
labels can arrive, so its size changes nothing.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.units import NEVER, micros
from streamcs.engine.decision_log import DecisionLog, log_offsets
from streamcs.engine.file_labels import FileLabels
from streamcs.engine.queues import DecisionQueue, LabelQueue
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.features.entity_risk import EntityRisk, no_evidence
from streamcs.features.featuriser import layout_of
from streamcs.intake.stream_time import EventClock, capped
from streamcs.labelling.labeller import Labeller
from streamcs.learning.trainer import Trained, Trainer
from streamcs.policy.hidden_labels import HiddenLabels
from streamcs.policy.prices import Prices
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions
from streamcs.records.evidence import Evidence
from streamcs.records.labels import Label, Labels
from streamcs.records.transactions import Transactions
from streamcs.rules.rulebook import Rulebook
from streamcs.schema import Schema
from streamcs.scoring.scorer import Scorer
from streamcs.settings import Settings

_LARGEST_BLOCK = 16_384
_LOADED_BLOCK = 2_048  # a stored log is cut up, so that a look-up reads little and old decisions can leave


class Scored(NamedTuple):
    """Some transactions, the decisions on them, and the ensemble that gave their P."""

    transactions: Transactions
    decisions: Decisions
    ensemble: Ensemble


def with_maturity(settings: Settings) -> Settings:
    """Settle `maturity`. Without label times every label takes `label_delay`, so waiting longer is no use."""
    if settings.maturity is None and not settings.label_time:
        return replace(settings, maturity=settings.label_delay)
    return replace(settings, maturity=settings.time_to_mature)


class Engine:
    """Everything about it follows from the settings, which must be complete.

    If it `is_live`, its decisions are acted on, and so are booked in the labeller's ledger. A backtest keeps
    its own books, by the file's labels.

    A backtest can add that `alerts_block`. If no labels will come but the transactions' own, it can also
    save memory by not keeping every decision. A deployment gives its `schema`, which may be older.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        rulebook: Rulebook | None = None,
        schema: Schema | None = None,
        is_live: bool = False,
        alerts_block: bool = False,
        keeps_every_decision: bool = True,
        on_trained: Callable[[Trained], None] = lambda trained: None,
    ) -> None:
        settings = with_maturity(settings)
        schema = schema or Schema.of(settings)
        self.settings = settings
        self.schema = schema
        self.rulebook = rulebook
        self.prices = Prices.of(settings)
        self.hidden_labels = HiddenLabels.of(settings, alerts_block)
        self.clock = EventClock()
        self.log = DecisionLog(retention=micros(settings.label_horizon))

        self.scorer = Scorer(schema, settings)
        self.entity_risk = EntityRisk(schema, settings.time_to_mature)
        self.labeller = Labeller(schema, settings, self.log.read)
        self.trainer = Trainer(layout_of(schema), settings)
        self.ensemble = self.trainer.ensemble

        self._is_live = is_live
        self._keeps_every_decision = keeps_every_decision
        self._on_trained = on_trained
        self._waits = self.labeller.waits
        self.file_labels = FileLabels(settings, self.hidden_labels, presumed_after=self._waits[0].span)
        self._ageing = [DecisionQueue() for _ in self._waits]
        # A label is queued by how many of the waits it outlasts, so that it is applied between the right two.
        self._arriving = [LabelQueue() for _ in range(len(self._waits) + 1)]

    @property
    def pending(self) -> DecisionQueue:
        """The decisions that are not yet mature."""
        return self._ageing[-1]

    def run(self, transactions: Transactions, limit: int | None = None) -> Iterator[Scored]:
        """Score transactions that are in time order, and learn from labels as they fall due.

        If these are only a part of a file, `limit` is what the clock's `limit` gives for the whole.
        """
        if not len(transactions):
            return
        scored_at = self.clock.advance(transactions.time, limit)
        while len(transactions):
            size = self._block_size(transactions, scored_at)
            yield from self._run_block(transactions[:size], scored_at[:size])
            transactions = transactions[size:]
            scored_at = scored_at[size:]

    def receive(self, labels: Labels) -> None:
        """Apply labels that have just arrived from elsewhere."""
        self.entity_risk.learn(self.labeller.label(labels))
        self._train()

    def expect(self, labels: Labels) -> None:
        """Queue labels for earlier transactions. Each is applied at its own time, or next if that is past."""
        scored_at, row_numbers = self.log.find(labels.id_hash)
        at = np.where(scored_at == NEVER, labels.at, np.maximum(labels.at, scored_at))
        order = np.lexsort((row_numbers, at))
        self._queue(labels.having(at=at, time=at)[order], scored_at[order])

    def finish(self) -> None:
        """Apply all the labels that are still on their way."""
        labels = Labels.concat([queue.take_before(NEVER) for queue in self._arriving])
        if not self.settings.label_time:  # their times were made up from label_delay
            labels = labels.having(time=np.full(len(labels), NEVER))
        if len(labels):
            self.receive(labels[np.argsort(labels.at, kind="stable")])

    def arrays(self) -> dict[str, Any]:
        """All its state but the members and the clock. It must keep every decision."""
        arrays = {
            **nest("scorer", self.scorer.arrays()),
            **nest("risk", self.entity_risk.arrays()),
            **nest("labeller", self.labeller.arrays()),
            **nest("trainer", self.trainer.arrays()),
            "waiting": np.array([len(queue) for queue in self._ageing]),
        }
        for number, queue in enumerate(self._arriving):
            arrays |= nest(f"post.{number}", queue.labels.stored())
        if self.log.batches:
            arrays |= nest("past", Decisions.concat(self.log.batches).stored())
        return arrays

    def load(self, arrays: Mapping[str, Any], members: Mapping[str, Member]) -> None:
        self.scorer.load(part("scorer", arrays))
        self.entity_risk.load(part("risk", arrays))
        self.labeller.load(part("labeller", arrays))
        self.trainer.load(part("trainer", arrays), members)
        self.ensemble = self.trainer.ensemble
        for number, queue in enumerate(self._arriving):
            queue.labels = Labels.of(part(f"post.{number}", arrays))
        if stored := part("past", arrays):
            logged = Decisions.of(stored)
            self.log.batches = list(logged.pieces(_LOADED_BLOCK))
            for ageing, rows in zip(self._ageing, arrays["waiting"].tolist(), strict=True):
                ageing.batches.extend(logged[len(logged) - rows :].pieces(_LOADED_BLOCK))

    def _block_size(self, transactions: Transactions, scored_at: Array) -> int:
        """How many rows can be scored before anything could be learned from one of them."""
        first_wait = self._waits[0].span
        size = min(_LARGEST_BLOCK, int(np.searchsorted(scored_at, scored_at[0] + first_wait, "right")))
        if self.settings.recipe.learns_before_maturity:
            times = capped(transactions.time[:size], scored_at[:size])
            size = min(size, self.trainer.rows_until_training(times))
        rows = transactions[:size].having(time=scored_at[:size])
        earliest_label = self.file_labels.arrival_times(rows, is_reviewed=np.ones(size, bool))
        first_news = np.minimum.accumulate(np.minimum(earliest_label, rows.time + first_wait))
        return 1 + int(np.count_nonzero(rows.time[1:] <= first_news[:-1]))

    def _run_block(self, block: Transactions, scored_at: Array) -> Iterator[Scored]:
        """Learn all that falls due during the block, and score each row with the part that came before it."""
        evidence = self._catch_up(until=int(scored_at[-1]))
        start = 0
        for trained in [*self._train(), None]:
            end = int(np.searchsorted(scored_at, trained.at, "right")) if trained else len(block)
            if end > start:
                known = int(np.searchsorted(evidence.at, scored_at[end - 1]))
                yield self._score(block[start:end], scored_at[start:end], evidence[:known])
                evidence = evidence[known:]
                start = end
            if trained:
                self._adopt(trained)
        for trained in self._train():  # the block's own rows may have filled a chunk
            self._adopt(trained)

    def _catch_up(self, until: int) -> Evidence:
        """Give the labeller the labels and ageing decisions that are due. Returns evidence in time order."""
        evidence = [no_evidence(self.schema)]
        for number, queue in enumerate(self._arriving):
            labels = queue.take_before(until)
            if len(labels):
                evidence.append(self.labeller.label(labels))
            if number < len(self._waits):
                wait = self._waits[number]
                for due in self._ageing[number].take_before(until - wait.span):
                    evidence.append(wait.step(due, int(log_offsets(due)[-1]) + 1))
        self.labeller.close(until)
        merged = Evidence.concat(evidence)
        return merged[np.argsort(merged.at, kind="stable")]

    def _score(self, transactions: Transactions, scored_at: Array, evidence: Evidence) -> Scored:
        decisions = self.scorer.score(
            transactions,
            self.ensemble,
            self.entity_risk,
            scored_at,
            rulebook=self.rulebook,
            evidence=evidence,
        )
        self._record(transactions.having(time=scored_at), decisions)
        return Scored(transactions, decisions, self.ensemble)

    def _record(self, transactions: Transactions, decisions: Decisions) -> None:
        """Give new decisions to the labeller, log them, and queue their labels."""
        evidence = self.labeller.record(
            decisions,
            self.prices,
            log_offsets(decisions),
            is_example=self.settings.recipe.learns_before_maturity,
            is_history=not self._is_live,
        )
        if len(evidence):
            self.entity_risk.learn(evidence)
        for queue in self._ageing:
            queue.batches.append(decisions)

        label = self.file_labels.labels(transactions, decisions)
        may_be_looked_up = np.isin(label, (Label.FRAUD, Label.UNKNOWN)) | decisions.alert
        self.log.append(decisions if self._keeps_every_decision else decisions[may_be_looked_up])
        at = self.file_labels.arrival_times(transactions, decisions.action == Action.REVIEW)
        self._queue(Labels(decisions.id_hash, label, at=at, time=at), decisions.scored_at)

    def _queue(self, labels: Labels, scored_at: Array) -> None:
        waits_outlasted = np.searchsorted([wait.span for wait in self._waits], labels.at - scored_at)
        for number, queue in enumerate(self._arriving):
            queue.add(labels[(labels.label != Label.NONE) & (waits_outlasted == number)])

    def _train(self) -> list[Trained]:
        trainings = []
        for examples in self.labeller.take_examples():
            trainings += self.trainer.add(examples)
        return trainings

    def _adopt(self, trained: Trained) -> None:
        self.ensemble = trained.ensemble
        self._on_trained(trained)
