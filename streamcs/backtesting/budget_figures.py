"""With a `budget`: the most that it could earn, and what more slots would add."""

from collections import Counter, defaultdict
from dataclasses import replace
from heapq import nlargest
from itertools import pairwise
from typing import Any

from streamcs.backtesting.variants import Variants
from streamcs.columns.compiled import Array
from streamcs.columns.units import micros
from streamcs.intake.stream_time import local_time
from streamcs.ledger.entries import Entries
from streamcs.ledger.money import MICRO, micro_sum
from streamcs.records.decisions import Decisions
from streamcs.settings import Settings
from streamcs.settings.readers import Budget

_LARGER_BUDGETS = 5


class BudgetFigures:
    """Works out what the best use of a budget would earn, and what larger ones would."""

    def __init__(self, settings: Settings, budget: Budget, measure_from: int) -> None:
        self._budget = budget
        self._zone = settings.time_zone
        self._gains = defaultdict[int, Counter[float]](Counter)  # from reviews of each period's frauds
        self._without_slots = 0  # what the other actions could earn, in millionths
        step = max(1, budget.alerts // 10)
        self._sizes = [budget.alerts + steps * step for steps in range(1 + _LARGER_BUDGETS)]
        policies = [replace(settings, budget=budget._replace(alerts=size)) for size in self._sizes]
        self._variants = Variants(policies, settings, measure_from)

    def add(self, decisions: Decisions, label: Array) -> None:
        self._variants.add(decisions, label)

    def post(self, entries: Entries, time: Array, sign: int) -> None:
        next_best = entries.prices.without_review().best_action(entries.loss, entries.exposure)
        without_review = entries.gain_of(next_best)
        self._without_slots += sign * micro_sum(without_review)
        gain = entries.best_gain - without_review
        periods = local_time(time[gain > 0], self._zone) // micros(self._budget.period)
        for period, amount in zip(periods.tolist(), gain[gain > 0].tolist(), strict=True):
            self._gains[period][amount] += sign

    def summary(self) -> dict[str, Any]:
        best = sum(sum(nlargest(self._budget.alerts, gains.elements())) for gains in self._gains.values())
        best += self._without_slots / MICRO
        further_slots = []
        earnings = zip(self._sizes, self._variants.benefits, strict=True)
        for (smaller_size, smaller_benefit), (size, benefit) in pairwise(earnings):
            added_per_slot = round((benefit - smaller_benefit) / (size - smaller_size), 2)
            further_slots.append({"alerts": size, "benefit": benefit, "added_per_slot": added_per_slot})
        return {"perfect_benefit_within_budget": round(float(best), 2), "further_slots": further_slots}
