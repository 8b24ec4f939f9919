"""Grows one tree of a boosted member, a leaf at a time, from histograms of the gradients.

A row's gradient and Hessian are rounded to whole numbers and packed into one, so that a single addition sums
both, and a child's histogram is exactly its parent's less its sibling's.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array, compiled, inner
from streamcs.ensemble.member import LEAF
from streamcs.learning.binning import MOST_BINS, NO_USUAL_BIN, Binned
from streamcs.learning.flattening import Tree

_HALF = 32  # bits of a packed number: the gradient's are above the Hessian's
_LARGEST_SUM = 2.0**30
_BINS_APART = MOST_BINS + 9  # a power of two would crowd the histograms into a few lines of the cache
NODE = np.dtype(
    [
        ("start", "<i8"),  # its rows lie between these two positions of the order
        ("end", "<i8"),
        ("total", "<i8"),  # of their packed numbers
        ("histogram", "<i8"),
        ("useful", "<i8"),  # how many columns are still worth trying
        ("value", "<f8"),
        ("left", "<i8"),  # zero for a leaf. The right child is the next node
        # Its best split, if the gain is above zero:
        ("gain", "<f8"),
        ("column", "<i8"),
        ("last_left_bin", "<i8"),
        ("missing_left", "<i8"),
        ("left_total", "<i8"),
    ]
)


class Capacity(NamedTuple):
    """How far a tree may go."""

    leaves: int
    step: float  # the share of each leaf's best value that it is given
    fewest_rows: int  # of a leaf, judged by its share of its parent's Hessian
    least_hessian: float  # of a leaf
    least_gain: float  # of a split
    l2: float


class Derivatives(NamedTuple):
    """Each row's gradient and Hessian as a packed number, and what a one stands for in each half."""

    packed: Array
    total: int
    gradient_unit: float
    hessian_unit: float


class _Work(NamedTuple):
    """What the steps of one tree share."""

    columns: Array  # those that it may split on
    packed: Array
    gradient_unit: float
    hessian_unit: float
    order: Array  # of the rows, in which each node's are together
    histograms: Array  # for each leaf, a line for each of the columns
    useful: Array  # for each histogram, the lines that are still worth trying


def trees_of(nodes: Array, sizes: Array, binned: Binned) -> list[Tree]:
    """The trees whose nodes, as `grow` gave them, lie end to end."""
    threshold = binned.edges[nodes["column"], nodes["last_left_bin"]]
    has_blanks = binned.has_blanks[nodes["column"]]
    together = Tree(
        column=np.where(nodes["left"], nodes["column"], LEAF),
        threshold=threshold,
        # A column that had no blanks in training takes a blank for zero.
        missing_left=np.where(has_blanks, nodes["missing_left"] != 0, threshold >= 0),
        left=nodes["left"].copy(),
        right=nodes["left"] + 1,
        value=nodes["value"].copy(),
        rows=nodes["end"] - nodes["start"],
    )
    return [together[start:end] for start, end in pairwise([0, *np.cumsum(sizes).tolist()])]


