"""The backtest's driver: it runs an engine by a file's times, and makes up when the file's labels arrive."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import micros
from streamcs.engine.engine import Engine, Scored
from streamcs.intake.stream_time import EventClock
from streamcs.policy.hidden_labels import HiddenLabels
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Label, Labels
from streamcs.records.transactions import Transactions
from streamcs.rules.rulebook import Rulebook
from streamcs.schema import Schema
from streamcs.settings import Settings


class SimulatedLabels:
    """A label comes at its own time or after `label_delay`, unless our action would have hidden it."""

    def __init__(self, settings: Settings, hidden_labels: HiddenLabels, presumed_after: int) -> None:
        """`presumed_after` is how soon a transaction with no label starts to count as legitimate."""
        self._hidden_labels = hidden_labels
        self._presumed_after = presumed_after
        self._label_delay = micros(settings.label_delay)
        self._feedback_delay = None if settings.feedback_delay is None else micros(settings.feedback_delay)

    def labels(self, transactions: Transactions, decisions: Decisions) -> Array:
        """The label that each would get after this decision on it."""
        label = np.where(self._hidden_labels.would_stop(decisions), Label.NONE, transactions.label)
        if self._feedback_delay is not None:  # an analyst gives a verdict on every review
            verdict = np.where(transactions.label == Label.NONE, Label.LEGITIMATE, transactions.label)
            label = np.where(decisions.action == Action.REVIEW, verdict, label)
        return label.astype(np.int8)

    def arrival_times(self, transactions: Transactions, is_reviewed: Array) -> Array:
        at = transactions.label_due(self._label_delay)
        if self._feedback_delay is not None:
            at = np.where(is_reviewed, np.minimum(at, transactions.time + self._feedback_delay), at)
        # That a label is unknown must be on record before its transaction is presumed legitimate.
        in_time = np.minimum(at, transactions.time + self._presumed_after)
        return np.where(transactions.label == Label.UNKNOWN, in_time, at)


def with_maturity(settings: Settings) -> Settings:
    """Settle a backtest's `maturity`. Without label times, every label takes `label_delay`."""
    if settings.maturity is None and not settings.label_time:
        return replace(settings, maturity=settings.label_delay)
    return replace(settings, maturity=settings.time_to_mature)


class Replay:
    """Feeds past transactions to its `engine`, as history.

    With `alerts_block`, a reviewed payment gets no label. If the engine will never get other labels than the
    file's, it saves memory not to keep every decision.
    """

    def __init__(
        self,
        settings: Settings,
        rulebook: Rulebook | None = None,
        schema: Schema | None = None,
        *,
        alerts_block: bool = False,
        keeps_every_decision: bool = True,
    ) -> None:
        self.engine = Engine(with_maturity(settings), rulebook, schema)
        self.clock = EventClock()
        self.hidden_labels = HiddenLabels.of(settings, alerts_block)
        first_wait = self.engine.labeller.waits[0].span
        self.simulated = SimulatedLabels(settings, self.hidden_labels, presumed_after=first_wait)
        self._keeps_every_decision = keeps_every_decision

    def run(self, transactions: Transactions, limit: int | None = None) -> Iterator[Scored]:
        """Score transactions that are in time order, and learn from their labels as those fall due.

        If these are only a part of a file, `limit` is what the clock's `limit` gives for the whole.
        """
        if not len(transactions):
            return
        scored_at = self.clock.advance(transactions.time, limit)
        if_all_reviewed = np.ones(len(transactions), bool)
        first_label_at = self.simulated.arrival_times(transactions.having(time=scored_at), if_all_reviewed)
        for scored in self.engine.run(transactions, scored_at, first_label_at, is_history=True):
            self._send_labels(scored)
            yield scored

    def go_live(self) -> None:
        """Real labels come from now on. A zero that is still on its way would undo one, so it is dropped."""
        self.engine.labeller.counts.clear()
        labels = self.engine.take_expected()
        self.engine.expect(labels[labels.label != Label.LEGITIMATE])

    def _send_labels(self, scored: Scored) -> None:
        decisions = scored.decisions
        transactions = scored.transactions.having(time=decisions.scored_at)
        label = self.simulated.labels(transactions, decisions)
        at = self.simulated.arrival_times(transactions, decisions.action == Action.REVIEW)
        self.engine.expect(Labels(decisions.id_hash, label, at=at, time=at))
        if not self._keeps_every_decision:
            may_be_looked_up = np.isin(label, (Label.FRAUD, Label.UNKNOWN)) | decisions.alert
            self.engine.log.thin_latest(may_be_looked_up)
