"""Counts every value, and every pair of values, in a table of fixed size, to say where a search may pay.

Values share cells, so a count is only a hint. Time is measured in rows, so that a hint comes after about as
many payments in a small shop as in a large one.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array, compiled, inner

_CELLS = 2**17
# A cell has a count for each of these spans. Each row weighs a little more than the one before, in place of
# every count fading. The last span is the past, and the others are compared with it.
_SPANS = np.array([96.0, 384.0, 2048.0, 16_384.0, 262_144.0])
_PAST = 4
_HINTED = 5  # where a cell has the surprise of its last hint
_ROWS_BETWEEN_RESCALINGS = 2048
_ROWS_BETWEEN_HINTS_FADING = 8192
# What a rescaling leaves of each of a cell's numbers. A line of many cells takes vector instructions.
_FADING = np.tile(
    [math.exp(-_ROWS_BETWEEN_RESCALINGS / span) for span in (*_SPANS, _ROWS_BETWEEN_HINTS_FADING)], 64
)
_CARDS = 4096
_ROWS_TO_REST = 128  # a card is counted once in this many rows
_MOST_PAIRED = 20
_FEWEST_BEFORE = 200  # rows
LEAST_SURPRISE = 10.0
_GROWTH = 1.25  # of a cell's surprise, between two hints


class Hint(NamedTuple):
    """A row whose value on one line of the codes, or on two, has lately been far commoner than before."""

    row: int
    lines: tuple[int, ...]
    surprise: float


class _Counts(NamedTuple):
    cells: Array
    totals: Array  # of the rows' weights, for each span
    card_rows: Array  # when each card was last counted
    rows: Array  # how many have been counted


class Tally:
    """Counts a stream of payments, or of reports."""

    def __init__(self) -> None:
        cells = np.zeros((_CELLS, _HINTED + 1), np.float32)
        self._counts = _Counts(cells, np.zeros(len(_SPANS)), np.zeros(_CARDS, int), np.zeros(1, int))

    def read(self, codes: Array, cards: Array) -> list[Hint]:
        """Count the next rows."""
        lines, surprises = _read(self._counts, np.ascontiguousarray(codes.T), np.ascontiguousarray(cards))
        rows = np.flatnonzero(surprises).tolist()
        return [Hint(row, tuple(dict.fromkeys(lines[row].tolist())), surprises.item(row)) for row in rows]

    def arrays(self) -> dict[str, Array]:
        counts = self._counts
        used = np.flatnonzero(counts.cells[:, _PAST]).astype(np.uint32)
        cards = np.flatnonzero(counts.card_rows).astype(np.uint16)
        kept = counts._replace(cells=counts.cells[used], card_rows=counts.card_rows[cards])
        return kept._asdict() | {"used": used, "cards": cards}

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._counts.cells[arrays["used"]] = arrays["cells"]
        self._counts.card_rows[arrays["cards"]] = arrays["card_rows"]
        self._counts.totals[:] = arrays["totals"]
        self._counts.rows[:] = arrays["rows"]


@compiled
def _read(counts: _Counts, codes: Array, cards: Array) -> tuple[Array, Array]:
    """For each row, the two lines of its hint, which may be the same, and its surprise, or else zero."""
    hints = np.zeros((len(codes), 2), np.int64)
    highest = np.zeros(len(codes))
    weights = np.empty(len(_SPANS), np.float32)
    paired = np.empty(codes.shape[1], np.int64)
    commonness = np.empty(codes.shape[1], np.float32)
    for row in range(len(codes)):
        card = (cards[row] >> np.uint64(20)) % np.uint64(_CARDS)
        if counts.card_rows[card] and counts.rows[0] < counts.card_rows[card] + _ROWS_TO_REST:
            counts.card_rows[card] -= 1  # or a stream of a few cards would never be counted
            continue
        counts.rows[0] += 1
        if counts.rows[0] % _ROWS_BETWEEN_RESCALINGS == 0:
            _scale_down(counts.cells, counts.totals)
        _weigh_next_row(counts, weights)
        counts.card_rows[card] = counts.rows[0]

        for line in range(codes.shape[1]):
            if codes[row, line]:
                surprise = _count(counts, _cell_of(codes[row], line, line), weights)
                if surprise > highest[row]:
                    highest[row] = surprise
                    hints[row] = line
        found = _find_lines_to_pair(counts, codes[row], weights, paired, commonness)
        if found > _MOST_PAIRED:
            paired[:_MOST_PAIRED] = np.sort(paired[np.argsort(commonness[:found])[:_MOST_PAIRED]])
        for at in range(min(found, _MOST_PAIRED)):
            for earlier in range(at):
                surprise = _count(counts, _cell_of(codes[row], paired[earlier], paired[at]), weights)
                if surprise > highest[row]:
                    highest[row] = surprise
                    hints[row, 0] = paired[earlier]
                    hints[row, 1] = paired[at]
    return hints, highest


@inner
def _find_lines_to_pair(
    counts: _Counts, codes: Array, weights: Array, lines: Array, commonness: Array
) -> int:
    """Fill in the lines of a row's values that repeat, with their counts, and return how many they are.

    A value that most rows have would add nothing to a pair. Of too many, the caller pairs the rarest.
    """
    found = 0
    for line in range(len(codes)):
        count = counts.cells[_cell_of(codes, line, line), _PAST]
        if codes[line] and 3 * weights[_PAST] < count < counts.totals[_PAST] / 2:
            lines[found] = line
            commonness[found] = count
            found += 1
    return found


@compiled
def _scale_down(cells: Array, totals: Array) -> None:
    """Before the weights grow too large."""
    totals *= _FADING[:_HINTED]
    for line in cells.reshape(-1, len(_FADING)):
        for at in range(np.uint64(len(line))):
            scaled = line[at] * _FADING[at]
            line[at] = scaled if scaled > 0.01 else 0.0


@inner
def _weigh_next_row(counts: _Counts, weights: Array) -> None:
    since_rescaling = counts.rows[0] % _ROWS_BETWEEN_RESCALINGS
    for at in range(len(_SPANS)):
        weights[at] = np.exp(since_rescaling / _SPANS[at])
        counts.totals[at] += weights[at]


@inner
def _cell_of(codes: Array, one: int, other: int) -> np.uint64:
    key = (np.uint64(codes[one] + one) << np.uint64(32)) + np.uint64(codes[other] + 131 * other)
    key = (key ^ (key >> np.uint64(29))) * np.uint64(0xD6E8FEB86659FD93)
    return (key >> np.uint64(40)) % np.uint64(_CELLS)


@inner
def _count(counts: _Counts, index: np.uint64, weights: Array) -> float:
    """Add a row to a cell. Returns zero, or the strength of the hint that this calls for.

    That is the cell's surprise, but a gentle rise gives only a weak hint however long it lasts.
    """
    cell = counts.cells[index]
    totals = counts.totals
    for at in range(len(_SPANS)):
        cell[at] += weights[at]
    highest = 0.0
    steepest = LEAST_SURPRISE
    for at in range(_PAST):
        if cell[at] < 6 * weights[at]:
            continue
        lately = cell[at] / weights[at]
        rows_lately = totals[at] / weights[at]
        before = cell[_PAST] / weights[_PAST] - lately
        rows_before = totals[_PAST] / weights[_PAST] - rows_lately
        expected = 0.5 + before * rows_lately / (rows_before + 1)
        if lately > 1.7 * expected > 0 and rows_before > _FEWEST_BEFORE:
            surprise = lately * np.log(lately / expected) - lately + expected
            highest = max(highest, surprise)
            steepest = max(steepest, surprise * (lately > 3 * expected))
    if highest <= max(LEAST_SURPRISE, _GROWTH * cell[_HINTED]):
        return 0.0
    cell[_HINTED] = highest
    return steepest
