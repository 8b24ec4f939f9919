"""Finds the rows of a batch that have the same key."""

import numpy as np

from streamcs.columns.compiled import Array

NO_ROW = -1
_LOW_BITS = np.uint64(0xFFFF)


def first_of_each(keys: Array, chosen: Array) -> Array:
    """The first chosen row of each key, in order."""
    rows = np.flatnonzero(chosen)
    if _are_distinct(keys[rows]):
        return rows
    _, first = np.unique(keys[rows], return_index=True)
    return np.sort(rows[first])


def last_of_each(keys: Array) -> Array:
    """The last row of each key, in the order of the keys."""
    by_key = np.argsort(keys)
    if np.diff(keys[by_key]).all():  # they are distinct, so there is no need of a slower, stable sort
        return by_key
    _, from_the_end = np.unique(keys[::-1], return_index=True)
    return len(keys) - 1 - from_the_end


def previous_rows(keys: Array) -> Array:
    """For each row, the last one before it that has its key.

    >>> previous_rows(np.array([7, 8, 7, 7])).tolist()
    [-1, -1, 0, 2]
    """
    previous = np.full(len(keys), NO_ROW)
    if not _are_distinct(keys):
        by_key = np.argsort(keys, kind="stable")
        follows = np.diff(keys[by_key]) == 0
        previous[by_key[1:][follows]] = by_key[:-1][follows]
    return previous


def as_each_finds(at_first: Array, left: Array, keys: Array) -> Array:
    """What the row before it with the same key has `left`, or else what there was `at_first`."""
    previous = previous_rows(keys)
    found = at_first.copy()
    found[previous != NO_ROW] = left[previous[previous != NO_ROW]]
    return found


def matches(ids: Array, known: Array) -> tuple[Array, Array]:
    """The rows of `ids` that are among the sorted `known`, and their positions in it."""
    positions = np.searchsorted(known, ids)
    rows = np.flatnonzero(known.take(positions, mode="clip") == ids)
    return rows, positions[rows]


def are_among(hashes: Array, wanted: Array) -> Array:
    """Which hashes are among those wanted. As a rule few are, and a hash's low bits rule it out.

    >>> are_among(np.uint64([7, 8, 2**16 + 7]), wanted=np.uint64([9, 7])).tolist()
    [True, False, False]
    """
    is_possible = np.zeros(int(_LOW_BITS) + 1, bool)
    is_possible[wanted & _LOW_BITS] = True
    is_among = is_possible.take((hashes & _LOW_BITS).view(np.int64))
    is_among[is_among] = np.isin(hashes[is_among], wanted)
    return is_among


def _are_distinct(keys: Array) -> bool:
    """They usually are, which a plain sort shows several times sooner than a stable one."""
    return len(keys) < 2 or bool(np.diff(np.sort(keys)).all())
