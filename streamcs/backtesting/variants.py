"""Decides again under other policies, with the same P, and prices each at the true cost."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from streamcs.backtesting.tally import Tally
from streamcs.columns.compiled import Array
from streamcs.policy.policy import Policy
from streamcs.records.decisions import Decisions
from streamcs.records.rule_hits import Hits
from streamcs.settings import Settings

_FURTHER_STEPS = 5


class Variants:
    """Each has its own triage, since a policy also changes what is a repeat and what a budget buys."""

    def __init__(
        self,
        policies: Sequence[Settings],
        settings: Settings,
        measure_from: int,
        partition: int = 0,
        partitions: int = 1,
    ) -> None:
        self.policies, self.tallies = policies, [Tally(settings, measure_from) for _ in policies]
        self._triages = [Policy(policy, partition, partitions) for policy in policies]

    @property
    def benefits(self) -> list[float]:
        return [round(tally.ledger.benefit, 2) for tally in self.tallies]

    @property
    def points(self) -> Array:
        """Their thresholds, their numbers of alerts, and their benefits."""
        return np.array(
            [[one.cost for one in self.policies], [one.alerts for one in self.tallies], self.benefits]
        )

    def add(self, decisions: Decisions, verdict: Array, rulings: Sequence[Array] | None = None) -> None:
        rulings = rulings or [Hits.on(decisions).ruling(len(decisions))] * len(self._triages)
        outcomes = [
            triage.applied_to(decisions, ruling).outcome
            for triage, ruling in zip(self._triages, rulings, strict=True)
        ]
        # What no variant would alert on earns nothing in any.
        candidates = decisions[chosen := np.flatnonzero(np.any(outcomes, axis=0))]
        for tally, outcome in zip(self.tallies, outcomes, strict=True):
            tally.add(candidates.having(outcome=outcome[chosen]), verdict[chosen])


def thresholds(settings: Settings) -> list[Settings]:
    """From an eighth of the cost to eight times it. The middle one is the cost."""
    return [replace(settings, cost=min((settings.cost or 1) * 2 ** (half / 2), 1e9)) for half in range(-6, 7)]


def larger_budgets(settings: Settings) -> list[Settings]:
    """The first is the budget as it is. A large one grows by a tenth at a time."""
    if not (budget := settings.budget):
        return []
    sizes = (budget.alerts + step * max(1, budget.alerts // 10) for step in range(1 + _FURTHER_STEPS))
    return [replace(settings, budget=budget._replace(alerts=size)) for size in sizes]


def further_slots(budgets: Variants) -> list[dict[str, float]]:
    sizes = [policy.budget.alerts for policy in budgets.policies if policy.budget]
    return [
        {"alerts": size, "benefit": benefit, "added_per_slot": round((benefit - less) / (size - smaller), 2)}
        for (smaller, less), (size, benefit) in pairwise(zip(sizes, budgets.benefits, strict=True))
    ]
