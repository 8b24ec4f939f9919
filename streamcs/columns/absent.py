"""The mark of a column that a row was made without. It is not a missing value, which a member learns from."""

from collections.abc import Sequence

import numpy as np

from streamcs.columns.compiled import Array

_NUMBER_BITS = np.uint32(0x7FC0_AB5E)  # a NaN that no arithmetic gives
NUMBER, CATEGORY = _NUMBER_BITS.view(np.float32), np.uint64(2**64 - 1)


def is_absent(columns: Array) -> Array:
    return np.asarray(
        columns == CATEGORY if columns.dtype == np.uint64 else columns.view(np.uint32) == _NUMBER_BITS
    )


def rearranged(columns: Array, have: Sequence[str], want: Sequence[str], fill: np.generic) -> Array:
    """The columns that `want` names, from those that `have` names."""
    places = {name: at for at, name in reversed([*enumerate(have)])}
    padded = np.hstack([columns[:, : len(have)], np.full((len(columns), 1), fill)])
    return padded.take([places.get(name, len(have)) for name in want], axis=1)
