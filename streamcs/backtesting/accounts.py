"""All that a backtest prices, gathered as it runs. The sums themselves are the ledger's."""

from typing import Any

import numpy as np

from streamcs.backtesting.action_figures import ActionFigures
from streamcs.backtesting.bookkeeper import Bookkeeper
from streamcs.backtesting.budget_figures import BudgetFigures
from streamcs.backtesting.open_alerts import OpenAlerts
from streamcs.backtesting.replay import Replay
from streamcs.backtesting.rivals import Rivals
from streamcs.backtesting.rule_prices import RulePrices
from streamcs.backtesting.stopped_cards import StoppedCards
from streamcs.backtesting.summary import share
from streamcs.columns.compiled import Array
from streamcs.engine.engine import Scored
from streamcs.ledger.comparison import INCUMBENT
from streamcs.ledger.entries import Entries
from streamcs.ledger.ledger import Ledger
from streamcs.ledger.statement import Particulars, Statement
from streamcs.policy.policy import wanted_actions
from streamcs.records.actions import SUPPRESSING_REASONS, ActionReason
from streamcs.records.decisions import Decisions


class Accounts:
    """Each decision is booked with hindsight, by the file's label, and shown to the figures that need it."""

    def __init__(self, replay: Replay, measure_from: int, rivals: Rivals) -> None:
        engine = replay.engine
        settings = engine.settings
        self.statement = Statement()
        self._engine = engine
        self._simulated = replay.simulated
        self._measure_from = measure_from
        self._rivals = rivals
        self._books = Bookkeeper(settings, measure_from, listener=self._post_details)
        self._forgone = {reason: Ledger() for reason in SUPPRESSING_REASONS}
        self._open_alerts = OpenAlerts(settings)
        self._actions = ActionFigures(settings, measure_from)
        self._transactions = 0
        self._cold_start_transactions = 0

        # Each of these is kept only where a setting calls for it.
        self._rules = RulePrices(engine.rulebook, settings, measure_from) if engine.rulebook else None
        self._budget = BudgetFigures(settings, settings.budget, measure_from) if settings.budget else None
        self._stopped_cards = None
        if settings.stops_card:
            self._stopped_cards = StoppedCards(settings.stops_card, settings.feedback_delay)
        self._workers_books = None
        if replay.hidden_labels.reviews_block or settings.actions != ("review",):
            self._workers_books = Bookkeeper(settings, measure_from, has_hindsight=False)

    def add(self, scored: Scored) -> Array:
        """Returns which rows are measured, and the first of their id."""
        transactions, decisions, ensemble = scored
        label = transactions.label
        is_measured = decisions.time >= self._measure_from
        self._transactions += int(is_measured.sum())
        if not ensemble.members:
            self._cold_start_transactions += int(is_measured.sum())

        self._open_alerts.add(transactions, decisions.scored_at)
        is_stopped = self._stopped_cards.frauds_on_them(decisions, label) if self._stopped_cards else None
        is_first = self._books.add(decisions, label, is_stopped)
        prices = self._engine.prices
        entries = Entries.with_hindsight(label, decisions.action, decisions.exposure, decisions.risk, prices)
        self._rivals.add(transactions, decisions, entries, is_first)
        self._add_forgone(decisions, entries, is_measured)
        self._actions.add(decisions, label)
        if self._workers_books:
            self._workers_books.add(decisions, self._simulated.labels(transactions, decisions))
        if self._rules:
            self._rules.add(decisions, transactions.source, label)
        if self._budget:
            self._budget.add(decisions, label)
        return is_first

    def summary(self) -> dict[str, Any]:
        """The fields of a `Summary` that are about decisions and money."""
        ledger = self._books.ledger
        delays = self._engine.trainer.delays_so_far
        forgone = {reason.name.lower(): books for reason, books in self._forgone.items()}
        statement = self.statement.summary()
        figures: dict[str, Any] = statement | {
            "transactions": self._transactions,
            "cold_start_transactions": self._cold_start_transactions,
            "unlabelled": ledger.totals["unknown"],
            "alerts": self._books.alerts,
            "out_of_reach": round(ledger.money("out_of_reach"), 2),
            "precision": share(ledger.totals["caught"], ledger.totals["alerts"]),
            "share_of_fraud_money_caught": share(ledger.money("recovered"), ledger.observed),
            "share_of_perfect": share(ledger.benefit, ledger.money("perfect")),
            "suppressed": {reason: books.totals["alerts"] for reason, books in forgone.items()},
            "suppressed_benefit": {reason: round(books.benefit, 2) for reason, books in forgone.items()},
            "reported_by_day": delays.by_day,
            "unreported_fraud_amount": round(delays.unreported, 2),
        }
        figures |= self._open_alerts.summary(delays.curve, statement["by_month"])
        figures |= self._actions.summary(self._books.counts, statement["benefit"], statement["lost_sales"])
        if self._rules:
            figures["rules"] = self._rules.summary()
            figures["benefit_without_rules"] = self._rules.benefits[0]
        if self._budget:
            figures |= self._budget.summary()
        if self._stopped_cards:
            figures |= self._stopped_cards.summary()
        if comparisons := self._rivals.summary():
            figures["comparisons"] = comparisons
            figures["incumbent_benefit"] = comparisons.get(INCUMBENT, {}).get("rival_benefit")
        if self._workers_books:
            figures |= self._as_workers_would_book_it(self._workers_books.ledger)
        return figures

    def _as_workers_would_book_it(self, ledger: Ledger) -> dict[str, Any]:
        figures: dict[str, Any] = {"ledger_confirmed_benefit": round(ledger.confirmed_benefit, 2)}
        if self._engine.settings.hold_out:
            figures["ledger_benefit"] = round(ledger.benefit, 2)
            figures["ledger_interval"] = [
                round(ledger.benefit + sign * ledger.uncertainty, 2) for sign in (-1, 1)
            ]
        else:
            fraud_ratios = self._engine.trainer.unconfirmed_fraud_ratios
            figures["ledger_benefit"] = round(ledger.estimated_benefit(fraud_ratios), 2)
        return figures

    def _post_details(self, cases: Array, entries: Entries, sign: int) -> None:
        self.statement.post(entries, Particulars(cases["date"], cases["amount"], cases["group"]), sign)
        self._open_alerts.post(entries, cases["date"], sign)
        self._actions.post(entries, cases["amount"], sign)
        if self._budget:
            self._budget.post(entries, cases["date"], sign)
        if self._stopped_cards:
            self._stopped_cards.post(entries, cases["is_on_stopped_card"], sign)

    def _add_forgone(self, decisions: Decisions, entries: Entries, is_measured: Array) -> None:
        """Book each suppressed alert as if it had been raised."""
        is_suppressed = is_measured & decisions.is_suppressed
        if not is_suppressed.any():
            return
        wanted = wanted_actions(self._engine.prices, entries.risk, entries.exposure, decisions.rule_actions())
        for reason, ledger in self._forgone.items():
            raised = entries.having(action=wanted)[is_suppressed & (decisions.reason == reason)]
            if reason == ActionReason.DUPLICATE:  # its money went to the first alert on the id
                raised = raised.having(exposure=np.zeros(len(raised)))
            ledger.post(raised)
