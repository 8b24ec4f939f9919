"""Prices each rule by deciding every transaction again with that rule switched off, or out of shadow."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.backtesting.tally import Tally, share
from streamcs.columns.batches import Decisions, Verdict
from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER
from streamcs.rules.rulebook import Rulebook
from streamcs.scoring.triage import Triage
from streamcs.settings import Settings


class RulePrices:
    """Each variant has its own triage, since a rule also changes what is a repeat and what a budget buys."""

    def __init__(
        self, rulebook: Rulebook, settings: Settings, measure_from: int = -NEVER, partitions: int = 1
    ) -> None:
        self._rulebook, self._measure_from = rulebook, measure_from
        variants = range(2 + len(rulebook.rules))  # no rules, the rules as they are, and each one switched
        self._triages = [[Triage(settings, at, partitions) for _ in variants] for at in range(partitions)]
        self._tallies = [[Tally(settings, measure_from) for _ in variants] for _ in range(partitions)]
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)

    def add(
        self, decisions: Decisions, source: pa.StructArray | None, verdict: Array, partition: int = 0
    ) -> None:
        hits, rows = self._rulebook.hits(decisions, source), len(decisions)
        is_own = (pc.equal(hits.rule, rule.name).to_numpy(False) for rule in self._rulebook.rules)
        rulings = [np.zeros(rows, np.int8), hits.ruling(rows)]
        rulings += (hits.having(shadow=hits.shadow ^ own).ruling(rows) for own in is_own)
        outcomes = [
            triage.applied_to(decisions, ruling).outcome
            for triage, ruling in zip(self._triages[partition], rulings, strict=True)
        ]
        # What no variant would alert on earns nothing in any.
        chosen = np.flatnonzero(np.any(outcomes, axis=0))
        candidates = decisions[chosen]
        for tally, outcome in zip(self._tallies[partition], outcomes, strict=True):
            tally.add(candidates.having(outcome=outcome[chosen]), verdict[chosen], is_cold=False)
        hits = hits[decisions.time[hits.row] >= self._measure_from]
        is_known = verdict[hits.row] != Verdict.UNKNOWN
        is_right = is_known & ((verdict[hits.row] == Verdict.FRAUD) == (hits.action > 0))
        for name, (count, known, right) in hits.by_rule(np.ones(len(hits), int), is_known, is_right).items():
            self._counts[name].update(hits=count, known=known, right=right)

    @property
    def benefits(self) -> list[float]:
        """Of each variant."""
        return [
            round(sum(one.ledger.benefit for one in variant), 2)
            for variant in zip(*self._tallies, strict=True)
        ]

    def summary(self) -> dict[str, dict[str, Any]]:
        _, ours, *switched = self.benefits
        return {
            rule.name: {
                "action": rule.action,
                "shadow": rule.is_shadow,
                "hits": (counts := self._counts[rule.name])["hits"],
                "precision": share(counts["right"], counts["known"]),
                "added_benefit": round(other - ours if rule.is_shadow else ours - other, 2),
            }
            for rule, other in zip(self._rulebook.rules, switched, strict=True)
        }
