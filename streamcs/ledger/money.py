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
    if not len(keys):
        return {}
    in_order = np.argsort(keys, kind="stable")  # which is quick, since days come nearly in order
    keys = keys[in_order]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    units, millionths = (np.add.reduceat(part, starts).tolist() for part in _split(amounts[in_order]))
    totals = [whole * MICRO + rest for whole, rest in zip(units, millionths, strict=True)]
    return dict(zip(keys[starts].tolist(), totals, strict=True))


def _split(amounts: Array) -> tuple[Array, Array]:
    """Whole units and millionths apart, since a batch's sum in millionths alone can overflow 64 bits."""
    units = np.floor(amounts)
    return units.astype(np.int64), np.rint((amounts - units) * MICRO).astype(np.int64)
