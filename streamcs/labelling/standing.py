"""Which of an id's decisions is on the books: the first, until one of them is an alert."""

import numpy as np

from streamcs.columns.compiled import Array


def standing(ids: Array, is_new: Array, was_alerted: Array, alert: Array) -> tuple[Array, Array]:
    """The rows that open a case, and then the rows that are the first alert of an open one."""
    opens, alerts = first_of_each(ids, is_new), first_of_each(ids, alert & ~was_alerted)
    return opens, np.setdiff1d(alerts, opens, assume_unique=True)


def first_of_each(ids: Array, chosen: Array) -> Array:
    rows = np.flatnonzero(chosen)
    return np.sort(rows[np.unique(ids[rows], return_index=True)[1]])
