"""Rules in their order. Of those that match a transaction and are not in shadow, the first decides."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER
from streamcs.features.featuriser import layout_of
from streamcs.features.fields import Fields
from streamcs.reading.conditions.condition import Condition
from streamcs.records.actions import ACTIONS_BY_WORD
from streamcs.records.decisions import Decisions
from streamcs.records.rule_hits import Hits
from streamcs.records.transactions import Transactions
from streamcs.rules.facts import Facts, Vocabulary
from streamcs.rules.lists import Lists

_STAND_INS_FOR_HISTORY = (np.nan, -1e30, 1e30)  # missing, very low and very high


class Rule(NamedTuple):
    name: str
    action: str
    is_shadow: bool
    condition: Condition
    expires: int = NEVER  # it matches nothing that is scored from then on


class Rulebook:
    """Rules that are ready to be applied, with the text that they were read from and the lists they use."""

    def __init__(self, rules: Sequence[Rule], vocabulary: Vocabulary, text: str, lists: Lists) -> None:
        self.rules = rules
        self.text = text
        self.lists = lists
        # The raw fields that the conditions read, beyond what a decision holds.
        self.fields = tuple(dict.fromkeys(name for rule in rules for name in rule.condition.fields))
        self._vocabulary = vocabulary
        self._names = pa.array([rule.name for rule in rules], pa.string())
        self._actions = np.array([ACTIONS_BY_WORD[rule.action] for rule in rules], np.int8)
        self._expiries = np.array([rule.expires for rule in rules], np.int64)
        self._shadows = np.array([rule.is_shadow for rule in rules], bool)

    def hits(self, decisions: Decisions, source: pa.StructArray | None) -> Hits:
        """Every match of a rule. `source` holds the raw `fields`. The hits' effects are left at zero."""
        facts = Facts(self._vocabulary, decisions, source)
        with np.errstate(all="ignore"):
            rows_by_rule = [rule.condition.holds(facts).nonzero()[0] for rule in self.rules]
        rows = np.concatenate([np.empty(0, np.int64), *rows_by_rule])
        rules = np.repeat(np.arange(len(self.rules)), [len(matched) for matched in rows_by_rule])
        is_in_force = decisions.scored_at[rows] < self._expiries[rules]
        rows, rules = rows[is_in_force], rules[is_in_force]
        by_transaction = np.argsort(rows, kind="stable")
        rules = rules[by_transaction]
        return Hits(
            row=rows[by_transaction],
            rule=self._names.take(rules),
            action=self._actions[rules],
            shadow=self._shadows[rules],
            action_with=np.zeros(len(rows), np.uint8),
            action_without=np.zeros(len(rows), np.uint8),
        )

    def sure_hits(self, transactions: Transactions, now: int) -> Hits:
        """The matches that hold whatever the history and P are, for transactions that are not scored."""
        hits = [
            self.hits(self._with_history(transactions, stand_in, now), transactions.source)
            for stand_in in _STAND_INS_FOR_HISTORY
        ]
        pairs = [list(zip(some.row.tolist(), some.rule.to_pylist(), strict=True)) for some in hits]
        in_all = set(pairs[0]).intersection(*pairs)
        return hits[0][np.array([pair in in_all for pair in pairs[0]], bool)]

    def sure_actions(self, transactions: Transactions, now: int) -> Array:
        """For each, the action of the first rule that is sure to hold, or NO_RULE."""
        return self.sure_hits(transactions, now).rule_actions(len(transactions))

    def _with_history(self, transactions: Transactions, stand_in: float, now: int) -> Decisions:
        """The transactions as rules see them, with the stand-in for all that only a scorer knows."""
        own_fields = Fields.of(transactions)
        width = len(layout_of(self._vocabulary.schema).numbers)
        numbers = np.full((len(transactions), width), stand_in, np.float32)
        numbers[:, : own_fields.shape[1]] = own_fields
        return Decisions.undecided(
            transactions,
            transactions.having(numbers=numbers),
            scored_at=np.full(len(transactions), now),
            probability=np.full(len(transactions), stand_in),
            exposure=np.ones(len(transactions)),
        )
