"""Weighs a segment's reports against those that P predicted, and gives it the P that they justify."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY, MINUTE
from streamcs.learning.delay_prior import USUAL_MEDIAN, USUAL_SPREAD
from streamcs.policy.hidden_labels import HiddenLabels
from streamcs.records.actions import Action
from streamcs.records.labels import Label
from streamcs.watching.sample import Sample
from streamcs.watching.search import Search, Signal, Weighed, first_of_their_cards, surprise
from streamcs.watching.traits import Segment

SURPRISING = 25.0  # for a segment that was found by searching
SURPRISING_IN_AN_INCIDENT = 6.0
FEWEST_CARDS = 5
_LEAST_EXPECTED = 0.1
_LONGEST = 28 * DAY
_NEAR_IN_TIME = 3 * DAY
_FEWEST_BEFORE = 200  # rows of past
_LATEST = 20  # payments, by which the segment is judged as it is now
_LEAST_PROBABILITY = 0.25
_SHARE_OF_A_RETURN = 0.75
_VERDICTS_TO_CLEAR = 8
_TIMES_THE_ENSEMBLE = 1.5
_TIMES_THE_LARGEST = 4  # amount that was reported
_DELAYS_REMEMBERED = 500
_IMAGINARY_DELAYS = 10  # that follow the prior


class Outbreak(NamedTuple):
    """A segment's reports, from the payment since which they are most surprising."""

    segment: Segment
    reported: Array  # rows of the sample of reports
    first_row: int  # in the sample of payments
    cards: int
    surprise: float
    usual_share: float  # of the other traffic, before that row


class Justified(NamedTuple):
    probability: float
    largest_amount: float
    reports: int
    payments: int
    is_learned: bool  # the ensemble's own P is near it