@compiled
def grow(
    binned: Binned, columns: Array, derivatives: Derivatives, capacity: Capacity, odds_against: Array
) -> Array:
    """The nodes of a tree on these columns. There is only its root if no split gains enough.

    Each row's `odds_against` fraud are brought up to date, which takes one exponential for each leaf.
    """
    rows = len(odds_against)
    packed, total, gradient_unit, hessian_unit = derivatives
    order = np.arange(rows).astype(np.uint32)
    histograms = np.empty((capacity.leaves, len(columns), _BINS_APART), np.int64)
    useful = np.empty((capacity.leaves, len(columns)), np.int64)
    useful[0] = np.arange(len(columns))
    work = _Work(columns, packed, gradient_unit, hessian_unit, order, histograms, useful)
    nodes = np.zeros(2 * capacity.leaves - 1, NODE)
    nodes[0]["end"] = rows
    nodes[0]["useful"] = len(columns)
    nodes[0]["total"] = total
    _fill_root_histogram(binned, work, nodes[0])
    _appraise(binned, work, capacity, nodes[0])

    count = 1
    while count < len(nodes):
        best = _best_of(nodes["gain"][:count])
        if nodes[best]["gain"] <= 0:
            break
        nodes[best]["gain"] = 0
        nodes[best]["left"] = count
        if count + 2 == len(nodes):  # these are its last leaves, so no column need be tried on them
            nodes[best]["useful"] = 0
        _split(binned, work, nodes[best], nodes[count], nodes[count + 1], new_histogram=count // 2 + 1)
        _appraise(binned, work, capacity, nodes[count])
        _appraise(binned, work, capacity, nodes[count + 1])
        count += 2

    for node in nodes[1:count]:
        if not node["left"]:
            factor = np.exp(-node["value"])
            for row in work.order[node["start"] : node["end"]]:
                odds_against[row] *= factor
    return nodes[:count]


@compiled
def pack(gradient: Array, hessian: Array) -> Derivatives:
    gradient_sum = 1e-30
    hessian_sum = 1e-30
    for row in range(len(gradient)):
        gradient_sum += abs(gradient[row])
        hessian_sum += hessian[row]
    gradient_scale = _LARGEST_SUM / gradient_sum
    hessian_scale = _LARGEST_SUM / hessian_sum
    packed = np.empty(len(gradient), np.int64)
    total = 0
    for row in range(len(gradient)):
        upper = np.int64(np.int32(np.rint(gradient[row] * gradient_scale)))
        packed[row] = (upper << _HALF) + np.int32(np.rint(hessian[row] * hessian_scale))
        total += packed[row]
    return Derivatives(packed, total, 1 / gradient_scale, 1 / hessian_scale)


@inner
def _unpacked(total: Array, work: _Work) -> tuple[float, float]:
    return np.int32(total >> _HALF) * work.gradient_unit, np.int32(total) * work.hessian_unit


@compiled
def _split(binned: Binned, work: _Work, parent: Array, left: Array, right: Array, new_histogram: int) -> None:
    """Share the parent's rows and its histogram between its children."""
    middle = parent["start"] + _partition(binned, work.order[parent["start"] : parent["end"]], parent)
    left["start"] = parent["start"]
    left["end"] = middle
    left["total"] = parent["left_total"]
    right["start"] = middle
    right["end"] = parent["end"]
    right["total"] = parent["total"] - parent["left_total"]

    smaller, larger = (left, right) if 2 * middle < parent["start"] + parent["end"] else (right, left)
    smaller["histogram"] = new_histogram
    larger["histogram"] = parent["histogram"]
    smaller["useful"] = parent["useful"]
    larger["useful"] = parent["useful"]
    work.useful[new_histogram] = work.useful[parent["histogram"]]
    lines = work.useful[new_histogram, : parent["useful"]]
    _fill_histogram(binned, work, smaller, lines)
    for line in lines:
        whole = work.histograms[larger["histogram"], line]
        part = work.histograms[new_histogram, line]
        for at in range(np.uint64(binned.counts[work.columns[line]] + 1)):
            whole[at] -= part[at]


@compiled
def _partition(binned: Binned, rows: Array, split: Array) -> int:
    """Move the rows that go left to the front, and return how many they are. It has no branch."""
    bins = binned.bins[split["column"]]
    last_left_bin = split["last_left_bin"]
    blank_that_goes_left = binned.counts[split["column"]] if split["missing_left"] else -1
    going_right = np.empty_like(rows)
    lefts = np.uint64(0)
    for at in range(np.uint64(len(rows))):
        row = rows[at]
        rows[lefts] = row
        going_right[np.uint64(at) - lefts] = row
        lefts += np.uint64((bins[row] <= last_left_bin) | (bins[row] == blank_that_goes_left))
    for at in range(np.uint64(len(rows)) - lefts):
        rows[lefts + at] = going_right[at]
    return int(lefts)


@compiled
def _fill_root_histogram(binned: Binned, work: _Work, root: Array) -> None:
    """The rows of a column's usual bin are not read. It gets what the other rows leave of the total."""
    usual_bin, exceptions, starts = binned.exceptions
    other_lines = np.empty(len(work.columns), np.int64)
    others = 0
    for line, column in enumerate(work.columns):
        if usual_bin[column] == NO_USUAL_BIN:
            other_lines[others] = line
            others += 1
            continue
        bins = binned.bins[column]
        totals = work.histograms[root["histogram"], line]
        totals[: binned.counts[column] + 1] = 0
        left_over = root["total"]
        for row in exceptions[starts[column] : starts[column + 1]]:
            number = work.packed[row]
            totals[bins[row]] += number
            left_over -= number
        totals[usual_bin[column]] = left_over
    _fill_histogram(binned, work, root, other_lines[:others])


@compiled
def _fill_histogram(binned: Binned, work: _Work, node: Array, lines: Array) -> None:
    histogram = work.histograms[node["histogram"]]
    rows = work.order[node["start"] : node["end"]]
    for line in lines:
        histogram[line, : binned.counts[work.columns[line]] + 1] = 0
    spare = np.zeros(_BINS_APART, np.int64)

    def column(at: int) -> tuple[Array, Array]:
        """A column's bins, and its line of the histogram. Past the last column, the spare line."""
        line = lines[min(at, len(lines) - 1)]
        return binned.bins[work.columns[line]], histogram[line] if at < len(lines) else spare

    for at in range(0, len(lines), 4):
        _add_rows(rows, work.packed, (column(at), column(at + 1), column(at + 2), column(at + 3)))


@inner
def _add_rows(rows: Array, packed: Array, columns: tuple[tuple[Array, Array], ...]) -> None:
    """Several columns at a time: a row is fetched less often, and one column's sums need not wait in turn."""
    for row in rows:
        number = packed[row]
        for bins, totals in columns:
            totals[bins[row]] += number


@compiled
def _appraise(binned: Binned, work: _Work, capacity: Capacity, node: Array) -> None:
    """Give a node its value and its best split. A column that has no split here is not tried further down."""
    gradient, hessian = _unpacked(node["total"], work)
    l2 = capacity.l2
    node["value"] = -capacity.step * gradient / (hessian + l2)
    rows = node["end"] - node["start"]
    least_hessian = max(capacity.least_hessian, (capacity.fewest_rows - 0.5) * hessian / max(rows, 1))
    if hessian < 2 * least_hessian:
        return

    unsplit = gradient**2 / (hessian + l2)
    lines = work.useful[node["histogram"], : node["useful"]]
    node["useful"] = 0
    left_totals = np.empty(2 * _BINS_APART, np.int64)
    gains = np.empty(2 * _BINS_APART)
    for line in lines:
        count = binned.counts[work.columns[line]]
        splits = _list_splits(work.histograms[node["histogram"], line], count, left_totals)
        good_splits = 0
        better_splits = 0
        best_gain = max(node["gain"], capacity.least_gain)
        for at in range(np.uint64(splits)):
            left_gradient, left_hessian = _unpacked(left_totals[at], work)
            right_hessian = hessian - left_hessian
            gain = left_gradient**2 / (left_hessian + l2) + (gradient - left_gradient) ** 2 / (
                right_hessian + l2
            )
            gains[at] = gain - unsplit if min(left_hessian, right_hessian) >= least_hessian else 0.0
            good_splits += gains[at] > capacity.least_gain
            better_splits += gains[at] > best_gain
        if good_splits:
            lines[node["useful"]] = line
            node["useful"] += 1
        if better_splits:
            best = _best_of(gains[:splits])
            node["gain"] = gains[best]
            node["column"] = work.columns[line]
            node["last_left_bin"] = best % count
            node["missing_left"] = best >= count or splits == count
            node["left_total"] = left_totals[best]


@inner
def _best_of(gains: Array) -> int:
    """`np.argmax`, whose compiled form would make each start import SciPy's linear algebra."""
    best = 0
    for at in range(len(gains)):
        best = at if gains[at] > gains[best] else best
    return best


@inner
def _list_splits(totals: Array, bins: int, left_totals: Array) -> int:
    """Fill in what goes left if a column is split after each bin, and then the same with the blanks too, if
    it has some. Returns how many splits those are."""
    total = 0
    for at in range(np.uint64(bins)):
        total += totals[at]
        left_totals[at] = total
    blanks = totals[bins]
    if not blanks:
        return bins
    for at in range(bins):
        left_totals[bins + at] = left_totals[at] + blanks
    return 2 * bins
