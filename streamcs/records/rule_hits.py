"""The rules that matched a batch of transactions, and the form that they take in a batch of decisions."""

from dataclasses import dataclass
from itertools import permutations
from typing import Self

import numpy as np
import pyarrow as pa

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.records.actions import NO_RULE, Action

# The type of the column that lists each decision's hits. There, the action is -1 to approve.
HITS = pa.list_(
    pa.struct({"rule": pa.string(), "action": pa.int8(), "shadow": pa.bool_(), "effect": pa.int8()})
)

# There, an effect is the number of the action with the rule, less that of the action without it. No two
# pairs of these numbers have the same difference.
_EFFECT_NUMBERS = np.array([0, 1, 3, 7], np.int8)
_ACTIONS_BY_EFFECT = np.zeros((15, 2), np.uint8)
for _pair in permutations(Action, 2):
    _ACTIONS_BY_EFFECT[np.subtract(*_EFFECT_NUMBERS.take(_pair))] = _pair


@dataclass(frozen=True)
class Hits(Columns):
    """A row for each time that a rule matched: by transaction, and then in the order of the rules."""

    row: Array  # of the transaction, in its batch
    rule: pa.StringArray
    action: Array
    shadow: Array
    # The transaction's action with this rule, and without it. Both are APPROVE if it changed nothing.
    action_with: Array
    action_without: Array

    @classmethod
    def from_column(cls, column: pa.ListArray) -> Self:
        rule, action, shadow, effect = column.flatten().flatten()
        hits_per_row = np.diff(column.offsets.to_numpy())
        action_with, action_without = _ACTIONS_BY_EFFECT[effect.to_numpy()].T
        return cls(
            row=np.repeat(np.arange(len(column)), hits_per_row),
            rule=rule,
            action=action.to_numpy().clip(Action.APPROVE).astype(np.int8),
            shadow=shadow.to_numpy(zero_copy_only=False),
            action_with=action_with,
            action_without=action_without,
        )

    def as_column(self, rows: int) -> pa.ListArray:
        """The list of hits for each of this many transactions."""
        starts = np.searchsorted(self.row, np.arange(rows + 1)).astype(np.int32)
        action = np.where(self.action == Action.APPROVE, -1, self.action).astype(np.int8)
        effect = _EFFECT_NUMBERS[self.action_with] - _EFFECT_NUMBERS[self.action_without]
        hits = pa.StructArray.from_arrays([self.rule, action, self.shadow, effect], type=HITS.value_type)
        return pa.ListArray.from_arrays(starts, hits, HITS)

    def deciding(self, without: Array | None = None) -> Array:
        """The hits that decide their transactions, or that would if those in `without` were not there."""
        is_live = ~self.shadow
        if without is not None:
            is_live[without] = False
        live = np.flatnonzero(is_live)
        is_first = np.diff(self.row[live], prepend=-1) != 0
        return np.asarray(live[is_first])

    def rule_actions(self, rows: int, without: Array | None = None) -> Array:
        """For each of this many transactions, the action of the rule that decides it, or NO_RULE."""
        deciding = self.deciding(without)
        actions = np.full(rows, NO_RULE, np.int8)
        actions[self.row[deciding]] = self.action[deciding]
        return actions

    def is_right(self, is_fraud: Array) -> Array:
        """Which hits were right, given which transactions were fraud. To approve is right for all others."""
        return np.asarray(is_fraud[self.row] == (self.action != Action.APPROVE))

    def count_by_rule(self, counts: Array) -> dict[str, int]:
        """Each rule's sum of these whole numbers, of which there is one for each hit."""
        coded = self.rule.dictionary_encode()
        sums = np.zeros(len(coded.dictionary), np.int64)
        np.add.at(sums, coded.indices.to_numpy(), counts)
        return dict(zip(coded.dictionary.to_pylist(), sums.tolist(), strict=True))
