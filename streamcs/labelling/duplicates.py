"""Which of an id's decisions is on the books: the first, until one of them is an alert."""

from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array


class CountedRows(NamedTuple):
    """Row numbers. Any other row repeats an id, and is the same money again."""

    opening: Array  # each opens a case
    first_alerts: Array  # each is the first alert of a case that was opened without one


def counted_rows(ids: Array, *, is_new: Array, has_had_alert: Array, is_alert: Array) -> CountedRows:
    """`is_new` and `has_had_alert` say how each row's case stood before the batch."""
    opening = first_of_each(ids, is_new)
    alerts = first_of_each(ids, is_alert & ~has_had_alert)
    return CountedRows(opening, np.setdiff1d(alerts, opening, assume_unique=True))


def first_of_each(ids: Array, chosen: Array) -> Array:
    """The first chosen row of each id, in order."""
    rows = np.flatnonzero(chosen)
    if np.diff(np.sort(ids[rows])).all():  # none is repeated, which a plain sort shows several times sooner
        return rows
    _, first = np.unique(ids[rows], return_index=True)
    return np.sort(rows[first])
