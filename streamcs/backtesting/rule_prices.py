"""Prices each rule by deciding every transaction again with that rule switched off, or out of shadow."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.backtesting.tally import share
from streamcs.backtesting.variants import Variants
from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Label
from streamcs.rules.rulebook import Rulebook
from streamcs.settings import Settings


class RulePrices:
    def __init__(
        self, rulebook: Rulebook, settings: Settings, measure_from: int = -NEVER, partitions: int = 1
    ) -> None:
        self._rulebook, self._measure_from = rulebook, measure_from
        policies = [settings] * (
            2 + len(rulebook.rules)
        )  # no rules, the rules as they are, and each one switched
        self._variants = [
            Variants(policies, settings, measure_from, at, partitions) for at in range(partitions)
        ]
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)

    def add(
        self, decisions: Decisions, source: pa.StructArray | None, verdict: Array, partition: int = 0
    ) -> None:
        hits, rows = self._rulebook.hits(decisions, source), len(decisions)
        is_own = (pc.equal(hits.rule, rule.name).to_numpy(False) for rule in self._rulebook.rules)
        rulings = [np.zeros(rows, np.int8), hits.ruling(rows)]
        rulings += (hits.having(shadow=hits.shadow ^ own).ruling(rows) for own in is_own)
        self._variants[partition].add(decisions, verdict, rulings)
        hits = hits[decisions.time[hits.row] >= self._measure_from]
        is_known = verdict[hits.row] != Label.UNKNOWN
        is_right = is_known & ((verdict[hits.row] == Label.FRAUD) == (hits.action > 0))
        for name, (count, known, right) in hits.by_rule(np.ones(len(hits), int), is_known, is_right).items():
            self._counts[name].update(hits=count, known=known, right=right)

    @property
    def benefits(self) -> list[float]:
        """Of each variant."""
        return [round(sum(each), 2) for each in zip(*(one.benefits for one in self._variants), strict=True)]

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
