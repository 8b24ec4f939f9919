"""How long frauds take to be reported, estimated from the reports so far.

A report is seen only if its delay is shorter than its transaction's age, so recent delays look too
short. Lynden-Bell's estimator allows for that, and assumes nothing about the curve's form.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.occurrences import are_among
from streamcs.columns.units import DAY, HOUR, NEVER
from streamcs.learning.delay_prior import share_within
from streamcs.records.actions import Action
from streamcs.records.examples import Examples

MOST_REPORTS = 20_000
_MOSTLY = 0.8  # of the frauds of some time have been reported
_DAYS_REPORTED = (1, 3, 7, 14, 30, 60, 90)
_SIGNIFICANT = 3  # standard deviations
_POOLED = 5  # imaginary reports that pull the curves of reviewed and approved frauds towards their common one


@dataclass(frozen=True)
class Reports(Columns):
    """Frauds that have been reported."""

    STORED_NAMES = {"is_reviewed": "alert"}

    id_hash: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    time: Array = field(default_factory=lambda: np.empty(0, np.int64))  # of the transaction
    at: Array = field(default_factory=lambda: np.empty(0, np.int64))  # of the report
    is_reviewed: Array = field(default_factory=lambda: np.empty(0, bool))
    amount: Array = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class Traffic(Columns):
    """The money of each hour's transactions, in one row for those with a review and one for the rest."""

    STORED_NAMES = {"is_reviewed": "alert"}

    time: Array = field(default_factory=lambda: np.empty(0, np.int64))
    is_reviewed: Array = field(default_factory=lambda: np.empty(0, bool))
    amount: Array = field(default_factory=lambda: np.empty(0))

    def adding(self, rows: Examples) -> "Traffic":
        hour = np.append(self.time, rows.time) // HOUR
        is_reviewed = np.append(self.is_reviewed, rows.action == Action.REVIEW)
        amount = np.append(self.amount, rows.amount.clip(0) * (rows.action != Action.DECLINE))
        keys, key_of_row = np.unique(2 * hour + is_reviewed, return_inverse=True)
        return Traffic(
            time=keys // 2 * HOUR + HOUR // 2,
            is_reviewed=keys % 2 == 1,
            amount=np.bincount(key_of_row, amount).astype(float),
        )


class Curve(NamedTuple):
    """A step function from a transaction's age to the share of frauds that are reported by then."""

    delays: Array
    shares: Array  # before the first delay, and then from each one on

    def __call__(self, age: Array) -> Array:
        return np.asarray(self.shares[np.searchsorted(self.delays, age, "right")])

    def age_at(self, share: float) -> int:
        """The age by which this share is reported, or the longest delay so far if that is too short."""
        return int(self.delays.take(np.searchsorted(self.shares[1:], share), mode="clip"))


class _Counts(NamedTuple):
    """Two counts of reports, for each delay that has been seen."""

    took_it: Array
    could_have: Array  # those that were no slower, and whose transactions are old enough to have taken it


