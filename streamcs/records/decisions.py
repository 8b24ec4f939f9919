"""Scored transactions, and what was done with each."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.records.transactions import Features

_OPTIONAL = ("hits", "marks", "chance", "contest")
HITS = pa.list_(
    pa.struct({"rule": pa.string(), "action": pa.int8(), "shadow": pa.bool_(), "effect": pa.int8()})
)


class Outcome(IntEnum):
    """What became of a decision. All but the first two were worth an alert, but were suppressed."""

    PASSED = 0
    ALERT = 1
    DUPLICATE = 2
    REPEAT = 3
    OVER_BUDGET = 4
    HELD_OUT = 5


@dataclass(frozen=True)
class Decisions(Features):
    """Scored transactions, with all the features as they were at that moment."""

    STORED_NAMES = {"offset": "origin", "exposure": "stake"}

    id: pa.StringArray
    id_hash: Array
    offset: Array
    time: Array
    amount: Array
    entities: Array
    scored_at: Array
    probability: Array
    exposure: Array  # the money that an alert would save, were this a fraud
    threshold: Array  # the risk that an alert had to exceed
    outcome: Array
    # These four are stored only when they are in use.
    hits: pa.ListArray  # the rules that matched
    marks: Array
    chance: Array  # that the payment had of going through
    contest: pa.StringArray  # the challenger that judged it too, and its opponent

    @classmethod
    def of(cls, arrays: Mapping[str, Any]) -> Self:
        rows = len(arrays.get("outcome", ()))
        unused = pa.nulls(rows, HITS), np.zeros(rows, np.uint8), np.ones(rows), pa.nulls(rows, pa.string())
        defaults: dict[str, Any] = dict(zip(_OPTIONAL, unused, strict=True))
        return super().of({**defaults, **arrays})

    def stored(self) -> dict[str, Any]:
        in_use = (
            self.has_hits,
            self.marks.any(),
            (self.chance != 1).any(),
            self.contest.null_count < len(self),
        )
        unused = {name for name, is_used in zip(_OPTIONAL, in_use, strict=True) if not is_used}
        return {name: array for name, array in super().stored().items() if name not in unused}

    @property
    def has_hits(self) -> bool:
        return bool(self.hits.null_count < len(self) and len(self.hits.flatten()))

    @property
    def risk(self) -> Array:
        risk: Array = self.probability * self.exposure
        return risk

    @property
    def alert(self) -> Array:
        alert: Array = self.outcome == Outcome.ALERT
        return alert
