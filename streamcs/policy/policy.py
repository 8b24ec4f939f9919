"""The policy gives each scored transaction an action, and the reason for it. Alerts are decided here."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.policy.budget import ReviewBudget
from streamcs.policy.hold_out import HoldOut
from streamcs.policy.prices import Prices
from streamcs.policy.recent_alerts import Candidate, RecentAlerts
from streamcs.records.actions import NO_RULE, Action, Reason
from streamcs.records.decisions import Decisions
from streamcs.settings import Settings


@dataclass(frozen=True)
class Choices(Columns):
    """The columns of a batch of decisions that the policy fills in."""

    action: Array
    reason: Array
    threshold: Array
    chance: Array  # that the payment goes through, which under a hold-out is not certain

    def applied_to(self, scored: Decisions) -> Decisions:
        return scored.having(**self.arrays())

    def suppress(self, row: int, reason: Reason) -> None:
        self.action[row] = Action.APPROVE
        self.reason[row] = reason


def wanted_actions(prices: Prices, risk: Array, rule_actions: Array) -> Array:
    """The action of the rule that decides each transaction, or where none does, the one that pays best."""
    return np.where(rule_actions == NO_RULE, prices.best_action(risk), rule_actions).astype(np.uint8)


class Policy:
    """One partition's policy. It remembers that partition's alerts, and spends its share of the budget."""

    def __init__(self, settings: Settings, partition: int = 0, partitions: int = 1) -> None:
        self.prices = Prices.of(settings)
        self._cost = settings.cost
        self._recent_alerts = RecentAlerts(settings.suppress_repeats)
        self._budget = ReviewBudget.share_of(settings.budget, partition, partitions)
        self._hold_out = HoldOut(settings)

    def choose(self, scored: Decisions, rule_actions: Array) -> Choices:
        """Start from what the rules and the prices want, and then suppress the alerts that must not go out.

        Each alert bears on the next, so those few rows are taken one at a time.
        """
        is_by_rule = rule_actions != NO_RULE
        choices = Choices(
            action=wanted_actions(self.prices, scored.risk, rule_actions),
            reason=np.where(is_by_rule, np.uint8(Reason.RULE), np.uint8(Reason.COST_RULE)),
            threshold=np.full(len(scored), self._cost),
            chance=self._hold_out.chances_if_approved(scored),
        )
        hold_out = self._hold_out.draw(scored, is_by_rule)
        wanted = np.flatnonzero(choices.action != Action.APPROVE)
        for candidate in self._recent_alerts.candidates(scored, wanted):
            row = candidate.row
            if self._recent_alerts.is_duplicate(candidate):
                choices.suppress(row, Reason.DUPLICATE)
            elif self._recent_alerts.is_repeat(candidate):
                choices.suppress(row, Reason.REPEAT)
            elif not is_by_rule[row]:  # a rule's alert needs no slot, and is never held out
                choices.threshold[row] = self._threshold(candidate)
                if candidate.risk <= choices.threshold[row]:
                    choices.suppress(row, Reason.OVER_BUDGET)
                elif hold_out and hold_out.is_drawn[row]:
                    choices.suppress(row, Reason.HELD_OUT)
            self._remember(candidate, choices.action.item(row), choices.reason.item(row))
        if hold_out:
            was_in_the_draw = (choices.action != Action.APPROVE) | (choices.reason == Reason.HELD_OUT)
            choices.chance[was_in_the_draw] = hold_out.chance[was_in_the_draw]
        return choices

    def replay(self, logged: Decisions) -> None:
        """Remember decisions from before a restart, whatever today's settings would make of them."""
        for candidate in self._recent_alerts.candidates(logged, np.flatnonzero(logged.was_worth_an_alert)):
            self._remember(candidate, logged.action.item(candidate.row), logged.reason.item(candidate.row))

    def arrays(self) -> dict[str, Array]:
        budget = self._budget.arrays() if self._budget else {}
        return self._recent_alerts.arrays() | nest("allowance", budget)

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._recent_alerts.load(arrays)
        stored_budget = part("allowance", arrays)
        if self._budget and stored_budget:
            self._budget.load(stored_budget)

    def _threshold(self, candidate: Candidate) -> float:
        """The risk that it must exceed: the cost, or more when the budget is scarce."""
        if not self._budget:
            return self._cost
        return max(self._cost, self._budget.threshold(candidate.time, candidate.now))

    def _remember(self, candidate: Candidate, action: int, reason: int) -> None:
        is_alert = action != Action.APPROVE
        if is_alert:
            self._recent_alerts.add(candidate)
        if self._budget and reason in (Reason.COST_RULE, Reason.OVER_BUDGET):
            self._budget.record(candidate.time, candidate.risk, is_granted=is_alert)
