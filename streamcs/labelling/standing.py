"""Which of an id's decisions is on the books: the first, until one of them is an alert."""

import numpy as np

from streamcs.columns.compiled import Array


def standing(slots: Array, is_new: Array, was_alerted: Array, alert: Array) -> tuple[Array, Array]:
    """The rows that open a case, and then the rows that are the first alert of an open one."""
    opens, alerts = first_of_each(slots, is_new), first_of_each(slots, alert & ~was_alerted)
    return opens, np.setdiff1d(alerts, opens, assume_unique=True)


def first_of_each(slots: Array, chosen: Array) -> Array:
    rows = np.flatnonzero(chosen)
    return np.sort(rows[np.unique(slots[rows], return_index=True)[1]])
