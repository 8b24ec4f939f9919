"""Drives scorer, labeller and trainer as if each transaction were scored at its own time.

A transaction sees exactly what became known before its time. Rows are taken a block at a time, and
a block ends before any of its own labels can arrive, so its size changes nothing.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from streamcs.columns.batches import Decisions, Evidence, Labels, Transactions, Verdict
from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER, micros
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.featuriser import layout_of
from streamcs.labelling.labeller import Labeller
from streamcs.learning.trainer import Trained, Trainer
from streamcs.schema import Schema
from streamcs.scoring.scorer import Scorer
from streamcs.settings import Settings

_LARGEST_BLOCK = 16_384


class _Post:
    """Labels on their way, in order of arrival."""

    def __init__(self) -> None:
        self._labels = Labels(np.empty(0, np.uint64), np.empty(0, np.int8), np.empty(0, np.int64))

    def send(self, labels: Labels) -> None:
        if len(labels):
            merged = Labels.concat([self._labels, labels])
            in_order = (np.diff(merged.at[-len(labels) - 1 :]) >= 0).all()
            self._labels = merged if in_order else merged[np.argsort(merged.at, kind="stable")]

    def before(self, time: int) -> Labels:
        due = int(np.searchsorted(self._labels.at, time))
        labels, self._labels = self._labels[:due], self._labels[due:]
        return labels


class Driver:
    def __init__(
        self, schema: Schema, settings: Settings, on_trained: Callable[[Trained], None] = lambda trained: None
    ) -> None:
        if settings.maturity is None:
            settings = replace(settings, maturity=settings.label_delay)
        self.scorer, self.risk = Scorer(schema, settings), EntityRisk(schema)
        self.labeller, self.trainer = Labeller(schema, settings), Trainer(layout_of(schema), settings)
        self.ensemble = self.trainer.ensemble
        self.pending: deque[Decisions] = deque()
        self._settings, self._on_trained = settings, on_trained
        self._on_time, self._late = _Post(), _Post()

    def receive(self, labels: Labels) -> None:
        """Apply labels that have just arrived from elsewhere."""
        self.risk.learn(self.labeller.label(labels))

    def run(self, transactions: Transactions) -> Iterator[tuple[Transactions, Decisions]]:
        """Each yield is scored by `ensemble` as it then stands."""
        while len(transactions):
            reach = np.searchsorted(transactions.time, transactions.time[0] + self.labeller.maturity, "right")
            ahead = transactions[: min(reach, _LARGEST_BLOCK)]
            soonest = np.minimum(self._label_times(ahead, np.True_), ahead.time + self.labeller.maturity)
            size = np.count_nonzero(ahead.time[1:] <= np.minimum.accumulate(soonest)[:-1]) + 1
            yield from self._run_block(transactions[:size])
            transactions = transactions[size:]

    def _run_block(self, block: Transactions) -> Iterator[tuple[Transactions, Decisions]]:
        evidence, trainings = self._learn_before(int(block.time[-1]))
        for trained in [*trainings, None]:
            rows = int(np.searchsorted(block.time, trained.at, "right")) if trained else len(block)
            if rows:
                scored, block = block[:rows], block[rows:]
                known = int(np.searchsorted(evidence.at, scored.time[-1]))
                arriving, evidence = evidence[:known], evidence[known:]
                decisions = self.scorer.score(scored, self.ensemble, self.risk, scored.time, arriving)
                self._record(scored, decisions)
                yield scored, decisions
            if trained:
                self.ensemble = trained.ensemble
                self._on_trained(trained)

    def _record(self, transactions: Transactions, decisions: Decisions) -> None:
        if len(early := self.labeller.record(decisions, self._settings.cost)):
            self.risk.learn(early)
        self.pending.append(decisions)
        at = self._label_times(transactions, decisions.alert)
        verdict = transactions.verdict
        if self._settings.feedback_delay is not None:  # the analyst clears an alert that has no chargeback
            verdict = np.where(decisions.alert & (verdict == Verdict.SILENT), Verdict.LEGITIMATE, verdict)
        labels, is_late = (
            Labels(decisions.id_hash, verdict.astype(np.int8), at),
            at > decisions.time + self.labeller.maturity,
        )
        self._on_time.send(labels[(verdict != Verdict.SILENT) & ~is_late])
        self._late.send(labels[(verdict != Verdict.SILENT) & is_late])

    def _label_times(self, transactions: Transactions, alert: Array | np.bool_) -> Array:
        time, own = transactions.time, transactions.label_time
        at = np.where(own == NEVER, time + micros(self._settings.label_delay), np.maximum(own, time))
        if self._settings.feedback_delay is not None:
            at = np.where(alert, np.minimum(at, time + micros(self._settings.feedback_delay)), at)
        # That a label is unknown is no news, and must be on record before its row matures.
        return np.where(transactions.verdict == Verdict.UNKNOWN, time + self.labeller.maturity, at)

    def _learn_before(self, time: int) -> tuple[Evidence, list[Trained]]:
        evidence, trainings = [self.risk.no_evidence], []
        if len(labels := self._on_time.before(time)):
            evidence.append(self.labeller.label(labels))
        scored_before = time - self.labeller.maturity
        while self.pending and self.pending[0].time[0] < scored_before:
            decisions = self.pending.popleft()
            due = int(np.searchsorted(decisions.time, scored_before))
            if due < len(decisions):
                self.pending.appendleft(decisions[due:])
            examples, settled = self.labeller.mature(decisions[:due])
            evidence.append(settled)
            trainings += self.trainer.add(examples)
        if len(labels := self._late.before(time)):
            evidence.append(self.labeller.label(labels))
        merged = Evidence.concat(evidence)
        return merged[np.argsort(merged.at, kind="stable")], trainings
