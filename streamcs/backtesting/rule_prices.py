"""Prices each rule by deciding every transaction again with that rule switched off, or out of shadow."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.backtesting.summary import share
from streamcs.backtesting.variants import Variants
from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER
from streamcs.records.actions import NO_RULE
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Label
from streamcs.rules.rulebook import Rulebook
from streamcs.settings import Settings


class RulePrices:
    """The benefit with no rules, with the rules as they are, and then with each one switched."""

    def __init__(
        self, rulebook: Rulebook, settings: Settings, measure_from: int = -NEVER, partitions: int = 1
    ) -> None:
        self._rulebook = rulebook
        self._measure_from = measure_from
        policies = [settings] * (2 + len(rulebook.rules))
        self._variants = [Variants(policies, settings, measure_from) for _ in range(partitions)]
        for variants in self._variants[1:]:
            variants.share_budgets_of(self._variants[0])
        self._hits = Counter[str]()
        self._labelled_hits = Counter[str]()
        self._right_hits = Counter[str]()

    def add(
        self, decisions: Decisions, source: pa.StructArray | None, label: Array, partition: int = 0
    ) -> None:
        """`source` holds the raw fields that the rules read."""
        rows = len(decisions)
        hits = self._rulebook.hits(decisions, source)
        rule_actions = [np.full(rows, NO_RULE, np.int8), hits.rule_actions(rows)]
        for rule in self._rulebook.rules:
            is_its_hit = pc.equal(hits.rule, rule.name).to_numpy(zero_copy_only=False)
            rule_actions.append(hits.having(shadow=hits.shadow ^ is_its_hit).rule_actions(rows))
        self._variants[partition].add(decisions, label, rule_actions)

        hits = hits[decisions.time[hits.row] >= self._measure_from]
        is_labelled = label[hits.row] != Label.UNKNOWN
        self._hits.update(hits.count_by_rule(np.ones(len(hits), int)))
        self._labelled_hits.update(hits.count_by_rule(is_labelled))
        self._right_hits.update(hits.count_by_rule(is_labelled & hits.is_right(label == Label.FRAUD)))

    @property
    def benefits(self) -> list[float]:
        """The benefit of each variant, over all partitions."""
        by_partition = [variants.benefits for variants in self._variants]
        return [round(sum(of_one_variant), 2) for of_one_variant in zip(*by_partition, strict=True)]

    def summary(self) -> dict[str, dict[str, Any]]:
        _, as_they_are, *switched = self.benefits
        figures = {}
        for rule, if_switched in zip(self._rulebook.rules, switched, strict=True):
            added = if_switched - as_they_are if rule.is_shadow else as_they_are - if_switched
            figures[rule.name] = {
                "action": rule.action,
                "shadow": rule.is_shadow,
                "hits": self._hits[rule.name],
                "precision": share(self._right_hits[rule.name], self._labelled_hits[rule.name]),
                "added_benefit": round(added, 2),
            }
        return figures
