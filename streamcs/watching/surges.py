"""Judges whether a segment surges, against its own past and against the traffic as a whole."""

from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY, HOUR
from streamcs.watching.sample import Sample
from streamcs.watching.search import Search, Signal, Weighed, surprise, within_their_cards_share
from streamcs.watching.traits import Segment

SURPRISING = 30.0
_LEAST_RATIO = 4
_LEAST_EXPECTED = 0.5
_MOST_OF_IT = 0.8
_LONGEST = 7 * DAY
_FEWEST_BEFORE = 300  # rows of past
_WORTH_A_SEARCH = 9.0  # a hint's own surprise
# What came at this time on earlier days is usual too: each list's mean is tried, and the highest counts.
_RHYTHMS = [[1, 2, 3, 4, 5, 6, 7], [7, 14, 21], [28], [29], [30], [31]]
_SLACK = 2 * HOUR


class Surge(NamedTuple):
    """A segment's latest payments, from where they are most surprising."""

    segment: Segment
    rows: Array  # in the sample
    counted: int  # of those rows, since a busy card counts for only a few
    expected: float
    before: int  # the segment's rows before these
    usual_share: float  # of the other traffic
    is_young: bool  # the past is under a day, and so says nothing of this time of day

    @property
    def surprise(self) -> float:
        return float(surprise(self.counted, self.expected + _LEAST_EXPECTED))

    @property
    def excess(self) -> float:
        return self.counted - self.expected

    def exceeds(self, bar: float) -> bool:
        return self.counted >= _LEAST_RATIO * self.expected and self.surprise > bar * (1 + self.is_young)


def surge_near(sample: Sample, lines: tuple[int, ...], codes: Array) -> Surge | None:
    """The likeliest surge that holds the sample's last payment, which has these `codes`."""
    hinted = surge_of(sample, {line: codes.item(line) for line in lines if codes[line]})
    if not hinted or hinted.surprise < _WORTH_A_SEARCH:
        return None
    start = hinted.rows.item(0)
    ratio = hinted.expected / (hinted.before + 0.5)  # of what is expected lately to what there was before

    def counts(segment: Segment) -> tuple[Weighed, Weighed]:
        rows = sample.rows_in(segment)
        before, lately = np.split(rows, [np.searchsorted(rows, start)])
        seen = Weighed(sample, lately, within_their_cards_share(sample.payments.card[lately]))
        return seen, Weighed(sample, before, np.full(len(before), ratio))

    found = surge_of(sample, Search(Signal(counts, _LEAST_EXPECTED), codes).from_hint(lines))
    return with_rhythm(sample, found) if found and found.exceeds(SURPRISING) else None


def surge_of(sample: Sample, segment: Segment) -> Surge | None:
    """Try each of the segment's latest payments as the first of a surge."""
    payments = sample.payments
    now = payments.at.item(sample.size - 1)
    rows = sample.rows_in(segment)
    first = int(np.searchsorted(rows, max(_FEWEST_BEFORE, sample.row_at(now - _LONGEST))))
    if not segment or first == len(rows):
        return None

    # These have a value for each start.
    starts = rows[first:]
    before = np.arange(first, len(rows))
    counted = np.cumsum(within_their_cards_share(payments.card[starts])[::-1])[::-1]
    usual_share = (before + 0.5) / (starts - before + 1)
    others = sample.size - starts - (len(rows) - before)
    # Where the other traffic has fallen away, the segment is held to its own pace.
    past = payments.at[starts] - payments.at[0] + 1
    at_the_usual_pace = (payments.number[starts] - payments.number[0]) * ((now - payments.at[starts]) / past)
    share_sampled = (sample.size - starts) / (sample.given - payments.number[starts])
    usual_others = at_the_usual_pace * share_sampled / (1 + usual_share) * (past > DAY)
    expected = usual_share * (np.maximum(others, usual_others) + 1)

    best = int(surprise(counted, expected + _LEAST_EXPECTED).argmax())
    # An ordinary payment some days earlier adds a little surprise too, but it is not where the surge began.
    is_near_best = (counted <= counted[best]) & (counted >= _MOST_OF_IT * counted[best])
    first = int((surprise(counted, expected) * is_near_best).argmax())
    return Surge(
        segment,
        rows=starts[first:],
        counted=counted.item(best),
        expected=expected.item(best),
        before=before.item(best),
        usual_share=usual_share.item(best),
        is_young=past.item(best) < DAY,
    )


def with_rhythm(sample: Sample, surge: Surge) -> Surge:
    """Expect as much as the segment had at this time on other days, of the week or of the month."""
    at = sample.payments.at
    start = at.item(surge.rows[0])
    now = at.item(sample.size - 1)
    rows = sample.rows_in(surge.segment)
    others = sample.size - surge.rows.item(0) - len(surge.rows)
    expected = surge.expected
    for days in _RHYTHMS:
        lags = np.array([lag for lag in np.multiply(days, DAY) if at[0] <= start - lag and now - lag < start])
        if len(lags):
            firsts = sample.rows_at(start - lags - _SLACK)
            ends = sample.rows_at(np.minimum(now - lags + _SLACK, start))
            spans = zip(np.searchsorted(rows, firsts), np.searchsorted(rows, ends), strict=True)
            its_own = [rows[first:end] for first, end in spans]
            counts = np.array([len(some) for some in its_own])
            at_that_share = counts.sum() * others / ((ends - firsts - counts).sum() + 1)
            in_full = np.mean([sample.payments.weight[some].sum() for some in its_own])
            share_sampled = 1 / sample.payments.weight[surge.rows].mean()
            expected = max(expected, at_that_share, in_full * share_sampled)
    return surge._replace(expected=float(expected))


def without_explained(surge: Surge, is_explained: Array) -> Surge:
    """What is left of a surge, apart from the payments that an incident already accounts for."""
    return surge._replace(counted=round(surge.counted * (1 - is_explained.mean())))
