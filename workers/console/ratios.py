"""The card networks' monthly ratios of disputes and fraud, and where they are heading.

Each counts the reports that came in a calendar month, in UTC, whenever their payments were made.
"""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY

from ..processors.events import Brand, EventKind
from ..settings import RATIO_LIMITS
from .storage.disputes import DAYS_KEPT, Report

_EPOCH = date(1970, 1, 1)
_DAYS_OF_THE_PACE = 28
_DISPUTES = (EventKind.FRAUD_DISPUTE, EventKind.OTHER_DISPUTE)
PaymentsByDay = Mapping[int, Mapping[Brand, int]]


class Programme(NamedTuple):
    name: str
    title: str
    brand: Brand
    counts: tuple[tuple[EventKind, ...], ...]  # something that is of two kinds in one group counts once
    is_over_the_month_before: bool


PROGRAMMES = (
    Programme("vamp", "Visa's VAMP", Brand.VISA, (_DISPUTES, (EventKind.FRAUD_REPORT,)), False),
    Programme("ecm", "Mastercard's ECM", Brand.MASTERCARD, (_DISPUTES,), True),
    Programme("efm", "Mastercard's EFM", Brand.MASTERCARD, ((EventKind.FRAUD_DISPUTE,),), True),
)


class Month(NamedTuple):
    """By the numbers of its days since the epoch."""

    first: int
    end: int  # the next month's first

    @classmethod
    def of(cls, day: int) -> "Month":
        first = (_EPOCH + timedelta(day)).replace(day=1)
        end = (first + timedelta(31)).replace(day=1)
        return cls((first - _EPOCH).days, (end - _EPOCH).days)

    @property
    def before(self) -> "Month":
        return Month.of(self.first - 1)


class Ratio(NamedTuple):
    """One programme's, in one month."""

    programme: Programme
    is_of_its_brand: bool  # or else of all cards
    reports: int
    payments: int | None  # None if they are not all known
    heading: float | None  # the ratio that is expected at the month's end
    limit: float
    least_reports: float  # with fewer, the network does not act

    @property
    def value(self) -> float | None:
        return self.reports / self.payments if self.payments else None

    @property
    def is_over(self) -> bool:
        return self.value is not None and self.value >= self.limit and self.reports >= self.least_reports


def ratios_in(
    month: Month, now: int, reports: Sequence[Report], paid: PaymentsByDay, limits: Mapping[str, float] | None
) -> list[Ratio]:
    """There are none until a processor has reported something, since silence may be a missing link."""
    reports = [one for one in reports if not one.event.is_test]
    limits = RATIO_LIMITS | dict(limits or {})
    return [_ratio(one, month, now, reports, paid, limits) for one in PROGRAMMES] if reports else []


def _ratio(
    programme: Programme,
    month: Month,
    now: int,
    reports: Sequence[Report],
    paid: PaymentsByDay,
    limits: Mapping[str, float],
) -> Ratio:
    base = month.before if programme.is_over_the_month_before else month
    has_brands = any(len(counts) > 1 for day, counts in paid.items() if base.first <= day < base.end)
    brand = programme.brand if has_brands else Brand.UNKNOWN
    by_day = {day: counts.get(brand, 0) for day, counts in paid.items()}
    counted = _counted(programme, reports, brand)
    in_month = sum(month.first <= one.event.at // DAY < month.end for one in counted)

    payments = sum(count for day, count in by_day.items() if base.first <= day < base.end)
    # If the log begins in this month, so do the reports. But a part of the month before is no base.
    is_known = payments > 0 and (base == month or min(by_day) <= base.first)
    heading = None
    if is_known and now // DAY < month.end:
        more_reports, more_payments = _to_come(counted, by_day, now, month.end)
        heading = (in_month + more_reports) / (payments + more_payments * (base == month))
    limit, least = limits[programme.name], limits[f"{programme.name}_reports"]
    return Ratio(programme, has_brands, in_month, payments if is_known else None, heading, limit, least)


def _counted(programme: Programme, reports: Sequence[Report], brand: Brand) -> list[Report]:
    """A report whose brand is not known may be of this one."""
    first: dict[object, Report] = {}
    for report in sorted(reports, key=lambda one: one.event.at):
        event = report.event
        if brand == Brand.UNKNOWN or event.brand in (brand, Brand.UNKNOWN):
            for group in programme.counts:
                if event.kind in group:
                    first.setdefault((group, event.processor, event.reference), report)
    return list(first.values())


def _to_come(reports: Sequence[Report], by_day: Mapping[int, int], now: int, end: int) -> tuple[float, float]:
    """The reports and the payments that are expected from now until that day.

    A day's payments bring reports at each delay as earlier ones did. A day that has had more than its share
    so far, as in an attack, is expected to go on so. Reports that match no payment go on at their pace.
    """
    today = now // DAY
    days_left = end - now / DAY
    first = max(min(by_day), today - DAYS_KEPT)
    days_of_pace = max(min(now / DAY - first, _DAYS_OF_THE_PACE), 1)
    daily = sum(count for day, count in by_day.items() if day > today - _DAYS_OF_THE_PACE) / days_of_pace

    days = np.arange(first, end)
    paid = np.array([by_day.get(day, 0) for day in days.tolist()]) + daily * np.clip(
        days + 1 - now / DAY, 0, 1
    )
    seen = np.zeros((len(days), len(days)))  # by the day of the payment and the delay
    unmatched = 0
    for event, paid_at in reports:
        if paid_at is not None and first <= paid_at // DAY <= event.at // DAY <= today:
            seen[paid_at // DAY - first, event.at // DAY - paid_at // DAY] += 1
        else:
            unmatched += event.at > now - days_of_pace * DAY

    reported_on = days[:, None] + np.arange(len(days))
    has_passed = np.clip(now / DAY - reported_on, 0, 1)
    expected = paid[:, None] * _share(seen.sum(axis=0), (paid[:, None] * has_passed).sum(axis=0))
    excess = (1 + seen.sum(axis=1)) / (1 + (expected * has_passed).sum(axis=1))
    to_come = (excess[:, None] * expected * (1 - has_passed) * (reported_on < end)).sum()
    return float(to_come + unmatched / days_of_pace * days_left), daily * days_left


def _share(part: Array, whole: Array) -> Array:
    return np.asarray(part / np.maximum(whole, 1))
