"""Gives rows that are older than a feature some values for it, so that it cannot tell them from new rows."""

from typing import TypeVar

import numpy as np

from streamcs.columns.absent import is_absent
from streamcs.columns.compiled import Array
from streamcs.records.transactions import Features

Rows = TypeVar("Rows", bound=Features)


def filled(rows: Rows, weight: Array, random: np.random.Generator) -> Rows:
    """Each borrows from a row that has the feature, drawn by `weight` and whatever its label.

    So the feature's effect starts too small, never too large, and grows as the old rows leave.
    """
    changed = {}
    for name, blank in (("numbers", np.nan), ("categories", 0)):
        lacks = is_absent(getattr(rows, name))
        for column in np.flatnonzero(lacks.any(axis=0)):
            if name not in changed:
                changed[name] = getattr(rows, name).copy()
            values, old = changed[name][:, column], lacks[:, column]
            chance = weight[~old] / weight[~old].sum()
            values[old] = blank if old.all() else random.choice(values[~old], old.sum(), p=chance)
    return rows.having(**changed)
