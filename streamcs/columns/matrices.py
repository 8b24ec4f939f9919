"""Builds matrices of features a few rows at a time, so that the work stays in the processor's cache."""

from collections.abc import Sequence

import numpy as np

from streamcs.columns.compiled import Array

_ROWS_AT_ONCE = 512


def side_by_side(parts: Sequence[Array]) -> Array:
    """What `np.hstack` gives, in single precision and with each row's values together."""
    rows = len(parts[0])
    whole = np.empty((rows, sum(part.shape[1] for part in parts)), np.float32)
    for start in range(0, rows, _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        np.concatenate([part[some] for part in parts], axis=1, out=whole[some])
    return whole