@dataclass(frozen=True)
class Delays:
    """Analysts give verdicts long before a chargeback comes, so reviewed frauds have a curve of their own.

    Three of these frauds took 2, but two are so recent that a report that took 8 would not be here yet.

    >>> time, at = np.array([[0, 0, 7, 7], [2, 8, 9, 9]])
    >>> reports = Reports(np.arange(4), time, at, np.zeros(4, bool), np.ones(4))
    >>> Delays(30, 90, now=10, reports=reports).curve(np.array([1, 2, 8])).round(2).tolist()
    [0.17, 0.67, 1.0]
    """

    maturity: int  # until there is a report, every one is taken to need this long
    horizon: int  # no label counts after this long
    now: int = -NEVER
    since: int = 1 - NEVER  # the labels of earlier transactions are final
    reports: Reports = field(default_factory=Reports)
    traffic: Traffic = field(default_factory=Traffic)

    def updated(self, rows: Examples, corrections: Examples, now: int) -> Self:
        """With these new transactions and changes to labels."""
        unchanged = self.reports[~are_among(self.reports.id_hash, corrections.id_hash)]
        frauds = corrections[corrections.fraud & (corrections.time >= self.since)]
        new = Reports(frauds.id_hash, frauds.time, frauds.at, frauds.action == Action.REVIEW, frauds.amount)
        reports = Reports.concat([unchanged, new])
        reports = reports[reports.time > now - 2 * self.horizon]
        reports = reports[np.argsort(reports.id_hash)[:MOST_REPORTS]]  # the smallest hashes are a fair sample
        traffic = self.traffic.adding(rows.subset(np.flatnonzero(rows.time >= self.since)))
        traffic = traffic[traffic.time > now - self.horizon]
        return replace(self, now=now, reports=reports, traffic=traffic)

    def started_again(self, since: int) -> Self:
        """Without the delays so far, for when those were made up."""
        return replace(self, since=since, reports=Reports(), traffic=Traffic())

    @cached_property
    def curve(self) -> Curve:
        """The curve of all frauds together."""
        if not len(self.reports):
            return Curve(np.array([self.maturity]), np.array([0.0, 1.0]))
        return self._curve_from(self._hazard, self.reports)

    @property
    def stream_age(self) -> int:
        """How long there have been transactions whose reports could be seen, up to the horizon."""
        return self.now - int(self.traffic.time[0]) + HOUR // 2 if len(self.traffic) else 0

    @property
    def is_young(self) -> bool:
        """Whether the slow reports are yet to be seen, so that the curve ends too early."""
        return not len(self.traffic) or self.stream_age < self.maturity

    @property
    def mostly_reported_after(self) -> int:
        """The age by which most frauds are known."""
        age = self.curve.age_at(_MOSTLY)
        return age if self.curve.shares[-1] >= _MOSTLY else max(age, self.maturity)

    @property
    def by_day(self) -> dict[str, float]:
        """The curve at a few ages in days, once there is a report."""
        if not len(self.reports):
            return {}
        shares = self.curve(np.array(_DAYS_REPORTED) * DAY).round(4).tolist()
        return dict(zip(map(str, _DAYS_REPORTED), shares, strict=True))

    def completeness(self, time: Array, is_reviewed: Array) -> Array:
        """For each transaction: were it a fraud, the chance that it would have been reported by now."""
        age = self.now - time
        approved_curve, reviewed_curve = self._curves_by_review
        completeness = np.where(is_reviewed, reviewed_curve(age), approved_curve(age))
        return np.where(time < self.since, 1.0, completeness)

    @property
    def unreported(self) -> float:
        """Fraud money yet to be reported: the money in doubt, at the fraud rate of the money known."""
        reports = self.reports
        is_sample = len(reports) == MOST_REPORTS
        share_sampled = float(reports.id_hash.max()) / 2**64 if is_sample else 1.0
        completeness = self.completeness(self.traffic.time, self.traffic.is_reviewed)
        total = 0.0
        for is_reviewed in (False, True):
            is_counted = (reports.is_reviewed == is_reviewed) & (reports.time > self.now - self.horizon)
            reported_money = reports.amount[is_counted].clip(0).sum() / share_sampled
            money = self.traffic.amount * (self.traffic.is_reviewed == is_reviewed)
            if known_money := money @ completeness:
                total += reported_money / known_money * (money @ (1 - completeness))
        return float(total)

    def arrays(self) -> dict[str, Array]:
        return {
            **nest("reports", self.reports.stored()),
            **nest("traffic", self.traffic.stored()),
            "times": np.array([self.now, self.since]),
        }

    def loaded(self, arrays: Mapping[str, Array]) -> Self:
        now, since = arrays["times"].tolist()
        reports = Reports.of(part("reports", arrays))
        traffic = Traffic.of(part("traffic", arrays))
        return replace(self, now=now, since=since, reports=reports, traffic=traffic)

    @cached_property
    def _curves_by_review(self) -> list[Curve]:
        """The curve of the frauds that were approved, and that of those with a review."""
        if not self._reviews_differ:
            return [self.curve, self.curve]
        curves = []
        for is_reviewed in (False, True):
            reports = self.reports[self.reports.is_reviewed == is_reviewed]
            counts = self._counts(reports)
            hazard = (counts.took_it + _POOLED * self._hazard) / (counts.could_have + _POOLED)
            curves.append(self._curve_from(hazard, reports))
        return curves

    @cached_property
    def _reviews_differ(self) -> bool:
        """Whether frauds with a review are reported at another pace than the rest, by a log-rank test."""
        everyone = self._counts(self.reports)
        reviewed = self._counts(self.reports[self.reports.is_reviewed])
        share = reviewed.could_have / everyone.could_have
        excess = (reviewed.took_it - everyone.took_it * share).sum()
        variance = (everyone.took_it * share * (1 - share) * (1 - self._hazard)).sum()
        return bool(abs(excess) > _SIGNIFICANT * np.sqrt(variance) + 0.5)

    @cached_property
    def _delays_seen(self) -> Array:
        return np.unique(self.reports.at - self.reports.time)

    @cached_property
    def _hazard(self) -> Array:
        """For each delay: of the reports that are no slower, the share that takes just that long."""
        counts = self._counts(self.reports)
        return np.asarray(counts.took_it / counts.could_have)

    def _counts(self, reports: Reports) -> _Counts:
        delays = np.sort(reports.at - reports.time)
        ages = np.sort(np.maximum(self.now, reports.at) - reports.time)
        no_slower = np.searchsorted(delays, self._delays_seen, "right")
        quicker = np.searchsorted(delays, self._delays_seen)
        too_young = np.searchsorted(ages, self._delays_seen)
        return _Counts(took_it=no_slower - quicker, could_have=no_slower - too_young)

    def _curve_from(self, hazard: Array, reports: Reports) -> Curve:
        """The hazard gives its shape. The reports, with the prior, say how far up it has got."""
        could_have = self._counts(self.reports).could_have
        hazard = hazard * could_have / (could_have + 1)  # so that a single report proves nothing
        shares = np.cumprod(1 - hazard[::-1])[::-1]
        return Curve(self._delays_seen, np.append(shares, 1.0) * self._share_so_far(reports))

    def _share_so_far(self, reports: Reports) -> float:
        if not len(self.traffic) or self.stream_age > self.horizon - DAY:
            return 1.0
        ages = np.maximum(self.now, reports.at) - reports.time
        return share_within(self.stream_age, self.horizon, reports.at - reports.time, ages)
