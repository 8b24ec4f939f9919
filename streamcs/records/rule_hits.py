"""The rules that matched a batch, one row for each hit, and their form in a column of the decisions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.records.decisions import HITS, Decisions

ACTIONS = {"alert": 1, "pass": -1}


@dataclass(frozen=True)
class Hits(Columns):
    """By transaction, and then in the rules' order."""

    row: Array
    rule: pa.StringArray
    action: Array
    shadow: Array
    effect: Array  # 1 for an alert that it adds, and -1 for one that it takes away

    @classmethod
    def on(cls, decisions: Decisions) -> Self:
        rule, *rest = decisions.hits.flatten().flatten()
        row = np.repeat(np.arange(len(decisions)), np.diff(decisions.hits.offsets.to_numpy()))
        return cls(row, rule, *(column.to_numpy(zero_copy_only=False) for column in rest))

    def column(self, rows: int) -> pa.ListArray:
        starts = np.searchsorted(self.row, np.arange(rows + 1)).astype(np.int32)
        hits = pa.StructArray.from_arrays(
            [self.rule, self.action, self.shadow, self.effect], type=HITS.value_type
        )
        return pa.ListArray.from_arrays(starts, hits, HITS)

    def deciding(self, without: Array | None = None) -> Array:
        """The hits that decide their transactions, or would if these others were not there."""
        is_live = ~self.shadow
        if without is not None:
            is_live[without] = False
        live = np.flatnonzero(is_live)
        return np.compress(np.diff(self.row[live], prepend=-1), live)

    def ruling(self, rows: int, without: Array | None = None) -> Array:
        """For each transaction: 1 to alert, -1 to pass, or 0 to leave it to the model."""
        ruling, deciding = np.zeros(rows, np.int8), self.deciding(without)
        ruling[self.row[deciding]] = self.action[deciding]
        return ruling

    def by_rule(self, *weights: Array) -> dict[str, list[int]]:
        """Each rule's sum of each of these whole numbers."""
        coded = self.rule.dictionary_encode()
        sums = np.zeros((len(coded.dictionary), len(weights)), np.int64)
        np.add.at(sums, coded.indices.to_numpy(), np.column_stack(weights))
        return dict(zip(coded.dictionary.to_pylist(), sums.tolist(), strict=True))


def deciding_rules(decisions: Decisions) -> list[str | None]:
    names: list[str | None] = [None] * len(decisions)
    if decisions.has_hits:
        hits = Hits.on(decisions)
        hits = hits[hits.deciding()]
        for row, name in zip(hits.row.tolist(), hits.rule.to_pylist(), strict=True):
            names[row] = name
    return names
