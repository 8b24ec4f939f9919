"""Sums of money as whole millionths, so that a total is exact in whatever order it is added up."""

import numpy as np

from streamcs.columns.compiled import Array

MICRO = 1_000_000


def micro_sum(amounts: Array) -> int:
    if not len(amounts):
        return 0
    units, millionths = _split(amounts)
    return int(units.sum()) * MICRO + int(millionths.sum())


def micro_sums(amounts: Array, keys: Array) -> dict[int, int]:
    """The sum of the amounts that have each key."""
    distinct, which = np.unique(keys, return_inverse=True)
    sums = np.zeros((len(distinct), 2), np.int64)
    np.add.at(sums, which, np.column_stack(_split(amounts)))
    totals = [units * MICRO + millionths for units, millionths in sums.tolist()]
    return dict(zip(distinct.tolist(), totals, strict=True))


def _split(amounts: Array) -> tuple[Array, Array]:
    """Whole units and millionths apart, since a batch's sum in millionths alone can overflow 64 bits."""
    units = np.floor(amounts)
    return units.astype(np.int64), np.rint((amounts - units) * MICRO).astype(np.int64)
