"""Gives rows that are older than a feature some values for it, so that it cannot tell them from new rows."""

from typing import TypeVar

import numpy as np

from streamcs.columns.absent import is_absent
from streamcs.columns.compiled import Array
from streamcs.records.transactions import Features

Rows = TypeVar("Rows", bound=Features)


def filled(rows: Rows, weight: Array, random: np.random.Generator) -> Rows:
    """Each old row borrows from a row that has the feature, drawn by `weight` and whatever its label.

    So the feature's effect starts too small, never too large, and grows as the old rows leave.
    """
    return rows.having(
        numbers=_filled_columns(rows.numbers, np.nan, weight, random),
        categories=_filled_columns(rows.categories, 0, weight, random),
    )


def _filled_columns(columns: Array, missing: float, weight: Array, random: np.random.Generator) -> Array:
    lacks = is_absent(columns)
    if not lacks.any():
        return columns
    columns = columns.copy()
    for column in np.flatnonzero(lacks.any(axis=0)):
        values = columns[:, column]
        is_old = lacks[:, column]
        if is_old.all():
            values[:] = missing
        else:
            chances = weight[~is_old] / weight[~is_old].sum()
            values[is_old] = random.choice(values[~is_old], is_old.sum(), p=chances)
    return columns
