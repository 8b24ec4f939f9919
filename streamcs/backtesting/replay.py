"""The backtest's driver: it runs an engine by a file's times, and makes up when the file's labels arrive."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamcs.backtesting.simulated_labels import SimulatedLabels
from streamcs.engine.engine import Engine, Scored
from streamcs.intake.stream_time import EventClock
from streamcs.policy.hidden_labels import HiddenLabels
from streamcs.records.actions import Action
from streamcs.records.labels import Label, Labels
from streamcs.records.transactions import Transactions
from streamcs.rules.rulebook import Rulebook
from streamcs.schema import Schema
from streamcs.settings import Settings


def with_maturity(settings: Settings) -> Settings:
    """Settle `maturity`. Without label times every label takes `label_delay`, so waiting longer is no use."""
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

    def _send_labels(self, scored: Scored) -> None:
        decisions = scored.decisions
        transactions = scored.transactions.having(time=decisions.scored_at)
        label = self.simulated.labels(transactions, decisions)
        at = self.simulated.arrival_times(transactions, decisions.action == Action.REVIEW)
        self.engine.expect(Labels(decisions.id_hash, label, at=at, time=at))
        if not self._keeps_every_decision:
            may_be_looked_up = np.isin(label, (Label.FRAUD, Label.UNKNOWN)) | decisions.alert
            self.engine.log.thin_latest(may_be_looked_up)
