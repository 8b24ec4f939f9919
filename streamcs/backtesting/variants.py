"""Decides again under other policies, with the same P, and prices each at the true cost."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamcs.backtesting.bookkeeper import Bookkeeper
from streamcs.columns.compiled import Array
from streamcs.policy.policy import Policy
from streamcs.records.actions import Action, ActionReason
from streamcs.records.decisions import Decisions
from streamcs.settings import Settings


class Variants:
    """Several policies, each with books of its own, that decide on the same P.

    Each has its own policy, since other alerts mean other repeats and another use of the budget.
    """

    def __init__(self, variants: Sequence[Settings], settings: Settings, measure_from: int) -> None:
        self._policies = [Policy(variant) for variant in variants]
        self._books = [Bookkeeper(settings, measure_from) for _ in variants]

    def share_budgets_of(self, other: "Variants") -> None:
        """For another partition's decisions: each of these takes its slots from the other's like variant."""
        for policy, others_policy in zip(self._policies, other._policies, strict=True):
            if others_policy.budget:
                policy.share_budget(others_policy.budget)

    @property
    def benefits(self) -> list[float]:
        return [round(books.ledger.benefit, 2) for books in self._books]

    @property
    def reviews(self) -> list[int]:
        return [books.counts.item(Action.REVIEW) for books in self._books]

    def add(self, decisions: Decisions, label: Array, rule_actions: Sequence[Array] | None = None) -> None:
        """`rule_actions` has each variant's own, if their rules differ."""
        rule_actions = rule_actions or [decisions.rule_actions()] * len(self._policies)
        choices = [
            policy.choose(decisions, its_rule_actions)
            for policy, its_rule_actions in zip(self._policies, rule_actions, strict=True)
        ]
        # What no variant finds worth an alert earns nothing in any, so it need not be booked.
        is_wanted = [
            (one.action != Action.APPROVE) | (one.reason >= ActionReason.DUPLICATE) for one in choices
        ]
        rows = np.flatnonzero(np.any(is_wanted, axis=0))
        candidates = decisions[rows]
        for books, its_choices in zip(self._books, choices, strict=True):
            books.add(its_choices[rows].applied_to(candidates), label[rows])


def other_thresholds(settings: Settings) -> list[Settings]:
    """Policies that alert above an eighth of the cost, and so on up to eight times it. The middle is ours."""
    factors = [2 ** (halves / 2) for halves in range(-6, 7)]
    return [replace(settings, cost=min((settings.cost or 1) * factor, 1e9)) for factor in factors]
