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
from streamcs.columns.units import DAY, HOUR, NEVER
from streamcs.records.examples import Examples

MOST_REPORTS = 20_000
_RIPE = 0.8
_DAYS_SHOWN = (1, 3, 7, 14, 30, 60, 90)
_POOLED = 5  # imaginary reports that pull the curves of alerted and passed frauds towards their common one


@dataclass(frozen=True)
class Reports(Columns):
    id_hash: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    time: Array = field(default_factory=lambda: np.empty(0, np.int64))
    at: Array = field(default_factory=lambda: np.empty(0, np.int64))
    alert: Array = field(default_factory=lambda: np.empty(0, bool))
    amount: Array = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class Traffic(Columns):
    """The money of each hour's transactions, for those alerted on and for the rest."""

    time: Array = field(default_factory=lambda: np.empty(0, np.int64))
    alert: Array = field(default_factory=lambda: np.empty(0, bool))
    amount: Array = field(default_factory=lambda: np.empty(0))


class Curve(NamedTuple):
    delays: Array
    shares: Array  # reported before the first delay, and then by each

    def __call__(self, age: Array) -> Array:
        return np.asarray(self.shares[np.searchsorted(self.delays, age, "right")])


@dataclass(frozen=True)
class Delays:
    """Analysts confirm alerts long before a chargeback comes, so alerted frauds have a curve of their own.

    Three of these frauds took 2, but two are so recent that a report that took 8 would not be here yet.

    >>> time, at = np.array([[0, 0, 7, 7], [2, 8, 9, 9]])
    >>> reports = Reports(np.arange(4), time, at, np.zeros(4, bool), np.ones(4))
    >>> Delays(30, 90, now=10, reports=reports).curve(np.array([1, 2, 8])).round(2).tolist()
    [0.17, 0.67, 1.0]
    """

    maturity: int  # until there is a report, this is the guess
    horizon: int  # no label counts after this long
    now: int = -NEVER
    since: int = 1 - NEVER  # earlier transactions are settled
    reports: Reports = field(default_factory=Reports)
    traffic: Traffic = field(default_factory=Traffic)

    def told(self, rows: Examples, corrections: Examples, now: int) -> Self:
        """Beyond MOST_REPORTS the smallest hashes stay, which are a fair sample."""
        fraud = corrections[corrections.fraud & (corrections.time >= self.since)]
        older = self.reports[~np.isin(self.reports.id_hash, corrections.id_hash)]
        reports = Reports.concat(
            [older, Reports(fraud.id_hash, fraud.time, fraud.at, fraud.alert, fraud.amount)]
        )
        reports = reports[reports.time > now - 2 * self.horizon]
        is_open = rows.time >= self.since
        slots = np.append(self.traffic.time, rows.time[is_open]) // HOUR * 2
        slots, slot = np.unique(
            slots + np.append(self.traffic.alert, rows.alert[is_open]), return_inverse=True
        )
        money = np.bincount(slot, np.append(self.traffic.amount, rows.amount[is_open].clip(0)))
        traffic = Traffic(slots // 2 * HOUR + HOUR // 2, slots % 2 == 1, money.astype(float))
        sample = reports[np.argsort(reports.id_hash)[:MOST_REPORTS]]
        return replace(self, now=now, reports=sample, traffic=traffic[traffic.time > now - self.horizon])

    def started_again(self, since: int) -> Self:
        """For when the delays so far were made up."""
        return replace(self, since=since, reports=Reports(), traffic=Traffic())

    @property
    def is_young(self) -> bool:
        """Then the slow reports are yet to be seen, and the curve ends too early."""
        return not len(self.traffic) or self.now - int(self.traffic.time[0]) < self.maturity

    @property
    def by_day(self) -> dict[str, float]:
        """The curve at a few ages, once there is a report."""
        shares = self.curve(np.array(_DAYS_SHOWN) * DAY).round(4).tolist()
        return dict(zip(map(str, _DAYS_SHOWN), shares, strict=True)) if len(self.reports) else {}

    @cached_property
    def curve(self) -> Curve:
        """The share of all frauds that is reported by each age."""
        if not len(self.reports):
            return Curve(np.array([self.maturity]), np.array([0.0, 1.0]))
        return self._curve(self._hazard)

    @property
    def ripe(self) -> int:
        """The age by which most frauds are known."""
        return int(self.curve.delays[np.argmax(self.curve.shares[1:] >= _RIPE)])

    def reported(self, time: Array, alert: Array) -> Array:
        """For each transaction: were it a fraud, the chance that this would be known by now."""
        passed, alerted = (curve(self.now - time) for curve in self._by_outcome)
        return np.where(time < self.since, 1.0, np.where(alert, alerted, passed))

    @property
    def unreported(self) -> float:
        """Fraud money still to be reported: the money in doubt, at the fraud rate of the money known."""
        reports, traffic, total = self.reports, self.traffic, 0.0
        sampled = float(reports.id_hash.max()) / 2**64 if len(reports) == MOST_REPORTS else 1.0
        known = self.reported(traffic.time, traffic.alert)
        for alert in (False, True):
            chosen = (reports.alert == alert) & (reports.time > self.now - self.horizon)
            money = traffic.amount * (traffic.alert == alert)
            if exposure := money @ known:
                total += reports.amount[chosen].clip(0).sum() / sampled / exposure * (money @ (1 - known))
        return float(total)

    def arrays(self) -> dict[str, Array]:
        parts = nest("reports", self.reports.arrays()) | nest("traffic", self.traffic.arrays())
        return parts | {"times": np.array([self.now, self.since])}

    def loaded(self, arrays: Mapping[str, Array]) -> Self:
        now, since = arrays["times"].tolist()
        reports, traffic = Reports.of(part("reports", arrays)), Traffic.of(part("traffic", arrays))
        return replace(self, now=now, since=since, reports=reports, traffic=traffic)

    @cached_property
    def _by_outcome(self) -> list[Curve]:
        if not len(self.reports):
            return [self.curve] * 2
        counts = (self._counts(self.reports[self.reports.alert == alert]) for alert in (False, True))
        return [self._curve((came + _POOLED * self._hazard) / (rivals + _POOLED)) for came, rivals in counts]

    @cached_property
    def _delays(self) -> Array:
        return np.unique(self.reports.at - self.reports.time)

    @cached_property
    def _hazard(self) -> Array:
        return np.asarray(np.divide(*self._counts(self.reports)))

    def _counts(self, reports: Reports) -> tuple[Array, Array]:
        """For each delay: the reports that took it, and those no slower that could have taken it."""
        delay = np.sort(reports.at - reports.time)
        age = np.sort(np.maximum(self.now, reports.at) - reports.time)
        no_slower = np.searchsorted(delay, self._delays, "right")
        quicker, too_young = (np.searchsorted(spans, self._delays) for spans in (delay, age))
        return no_slower - quicker, no_slower - too_young

    def _curve(self, hazard: Array) -> Curve:
        _, rivals = self._counts(self.reports)
        hazard = hazard * rivals / (rivals + 1)  # so that a single report proves nothing
        return Curve(self._delays, np.append(np.cumprod(1 - hazard[::-1])[::-1], 1.0))
