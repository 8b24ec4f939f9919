"""The mark of a feature that did not exist when a row was made.

It differs from a missing value, which a member may learn from.
"""

from collections.abc import Sequence

import numpy as np

from streamcs.columns.compiled import Array

_NUMBER_BITS = np.uint32(0x7FC0_AB5E)  # a NaN that no arithmetic gives
NUMBER = _NUMBER_BITS.view(np.float32)
CATEGORY = np.uint64(2**64 - 1)


def is_absent(columns: Array) -> Array:
    """Whether each of these numbers, or each of these categories, has the mark."""
    if columns.dtype == np.uint64:
        return np.asarray(columns == CATEGORY)
    return np.asarray(columns.view(np.uint32) == _NUMBER_BITS)


def rearranged(columns: Array, have: Sequence[str], want: Sequence[str], fill: np.generic) -> Array:
    """The columns that `want` names, from those that `have` names. Any other is all `fill`."""
    positions: dict[str, int] = {}
    for position, name in enumerate(have):
        positions.setdefault(name, position)
    filled_position = len(have)
    padded = np.hstack([columns[:, : len(have)], np.full((len(columns), 1), fill)])
    return padded.take([positions.get(name, filled_position) for name in want], axis=1)
