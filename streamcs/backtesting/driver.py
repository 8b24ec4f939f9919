"""Drives scorer, labeller and trainer as if each transaction were scored at its own time.

A transaction sees exactly what became known before its time. Rows are taken a block at a time, and
a block ends with a chunk, or before any of its own labels can arrive, so its size changes nothing.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from streamcs.backtesting.past import Past
from streamcs.columns.batches import Decisions, Evidence, Labels, Transactions, Verdict
from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER, micros
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.featuriser import layout_of
from streamcs.labelling.labeller import Labeller
from streamcs.learning.trainer import Trained, Trainer
from streamcs.rules.rulebook import Rulebook
from streamcs.schema import Schema
from streamcs.scoring.scorer import Scorer
from streamcs.scoring.triage import Triage
from streamcs.settings import Settings

_LARGEST_BLOCK = 16_384


class _Post:
    """Labels on their way, in order of arrival."""

    def __init__(self) -> None:
        self._labels = Labels(np.empty(0, np.uint64), np.empty(0, np.int8), *np.empty((2, 0), np.int64))

    def send(self, labels: Labels) -> None:
        if len(labels):
            merged = Labels.concat([self._labels, labels])
            in_order = (np.diff(merged.at[-len(labels) - 1 :]) >= 0).all()
            self._labels = merged if in_order else merged[np.argsort(merged.at, kind="stable")]

    def before(self, time: int) -> Labels:
        due = int(np.searchsorted(self._labels.at, time))
        labels, self._labels = self._labels[:due], self._labels[due:]
        return labels


def with_maturity(settings: Settings) -> Settings:
    """Without label times every label takes `label_delay`, so waiting longer would show nothing."""
    is_open = settings.maturity is None and not settings.label_time
    return replace(settings, maturity=settings.label_delay if is_open else settings.time_to_mature)


class Driver:
    def __init__(
        self,
        schema: Schema,
        settings: Settings,
        on_trained: Callable[[Trained], None] = lambda trained: None,
        *,
        is_open_ended: bool = False,
        rulebook: Rulebook | None = None,
        alerts_block: bool = False,
    ) -> None:
        """If it is open-ended, labels may come from elsewhere, so every decision is kept for them."""
        settings = with_maturity(settings)
        self.scorer, self.risk = Scorer(schema, settings), EntityRisk(schema, settings.time_to_mature)
        self.past = Past(micros(settings.label_horizon))
        self.labeller = Labeller(schema, settings, self.past.recall)
        self.trainer = Trainer(layout_of(schema), settings)
        self.ensemble = self.trainer.ensemble
        self._waits = self.labeller.waits
        self._queues = [deque[Decisions]() for _ in self._waits]
        self.pending = self._queues[-1]  # the decisions that are not mature
        self._settings, self._on_trained, self._is_open_ended = settings, on_trained, is_open_ended
        self._alerts_block = alerts_block
        # Where no label depends on an alert, members learn as they would with no rules, so that two
        # backtests differ by their rules alone.
        is_aloof = (
            settings.feedback_delay is None
            and settings.unverified_alerts == "legitimate"
            and not alerts_block
        )
        self._rulebook, self._unruled = rulebook, Triage(settings) if rulebook and is_aloof else None
        self._posts = [_Post() for _ in range(len(self._waits) + 1)]  # by the waits that a label outlasts

    def receive(self, labels: Labels) -> None:
        """Apply labels that have just arrived from elsewhere."""
        self.risk.learn(self.labeller.label(labels))
        self._teach()

    def finish(self) -> None:
        """Apply the labels that are still on their way."""
        labels = Labels.concat([post.before(NEVER) for post in self._posts])
        if len(labels):
            times = labels.time if self._settings.label_time else np.full(len(labels), NEVER)
            self.receive(labels.having(time=times)[np.argsort(labels.at, kind="stable")])

    def run(self, transactions: Transactions) -> Iterator[tuple[Transactions, Decisions]]:
        """Each yield is scored by `ensemble` as it then stands."""
        is_paper, wait = self._settings.is_paper, self._waits[0].span
        while len(transactions):
            reach = np.searchsorted(transactions.time, transactions.time[0] + wait, "right")
            ahead = transactions[: min(reach, _LARGEST_BLOCK, NEVER if is_paper else self.trainer.room)]
            soonest = np.minimum(self._label_times(ahead, np.True_), ahead.time + wait)
            size = np.count_nonzero(ahead.time[1:] <= np.minimum.accumulate(soonest)[:-1]) + 1
            yield from self._run_block(transactions[:size])
            transactions = transactions[size:]

    def labels_given(self, transactions: Transactions, decisions: Decisions) -> Array:
        """The verdicts that would come, after these decisions."""
        verdict = transactions.verdict
        if self._settings.feedback_delay is not None:  # the analyst clears an alert that has no chargeback
            return np.where(decisions.alert & (verdict == Verdict.SILENT), Verdict.LEGITIMATE, verdict)
        return np.where(decisions.alert, Verdict.SILENT, verdict) if self._alerts_block else verdict

    def _run_block(self, block: Transactions) -> Iterator[tuple[Transactions, Decisions]]:
        evidence, trainings = self._learn_before(int(block.time[-1]))
        for trained in [*trainings, None]:
            rows = int(np.searchsorted(block.time, trained.at, "right")) if trained else len(block)
            if rows:
                scored, block = block[:rows], block[rows:]
                known = int(np.searchsorted(evidence.at, scored.time[-1]))
                arriving, evidence = evidence[:known], evidence[known:]
                decisions = self.scorer.score(
                    scored, self.ensemble, self.risk, scored.time, arriving, self._rulebook
                )
                self._record(scored, self._unruled.applied_to(decisions) if self._unruled else decisions)
                yield scored, decisions
            if trained:
                self._adopt(trained)
        for trained in self._teach():
            self._adopt(trained)

    def _adopt(self, trained: Trained) -> None:
        self.ensemble = trained.ensemble
        self._on_trained(trained)

    def _teach(self) -> list[Trained]:
        return [new for told in self.labeller.take_examples() for new in self.trainer.add(told)]

    def _record(self, transactions: Transactions, decisions: Decisions) -> None:
        cost, places, is_taught = self._settings.cost, Past.places(decisions), not self._settings.is_paper
        # A tally keeps the books here, so to the labeller all is history.
        if len(early := self.labeller.record(decisions, cost, places, is_taught=is_taught, is_history=True)):
            self.risk.learn(early)
        for queue in self._queues:
            queue.append(decisions)
        at = self._label_times(transactions, decisions.alert)
        verdict = self.labels_given(transactions, decisions)
        labels = Labels(decisions.id_hash, verdict.astype(np.int8), at, at)
        outlasted = np.searchsorted([wait.span for wait in self._waits], at - decisions.time)
        may_change = np.isin(verdict, (Verdict.FRAUD, Verdict.UNKNOWN)) | decisions.alert
        self.past.keep(decisions if self._is_open_ended else decisions[may_change])
        for waits, post in enumerate(self._posts):
            post.send(labels[(verdict != Verdict.SILENT) & (outlasted == waits)])

    def _label_times(self, transactions: Transactions, alert: Array | np.bool_) -> Array:
        time, at = transactions.time, transactions.label_due(micros(self._settings.label_delay))
        if self._settings.feedback_delay is not None:
            at = np.where(alert, np.minimum(at, time + micros(self._settings.feedback_delay)), at)
        # That a label is unknown must be on record before its row counts as legitimate.
        return np.where(
            transactions.verdict == Verdict.UNKNOWN, np.minimum(at, time + self._waits[0].span), at
        )

    def _learn_before(self, time: int) -> tuple[Evidence, list[Trained]]:
        evidence = [self.risk.no_evidence]
        for post, wait, queue in zip_longest(self._posts, self._waits, self._queues):
            if len(labels := post.before(time)):
                evidence.append(self.labeller.label(labels))
            while queue and queue[0].time[0] < time - wait.span:
                decisions = queue.popleft()
                due = int(np.searchsorted(decisions.time, time - wait.span))
                if due < len(decisions):
                    queue.appendleft(decisions[due:])
                evidence.append(wait.step(decisions[:due], int(Past.places(decisions[due - 1 : due])[0]) + 1))
        self.labeller.close(time)
        merged = Evidence.concat(evidence)
        return merged[np.argsort(merged.at, kind="stable")], self._teach()
