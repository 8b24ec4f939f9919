"""Intervals for a sum of money, given that frauds come in bursts on one card.

Cards fall into a few groups by their hashes. The groups' totals are independent, so their spread gives the
interval, and they add up over batches and partitions. A card is whatever the first entity is.
"""

import math
from collections.abc import Sequence

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.records.decisions import Decisions

GROUPS = 32
_T_95 = 2.04  # Student's t for that many groups


def group_of(decisions: Decisions) -> Array:
    """A transaction with no card goes by its id."""
    key = decisions.id_hash
    if decisions.entities.size:
        card = decisions.entities[:, 0]
        key = np.where(card != 0, card, key)
    return np.asarray((key >> np.uint64(20)) % np.uint64(GROUPS), np.uint8)


def variance_of_sum(group_totals: Sequence[float]) -> float:
    return GROUPS * float(np.var(group_totals, ddof=1))


def interval_95(total: float, group_totals: Sequence[float]) -> list[float]:
    margin = _T_95 * math.sqrt(variance_of_sum(group_totals))
    return [round(total - margin, 2), round(total + margin, 2)]
