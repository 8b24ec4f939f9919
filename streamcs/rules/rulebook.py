"""Rules in their order. Of those that match a transaction and are not in shadow, the first decides."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.reading.conditions.condition import Condition
from streamcs.records.decisions import Decisions, Outcome
from streamcs.records.rule_hits import ACTIONS, Hits
from streamcs.rules.facts import Facts, Vocabulary
from streamcs.rules.lists import Lists


class Rule(NamedTuple):
    name: str
    action: str
    is_shadow: bool
    condition: Condition


class Rulebook:
    def __init__(self, rules: Sequence[Rule], vocabulary: Vocabulary, text: str, lists: Lists) -> None:
        self.rules, self._vocabulary, self.text, self.lists = rules, vocabulary, text, lists
        self.fields = tuple(dict.fromkeys(name for rule in rules for name in rule.condition.fields))
        self._names = pa.array([rule.name for rule in rules], pa.string())
        self._actions = np.array([ACTIONS[rule.action] for rule in rules], np.int8)
        self._shadows = np.array([rule.is_shadow for rule in rules], bool)

    def hits(self, decisions: Decisions, source: pa.StructArray | None) -> Hits:
        """`source` has the `fields`. The hits have no effects yet."""
        facts = Facts(self._vocabulary, decisions, source)
        with np.errstate(all="ignore"):
            found = [rule.condition.holds(facts).nonzero()[0] for rule in self.rules]
        rows = np.concatenate([np.empty(0, np.int64), *found])
        order = np.argsort(rows, kind="stable")
        rules = np.repeat(np.arange(len(found)), [*map(len, found)])[order]
        effect = np.zeros(len(rows), np.int8)
        return Hits(rows[order], self._names.take(rules), self._actions[rules], self._shadows[rules], effect)


def with_effects(hits: Hits, decisions: Decisions, cost: float) -> Hits:
    """Whether each hit added an alert or took one away, or would have if it were not in shadow."""
    rows, deciding = len(decisions), hits.deciding()
    ruling, next_ruling = hits.ruling(rows), hits.ruling(rows, without=deciding)
    first = np.full(rows, len(hits))
    first[hits.row[deciding]] = deciding
    is_held = (decisions.outcome == Outcome.DUPLICATE) | (decisions.outcome == Outcome.REPEAT)
    alert, is_held, is_worth = (one[hits.row] for one in (decisions.alert, is_held, decisions.risk > cost))

    def alerts_under(action: Array) -> Array:
        imagined = np.where(action == 0, is_worth, action > 0) & ~is_held
        return np.where(action == ruling[hits.row], alert, imagined).astype(np.int8)

    otherwise = np.where(hits.shadow, ruling[hits.row], next_ruling[hits.row])
    is_reached = np.arange(len(hits)) <= first[hits.row]
    return hits.having(effect=(alerts_under(hits.action) - alerts_under(otherwise)) * is_reached)