class Reports:
    """Looks at the reports beside the payments, as of the latest payment."""

    def __init__(
        self,
        payments: Sample,
        reports: Sample,
        hidden_labels: HiddenLabels,
        attacks: Callable[[], list[Segment]],
    ) -> None:
        """`attacks` gives the segments of the latest incidents, whose reports come sooner than others do."""
        self._attacks = attacks
        self._payments = payments
        self._reports = reports
        self._hidden_labels = hidden_labels

    @property
    def _now(self) -> int:
        return int(self._payments.payments.at[self._payments.size - 1])

    def frauds_in(self, segment: Segment, since: int) -> Array:
        """The rows of the reports that stand, on the segment's payments since then."""
        reports = self._reports.payments
        rows = self._reports.rows_in(segment)
        return np.asarray(
            rows[
                (reports.label[rows] == Label.FRAUD)
                & (reports.time[rows] >= since)
                & (reports.weight[rows] > 0)
            ]
        )

    def outbreak_near(self, lines: tuple[int, ...], codes: Array, time: int) -> Outbreak | None:
        """The likeliest outbreak that holds a reported payment, which has these `codes` and this time."""
        since = max(time - _NEAR_IN_TIME, self._now - _LONGEST)
        start = self._payments.row_at(since)
        hinted = {line: codes.item(line) for line in lines}
        if len(np.unique(self._reports.payments.card[self.frauds_in(hinted, since)])) < FEWEST_CARDS:
            return None
        expected = self._expected(np.arange(start, self._payments.size), apart_from=hinted)

        def counts(segment: Segment) -> tuple[Weighed, Weighed]:
            reported = self.frauds_in(segment, since)
            rows = self._payments.rows_in(segment, start)
            seen = Weighed(self._reports, reported, self._cards_stood_for(reported))
            return seen, Weighed(self._payments, rows, expected[rows - start])

        segment = Search(Signal(counts, _LEAST_EXPECTED), codes).from_hint(lines)
        found = self.outbreak_of(segment, since=self._now - _LONGEST) if segment else None
        return found if found and found.surprise > SURPRISING else None

    def outbreak_of(self, segment: Segment, since: int) -> Outbreak | None:
        """Try each of the segment's reported payments as the first of an outbreak."""
        reported = self.frauds_in(segment, max(since, self._now - _LONGEST))
        if len(reported) < FEWEST_CARDS:
            return None
        reported = reported[np.argsort(self._reports.payments.time[reported], kind="stable")]
        cards = np.cumsum(self._cards_stood_for(reported)[::-1])[::-1]
        starts = self._first_rows(reported)
        rows = self._payments.rows_in(segment)
        before = np.searchsorted(rows, starts)
        each_expected = self._expected(rows[before[0] :], apart_from=segment)
        expected = np.append(np.cumsum(each_expected[::-1])[::-1], 0)[before - before[0]]
        is_possible = (cards >= FEWEST_CARDS) & (starts >= _FEWEST_BEFORE)
        if not is_possible.any():
            return None
        surprises = np.where(is_possible, surprise(cards, expected + _LEAST_EXPECTED), -1)
        best = int(surprises.argmax())
        usual_share = (before[best] + 0.5) / (starts[best] - before[best] + 1)
        figures = (starts.item(best), round(cards[best]), surprises.item(best), float(usual_share))
        return Outbreak(segment, reported[best:], *figures)

    def justified(
        self, outbreak: Outbreak, usual_share: float, *, has_ended: bool = False
    ) -> Justified | None:
        """The P for the segment's next payments, unless that is low, or verdicts have cleared it.

        It is no more than the share of the segment's traffic that is new, since the rest was there before.
        A surge that `has_ended` must plainly have come back, since the usual traffic has its runs too.
        """
        payments = self._payments.payments
        reports = self._reports.payments
        rows = self._payments.rows_in(outbreak.segment, outbreak.first_row)
        is_legitimate = payments.label[rows] == Label.LEGITIMATE
        is_later = payments.at[rows] > reports.time[outbreak.reported].max()
        if not len(rows) or np.count_nonzero(is_legitimate & is_later) >= _VERDICTS_TO_CLEAR:
            return None

        share_new = self._share_new(rows[-_LATEST:], usual_share)
        frauds = float(reports.weight[outbreak.reported].sum())
        probability = min(self._fraud_rate(frauds, rows, outbreak.segment), share_new)
        if probability < _LEAST_PROBABILITY or (has_ended and share_new < _SHARE_OF_A_RETURN):
            return None
        is_learned = probability < _TIMES_THE_ENSEMBLE * payments.probability[rows[-_LATEST:]].mean()
        largest_amount = _TIMES_THE_LARGEST * float(reports.amount[outbreak.reported].max())
        count = max(frauds, float(payments.weight[rows].sum()))
        return Justified(round(probability, 3), largest_amount, round(frauds), round(count), bool(is_learned))

    def _share_new(self, latest: Array, usual_share: float) -> float:
        """The least over the last one of these rows, the last two and so on, so that an end shows at once."""
        count = np.arange(len(latest), 0, -1)
        others = self._payments.size - latest - count
        return float(np.min(1 - usual_share * (others + 1) / (count + 0.5)))

    def _fraud_rate(self, frauds: float, rows: Array, segment: Segment) -> float:
        """The likeliest rate, given that a fraud among the silent rows may be yet to be reported."""
        payments = self._payments.payments
        legitimate = 1 + payments.weight[rows[payments.label[rows] == Label.LEGITIMATE]].sum()
        silent = rows[payments.label[rows] == Label.NONE]
        known = self._completeness(silent, apart_from=segment)
        low, high = 0.0, 1.0
        for _ in range(12):
            rate = (low + high) / 2
            slope = (
                frauds / rate
                - legitimate / (1 - rate)
                - payments.weight[silent] @ (known / (1 - known * rate))
            )
            low, high = (rate, high) if slope > 0 else (low, rate)
        return low

    def _expected(self, rows: Array, apart_from: Segment) -> Array:
        """How many reports P predicts of each by now. Where an analyst has looked, that is all of P."""
        payments = self._payments.payments
        label = payments.label[rows]
        is_judged = (label == Label.LEGITIMATE) | ((label == Label.FRAUD) & (payments.wanted[rows] > 0))
        known = np.where(is_judged, 1, self._completeness(rows, apart_from))
        return np.asarray(payments.weight[rows] * payments.probability[rows] * known)

    def _completeness(self, rows: Array, apart_from: Segment) -> Array:
        """Were each a fraud, the chance that it would have been reported by now.

        It goes by the delays of the latest other reports. Those of a young stream are too short, which errs
        towards doing nothing. A payment that we stop brings no report.
        """
        from scipy.special import ndtr  # which is slow to import

        payments = self._payments.payments
        reports = self._reports.payments
        others = np.arange(max(0, self._reports.size - _DELAYS_REMEMBERED), self._reports.size)
        for segment in filter(None, [apart_from, *self._attacks()]):
            others = others[~self._reports.hold(segment, others)]
        age = self._now - payments.at[rows]
        wanted = payments.wanted[rows]
        prior = ndtr(np.log(np.maximum(age, MINUTE) / USUAL_MEDIAN) / USUAL_SPREAD)
        completeness = _IMAGINARY_DELAYS * prior
        for is_alert in (False, True):
            alike = others[reports.is_alert[others] == is_alert]
            delays = np.sort(reports.at[alike] - reports.time[alike])
            chosen = (wanted != Action.APPROVE) == is_alert
            completeness[chosen] += np.searchsorted(delays, age[chosen], "right")
            completeness[chosen] /= _IMAGINARY_DELAYS + len(delays)
        is_stopped = (wanted > Action.REVIEW) | (
            (wanted == Action.REVIEW) & self._hidden_labels.reviews_block
        )
        return np.asarray(completeness * ~is_stopped)

    def _cards_stood_for(self, reported: Array) -> Array:
        reports = self._reports.payments
        return np.asarray(reports.weight[reported] * first_of_their_cards(reports.card[reported]))

    def _first_rows(self, reported: Array) -> Array:
        """Where these payments are among all. The stream's clock runs two rows behind their own times."""
        return np.asarray(np.maximum(self._payments.rows_at(self._reports.payments.time[reported]) - 2, 0))
