"""Drives scorer, labeller and trainer as if each transaction were scored at its own time.

A transaction sees exactly what became known before its time. Rows are taken a block at a time, and
a block ends with a chunk, or before any of its own labels can arrive, so its size changes nothing.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.units import NEVER, micros
from streamcs.engine.decision_log import DecisionLog
from streamcs.ensemble.member import Member
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.featuriser import layout_of
from streamcs.labelling.labeller import Labeller
from streamcs.learning.trainer import Trained, Trainer
from streamcs.policy.policy import Policy
from streamcs.records.decisions import Decisions
from streamcs.records.evidence import Evidence
from streamcs.records.labels import Label, Labels
from streamcs.records.transactions import Transactions
from streamcs.rules.rulebook import Rulebook
from streamcs.schema import Schema
from streamcs.scoring.scorer import Scorer
from streamcs.settings import Settings

_LARGEST_BLOCK, _STORED_BLOCK = 16_384, 2_048


class _Post:
    """Labels on their way, in order of arrival."""

    def __init__(self) -> None:
        self.labels = Labels(np.empty(0, np.uint64), np.empty(0, np.int8), *np.empty((2, 0), np.int64))

    def send(self, labels: Labels) -> None:
        if len(labels):
            merged = Labels.concat([self.labels, labels])
            in_order = (np.diff(merged.at[-len(labels) - 1 :]) >= 0).all()
            self.labels = merged if in_order else merged[np.argsort(merged.at, kind="stable")]

    def before(self, time: int) -> Labels:
        due = int(np.searchsorted(self.labels.at, time))
        labels, self.labels = self.labels[:due], self.labels[due:]
        return labels


def with_maturity(settings: Settings) -> Settings:
    """Without label times every label takes `label_delay`, so waiting longer would show nothing."""
    is_open = settings.maturity is None and not settings.label_time
    return replace(settings, maturity=settings.label_delay if is_open else settings.time_to_mature)


class Engine:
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
        self.past = DecisionLog(micros(settings.label_horizon))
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
        self.rulebook, self._unruled = rulebook, Policy(settings) if rulebook and is_aloof else None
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

    def expect(self, labels: Labels) -> None:
        """Labels for earlier transactions, each to be applied at its own time, or now if that has passed."""
        ids, scored_at = self.past.column("id_hash", np.uint64), self.past.column("scored_at", np.int64)
        decided, row = np.full(len(labels), NEVER), np.zeros(len(labels), int)
        _, rows, found = np.intersect1d(labels.id_hash, ids, return_indices=True)
        decided[rows], row[rows] = scored_at[found], found
        at = np.maximum(labels.at, np.where(decided == NEVER, -NEVER, decided))
        order = np.lexsort((row, at))
        self._post(labels.having(at=at, time=at)[order], decided[order])

    def run(
        self, transactions: Transactions, at: Array | None = None
    ) -> Iterator[tuple[Transactions, Decisions]]:
        """Each yield is scored by `ensemble` as it then stands. `at` is when, if not at their own times."""
        is_paper, wait = self._settings.is_paper, self._waits[0].span
        at = transactions.time if at is None else at
        while len(transactions):
            reach = min(
                int(np.searchsorted(at, at[0] + wait, "right")),
                _LARGEST_BLOCK,
                NEVER if is_paper else self.trainer.room,
            )
            ahead = transactions[:reach].having(time=at[:reach])
            soonest = np.minimum(self._label_times(ahead, np.True_), ahead.time + wait)
            size = np.count_nonzero(ahead.time[1:] <= np.minimum.accumulate(soonest)[:-1]) + 1
            yield from self._run_block(transactions[:size], at[:size])
            transactions, at = transactions[size:], at[size:]

    def arrays(self) -> dict[str, Any]:
        """All the state of an open-ended one, but for its members."""
        parts = {name: stage.arrays() for name, stage in self._stages.items()}
        parts |= {f"post.{at}": post.labels.stored() for at, post in enumerate(self._posts)}
        parts["past"] = Decisions.concat(self.past.batches).stored() if self.past.batches else {}
        arrays = {name: array for prefix, some in parts.items() for name, array in nest(prefix, some).items()}
        return arrays | {"waiting": np.array([sum(map(len, queue)) for queue in self._queues])}

    def load(self, arrays: Mapping[str, Any], members: Mapping[str, Member]) -> None:
        for name, stage in self._stages.items():
            if isinstance(stage, Trainer):
                stage.load(part(name, arrays), members)
            else:  # rules may have come since, and with them the second triage
                stage.load(part(name, arrays) or part("scorer.triage", arrays))
        for at, post in enumerate(self._posts):
            post.labels = Labels.of(part(f"post.{at}", arrays))
        self.ensemble = self.trainer.ensemble
        if stored := part("past", arrays):
            self.past.batches = [*(past := Decisions.of(stored)).pieces(_STORED_BLOCK)]
            for queue, rows in zip(self._queues, arrays["waiting"].tolist(), strict=True):
                queue += past[len(past) - rows :].pieces(_STORED_BLOCK)

    @property
    def _stages(self) -> dict[str, Scorer | EntityRisk | Labeller | Trainer | Policy]:
        unruled = {"unruled": self._unruled} if self._unruled else {}
        return {
            "scorer": self.scorer,
            "risk": self.risk,
            "labeller": self.labeller,
            "trainer": self.trainer,
            **unruled,
        }

    def labels_given(self, transactions: Transactions, decisions: Decisions) -> Array:
        """The verdicts that would come, after these decisions."""
        verdict = transactions.label
        if self._settings.feedback_delay is not None:  # the analyst clears an alert that has no chargeback
            return np.where(decisions.alert & (verdict == Label.NONE), Label.LEGITIMATE, verdict)
        return np.where(decisions.alert, Label.NONE, verdict) if self._alerts_block else verdict

    def _run_block(self, block: Transactions, at: Array) -> Iterator[tuple[Transactions, Decisions]]:
        evidence, trainings = self._learn_before(int(at[-1]))
        for trained in [*trainings, None]:
            rows = int(np.searchsorted(at, trained.at, "right")) if trained else len(block)
            if rows:
                (scored, block), (now, at) = (block[:rows], block[rows:]), np.split(at, [rows])
                known = int(np.searchsorted(evidence.at, now[-1]))
                arriving, evidence = evidence[:known], evidence[known:]
                decisions = self.scorer.score(scored, self.ensemble, self.risk, now, arriving, self.rulebook)
                self._record(scored.having(time=now), decisions)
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
        cost, places, is_taught = (
            self._settings.cost,
            DecisionLog.places(decisions),
            not self._settings.is_paper,
        )
        taught = self._unruled.applied_to(decisions) if self._unruled else decisions
        # A tally keeps the books here, so to the labeller all is history.
        if len(early := self.labeller.record(taught, cost, places, is_taught=is_taught, is_history=True)):
            self.risk.learn(early)
        for queue in self._queues:
            queue.append(decisions)
        at, verdict = self._label_times(transactions, taught.alert), self.labels_given(transactions, taught)
        may_change = np.isin(verdict, (Label.FRAUD, Label.UNKNOWN)) | taught.alert
        self.past.keep(decisions if self._is_open_ended else decisions[may_change])
        self._post(Labels(decisions.id_hash, verdict.astype(np.int8), at, at), decisions.scored_at)

    def _post(self, labels: Labels, decided_at: Array) -> None:
        outlasted = np.searchsorted([wait.span for wait in self._waits], labels.at - decided_at)
        for waits, post in enumerate(self._posts):
            post.send(labels[(labels.label != Label.NONE) & (outlasted == waits)])

    def _label_times(self, transactions: Transactions, alert: Array | np.bool_) -> Array:
        time, at = transactions.time, transactions.label_due(micros(self._settings.label_delay))
        if self._settings.feedback_delay is not None:
            at = np.where(alert, np.minimum(at, time + micros(self._settings.feedback_delay)), at)
        # That a label is unknown must be on record before its row counts as legitimate.
        return np.where(transactions.label == Label.UNKNOWN, np.minimum(at, time + self._waits[0].span), at)

    def _learn_before(self, time: int) -> tuple[Evidence, list[Trained]]:
        evidence = [self.risk.no_evidence]
        for post, wait, queue in zip_longest(self._posts, self._waits, self._queues):
            if len(labels := post.before(time)):
                evidence.append(self.labeller.label(labels))
            while queue and queue[0].scored_at[0] < time - wait.span:
                decisions = queue.popleft()
                due = int(np.searchsorted(decisions.scored_at, time - wait.span))
                if due < len(decisions):
                    queue.appendleft(decisions[due:])
                evidence.append(
                    wait.step(decisions[:due], int(DecisionLog.places(decisions[due - 1 : due])[0]) + 1)
                )
        self.labeller.close(time)
        merged = Evidence.concat(evidence)
        return merged[np.argsort(merged.at, kind="stable")], self._teach()
