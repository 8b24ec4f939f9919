"""Sorts each column's values into a few bins, between which a tree may split."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array, compiled

MOST_BINS = 255  # one more holds the blanks
_FEWEST_ROWS = 3  # of a bin
NO_USUAL_BIN = -1
_USUAL_SHARE = 0.55  # of a column's rows, that its usual bin holds at least
_ROWS_SAMPLED = 500


class Exceptions(NamedTuple):
    """In many columns most rows are in one bin, such as that of zero or of the blanks. These are the rest."""

    usual_bin: Array  # of each column, or `NO_USUAL_BIN`
    rows: Array  # column after column, for those that have a usual bin
    starts: Array  # of each column's rows, and then the end of the last one's


class Binned(NamedTuple):
    """Some columns, as the numbers of their bins. A column's blanks come after its last bin."""

    bins: Array  # a line for each column
    counts: Array  # of each column's bins
    edges: Array  # a line for each column, with each bin's upper edge
    has_blanks: Array
    exceptions: Exceptions

    @classmethod
    def of(cls, columns: Sequence[Array], most_bins: Sequence[int]) -> "Binned":
        bins = np.empty((len(columns), len(columns[0])), np.uint8)
        counts = np.empty(len(columns), np.int64)
        edges = np.full((len(columns), MOST_BINS + 1), np.inf)
        has_blanks = np.empty(len(columns), bool)
        columns = [np.ascontiguousarray(column) for column in columns]
        for at, column in enumerate(columns):
            in_order = np.sort(column)
            known = in_order[: in_order.searchsorted(np.float32("nan"))]
            counts[at] = _choose_edges(known, most_bins[at], edges[at])
            has_blanks[at] = len(known) < len(column)
        for at, its_edges in enumerate(rounded_down(edges)):
            _find_bins(columns[at], its_edges, counts[at], bins[at])
        return cls(bins, counts, edges, has_blanks, Exceptions(*_exceptions(bins)))

    @property
    def splittable(self) -> Array:
        """The numbers of the columns that are not the same in every row."""
        return np.flatnonzero(self.counts + self.has_blanks > 1)


def rounded_down(thresholds: Array) -> Array:
    """For a float32 x, `x <= t` holds exactly when it does for the nearest float32 that is not above t."""
    largest = np.finfo(np.float32).max
    exact = np.clip(thresholds, -largest, largest)
    single = exact.astype(np.float32)
    is_above = single > exact
    single[is_above] = np.nextafter(single[is_above], np.float32(-np.inf))
    return single


@compiled
def _choose_edges(in_order: Array, most_bins: int, edges: Array) -> int:
    """Fill in the edges of bins that hold about equal numbers of rows, and return how many bins there are.

    A value that would fill a bin gets one to itself, and so does zero, which often means "none".
    """
    ends = np.empty(len(in_order), np.int64)  # of each value's rows
    values = 0
    for row in range(len(in_order)):
        ends[values] = row + 1
        values += row + 1 == len(in_order) or in_order[row + 1] != in_order[row]
    sizes = np.empty(values, np.int64)
    is_alone = np.empty(values, np.bool_)
    rows_left = 0
    bins_left = most_bins
    for at in range(values):
        sizes[at] = ends[at] - (ends[at - 1] if at else 0)
        is_alone[at] = sizes[at] * most_bins >= len(in_order) or in_order[ends[at] - 1] == 0
        rows_left += 0 if is_alone[at] else sizes[at]
        bins_left -= is_alone[at]
    bins = 1
    rows = 0
    for at in range(values - 1):
        rows += sizes[at]
        fair_share = rows_left / max(bins_left, 1) if values > most_bins else 0.0
        is_full = rows >= max(fair_share, _FEWEST_ROWS)
        if (is_full or is_alone[at] or is_alone[at + 1]) and bins < MOST_BINS:
            edges[bins - 1] = (np.float64(in_order[ends[at] - 1]) + in_order[ends[at]]) / 2
            bins += 1
            if not is_alone[at]:
                rows_left -= rows
                bins_left -= 1
            rows = 0
    return bins


@compiled
def _find_bins(values: Array, edges: Array, count: int, bins: Array) -> None:
    """Comparing every row with every edge takes vector instructions, and so less time than a search."""
    bins[:] = 0
    for edge in edges[: count - 1]:
        for row in range(np.uint64(len(values))):
            bins[row] += np.uint8(values[row] > edge)
    for row in range(len(values)):
        if np.isnan(values[row]):
            bins[row] = count


@compiled
def _exceptions(bins: Array) -> tuple[Array, Array, Array]:
    """The fields of `Exceptions`."""
    columns, rows = bins.shape
    usual_bin = np.empty(columns, np.int64)
    exceptions = np.empty(bins.size, np.uint32)
    starts = np.zeros(columns + 1, np.int64)
    end = 0
    for column in range(columns):
        usual_bin[column] = _usual_bin(bins[column])
        if usual_bin[column] != NO_USUAL_BIN:
            for row in range(rows):
                exceptions[end] = row
                end += bins[column, row] != usual_bin[column]
        starts[column + 1] = end
    return usual_bin, exceptions[:end], starts


@compiled
def _usual_bin(bins: Array) -> int:
    """It goes by a sample, since only the speed of training depends on it."""
    sample = bins[:: 1 + len(bins) // _ROWS_SAMPLED]
    sizes = np.zeros(MOST_BINS + 1, np.int64)
    for its_bin in sample:
        sizes[its_bin] += 1
        if sizes[its_bin] > _USUAL_SHARE * len(sample):
            return int(its_bin)
    return NO_USUAL_BIN
