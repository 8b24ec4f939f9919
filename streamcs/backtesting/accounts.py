"""All that a backtest prices, gathered as it runs."""

from typing import Any

from streamcs.backtesting.driver import Driver
from streamcs.backtesting.rivals import Rivals
from streamcs.backtesting.rule_prices import RulePrices
from streamcs.backtesting.statement import Statement
from streamcs.backtesting.tally import Tally
from streamcs.backtesting.variants import Variants, further_slots, larger_budgets
from streamcs.columns.batches import Decisions, Transactions
from streamcs.columns.compiled import Array
from streamcs.labelling.comparison import INCUMBENT
from streamcs.settings import Settings


class Accounts:
    def __init__(
        self, settings: Settings, driver: Driver, start: int, rivals: Rivals, alerts_block: bool
    ) -> None:
        self._settings, self._driver, self._rivals = settings, driver, rivals
        self.statement = Statement(settings)
        self._tally = Tally(settings, start, statement=self.statement)
        self._blind = Tally(settings, start, is_blind=True) if alerts_block else None
        self._rules = RulePrices(driver.rulebook, settings, start) if driver.rulebook else None
        self._budgets = Variants(larger_budgets(settings), settings, start) if settings.budget else None

    def add(self, transactions: Transactions, decisions: Decisions) -> Array:
        """Returns which rows are measured, and the first of their id."""
        is_first = self._tally.add(decisions, transactions.verdict, is_cold=not self._driver.ensemble.members)
        self._rivals.add(transactions, decisions, is_first)
        if self._blind:
            self._blind.add(decisions, self._driver.labels_given(transactions, decisions))
        if self._rules:
            self._rules.add(decisions, transactions.source, transactions.verdict)
        if self._budgets:
            self._budgets.add(decisions, transactions.verdict)
        return is_first

    def summary(self) -> dict[str, Any]:
        delays, figures = self._driver.trainer.delays_so_far, self._tally.summary() | self.statement.summary()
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
