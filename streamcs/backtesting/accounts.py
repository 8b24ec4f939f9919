"""All that a backtest prices, gathered as it runs."""

from typing import Any

from streamcs.backtesting.rivals import Rivals
from streamcs.backtesting.rule_prices import RulePrices
from streamcs.backtesting.statement import Statement
from streamcs.backtesting.tally import Tally
from streamcs.backtesting.variants import Variants, further_slots, larger_budgets
from streamcs.columns.compiled import Array
from streamcs.engine.engine import Engine
from streamcs.ledger.comparison import INCUMBENT
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Transactions
from streamcs.settings import Settings


class Accounts:
    def __init__(
        self, settings: Settings, engine: Engine, start: int, rivals: Rivals, alerts_block: bool
    ) -> None:
        self._settings, self._engine, self._rivals = settings, engine, rivals
        self.statement = Statement(settings)
        self._tally = Tally(settings, start, statement=self.statement)
        self._blind = Tally(settings, start, is_blind=True) if alerts_block else None
        self._rules = RulePrices(engine.rulebook, settings, start) if engine.rulebook else None
        self._budgets = Variants(larger_budgets(settings), settings, start) if settings.budget else None

    def add(self, transactions: Transactions, decisions: Decisions) -> Array:
        """Returns which rows are measured, and the first of their id."""
        is_first = self._tally.add(decisions, transactions.label, is_cold=not self._engine.ensemble.members)
        self._rivals.add(transactions, decisions, is_first)
        if self._blind:
            self._blind.add(decisions, self._engine.labels_given(transactions, decisions))
        if self._rules:
            self._rules.add(decisions, transactions.source, transactions.label)
        if self._budgets:
            self._budgets.add(decisions, transactions.label)
        return is_first

    def summary(self) -> dict[str, Any]:
        delays, figures = self._engine.trainer.delays_so_far, self._tally.summary() | self.statement.summary()
        figures |= {"reported_by_day": delays.by_day, "unreported_fraud_amount": round(delays.unreported, 2)}
        if self._rules:
            figures |= {"rules": self._rules.summary(), "benefit_without_rules": self._rules.benefits[0]}
        if self._budgets:
            figures["further_slots"] = further_slots(self._budgets)
        if compared := self._rivals.summary():
            figures |= {
                "comparisons": compared,
                "incumbent_benefit": compared.get(INCUMBENT, {}).get("rival_benefit"),
            }
        if self._blind:
            booked, margin = self._blind.ledger.benefit, self._blind.ledger.margin
            interval = (
                [round(booked - margin, 2), round(booked + margin, 2)] if self._settings.hold_out else None
            )
            figures |= {"ledger_benefit": round(booked, 2), "ledger_interval": interval}
        return figures
