"""Finds the segment that best explains something unexpected, among those that hold one given payment."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array, compiled
from streamcs.watching.sample import Sample
from streamcs.watching.traits import SIZE, Segment, size_code, sizes_in

MOST_TRAITS = 3
_MOST_PER_CARD = 3
_WORTH_A_TRAIT = 4.0  # in surprise
_RATIO_OF_THE_REST = 3  # a trait goes if the payments without it are this much more than expected, too
# A value that adds no evidence is still named if nearly all the payments have it, and few others do.
_NEARLY_ALL = 0.95
_FEW = 0.25
_ENOUGH_TO_TELL = 12


def surprise(seen: Array | float, expected: Array | float) -> Array:
    """The log likelihood ratio of seeing so many, where a Poisson count had this mean. It is 0 for fewer."""
    seen = np.maximum(seen, expected)
    return np.asarray(seen * np.log(seen / expected) - seen + expected)


def first_of_their_cards(cards: Array) -> Array:
    """A flag for each row, counting from the last, so that one busy card counts once."""
    is_first = np.zeros(len(cards), bool)
    is_first[len(cards) - 1 - np.unique(cards[::-1], return_index=True)[1]] = True
    return is_first


def within_their_cards_share(cards: Array) -> Array:
    """A flag for each of the last few rows of each card. A ring tries each card more than once."""
    by_card = np.argsort(cards, kind="stable")
    is_counted = np.ones(len(cards), bool)
    is_counted[by_card[:-_MOST_PER_CARD]] = (
        cards[by_card[:-_MOST_PER_CARD]] != cards[by_card[_MOST_PER_CARD:]]
    )
    return is_counted


class Weighed(NamedTuple):
    """Some rows of a sample, each with what it adds to a count."""

    sample: Sample
    rows: Array
    weights: Array


class Signal(NamedTuple):
    """How to count what was seen in a segment, and what was expected of it."""

    counts: Callable[[Segment], tuple[Weighed, Weighed]]
    least_expected: float  # it is added to each expectation, so that a handful is never a surprise


class _Counted(NamedTuple):
    segment: Segment
    seen: Weighed
    expected: Weighed

    @property
    def totals(self) -> Array:
        return np.array([self.seen.weights.sum(), self.expected.weights.sum()])


class Search:
    """Adds and drops the values of one payment, which has these `codes`. Those not to be used are zero."""

    def __init__(self, signal: Signal, codes: Array) -> None:
        self._signal = signal
        self._codes = codes

    def from_hint(self, lines: tuple[int, ...]) -> Segment:
        """The narrowest segment that holds what is unexpected."""
        best = self._counted({line: self._codes.item(line) for line in lines if self._codes[line]})
        for most_traits in (MOST_TRAITS + 1, MOST_TRAITS):  # the hint's own values may have to give way
            best = self._widened(self._with_nearby_sizes(self._narrowed(best, most_traits)))
        return self._with_shared_values(best)

    def _counted(self, segment: Segment) -> _Counted:
        return _Counted(segment, *self._signal.counts(segment))

    def _surprise(self, seen: Array, expected: Array) -> Array:
        return surprise(seen, expected + self._signal.least_expected)

    def _by_line(self, weighed: Weighed) -> Array:
        """The total of the rows that have the payment's value, for each line."""
        weights = weighed.weights.astype(float)
        return _totals_by_line(weighed.sample.all_codes, weighed.rows, weights, self._codes)

    def _narrowed(self, best: _Counted, most_traits: int) -> _Counted:
        while len(best.segment) < most_traits:
            surprises = self._surprise(self._by_line(best.seen), self._by_line(best.expected))
            surprises[list(best.segment)] = 0
            line = int(surprises.argmax())
            if surprises[line] < self._surprise(*best.totals) + _WORTH_A_TRAIT:
                break
            best = self._counted({**best.segment, line: self._codes.item(line)})
        return best

    def _widened(self, best: _Counted) -> _Counted:
        """Without the traits that add little, or that leave a part of the surge out."""
        while len(best.segment) > 1:
            wider = [self._counted(_without(best.segment, line)) for line in best.segment]
            wider.sort(key=lambda one: -float(self._surprise(*one.totals)))
            better = [one for one in wider if self._is_better_wider(one, best)]
            if not better and len(best.segment) <= MOST_TRAITS:
                break
            best = (better or wider)[0]
        return best

    def _is_better_wider(self, wider: _Counted, narrower: _Counted) -> bool:
        seen, expected = wider.totals - narrower.totals
        rest_surges = seen > _RATIO_OF_THE_REST * expected and self._surprise(seen, expected) > _WORTH_A_TRAIT
        loss = self._surprise(*narrower.totals) - self._surprise(*wider.totals)
        return bool(rest_surges or loss < _WORTH_A_TRAIT)

    def _with_nearby_sizes(self, best: _Counted) -> _Counted:
        """An attack does not keep to a power of two, so the sizes beside its own need little to join it."""
        for lower, higher in ((1, 0), (0, 1)) if SIZE in best.segment else ():
            while True:
                first, last = sizes_in(best.segment[SIZE])
                wider = self._counted({**best.segment, SIZE: size_code(first - lower, last + higher)})
                seen, expected = wider.totals - best.totals
                if seen < _RATIO_OF_THE_REST * expected + 2:
                    break
                best = wider
        return best

    def _with_shared_values(self, best: _Counted) -> Segment:
        """The value that says most by itself comes first."""
        alone = {line: self._counted({line: code}).totals for line, code in best.segment.items()}
        in_order = sorted(alone, key=lambda line: -float(self._surprise(*alone[line])))
        segment = {line: best.segment[line] for line in in_order}
        seen = best.seen.weights.sum()
        if segment and seen >= _ENOUGH_TO_TELL:
            traffic = best.expected.sample
            some_rows = np.arange(0, traffic.size, 1 + traffic.size // 1000)
            shares = self._by_line(Weighed(traffic, some_rows, np.full(len(some_rows), 1 / len(some_rows))))
            is_shared = (self._by_line(best.seen) >= _NEARLY_ALL * seen) & (shares < _FEW)
            for line in np.argsort(shares, kind="stable").tolist():
                if is_shared[line] and line not in segment and len(segment) < MOST_TRAITS:
                    segment[line] = self._codes.item(line)
        return segment


def compile_loops() -> None:
    _totals_by_line(np.ones((2, 2), np.uint32), np.arange(2), np.ones(2), np.ones(2, np.uint32))


def _without(segment: Segment, dropped: int) -> Segment:
    return {line: code for line, code in segment.items() if line != dropped}


@compiled
def _totals_by_line(codes: Array, rows: Array, weights: Array, wanted: Array) -> Array:
    totals = np.zeros(len(wanted))
    for line, code in enumerate(wanted):
        if code:
            for at, row in enumerate(rows):
                totals[line] += weights[at] * (codes[line, row] == code)
    return totals
