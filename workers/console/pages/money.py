"""What the actions and the rules have earned, on the payments of any period. Every figure is the ledger's."""

from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime, time, tzinfo
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from pydantic import BeforeValidator

from streamcs.columns.units import EPOCH, micros, moment
from streamcs.errors import InputError
from streamcs.ledger.day_books import UNDATED
from streamcs.ledger.ledger import Ledger
from streamcs.ledger.money import MICRO
from streamcs.store.formats import Books

from ..storage import queue, readings
from ..storage.readings import PUBLISHED, Reading
from .chart import Chart, chart_of
from .periods import Benefit, Period, date_of, dated_days, day_of, fraud_ratios_in, rules_in, undated_totals
from .spreadsheets import as_csv
from .visit import ByViewer, Count, Visit
from .wording import zone_of

router = APIRouter()
PERIODS = (7, 30, 90, 365)  # in days
_LONGEST_PERIOD = 3_660
_LONGEST_QUIET = 90  # days, after which a period ends with the last payment and not today
_EXPORTED_MONEY = ("recovered", "reversed", "cost", "missed", "predicted")
_EXPORTED_COUNTS = ("transactions", "pending_transactions", "unknown", "alerts", "pending_alerts", "frauds")
Date = Annotated[date | None, BeforeValidator(lambda text: text or None), Query()]


class Chosen:
    """The books, and the period that was asked for: some latest `days`, two dates, or with zero days, all."""

    def __init__(self, visit: ByViewer, days: Count = 30, first: Date = None, last: Date = None) -> None:
        self.visit = visit
        self.zone = zone_of(visit.source.settings)
        with visit.database.reading() as connection:
            self.reading = readings.latest(connection)
        self.books = self.reading.books
        self.days = None if first or last else min(days, _LONGEST_PERIOD)
        end = day_of(last) if last else _last_day(self.reading, self.zone)
        start = day_of(first) if first else end - (self.days or PERIODS[1]) + 1
        if not 0 <= end - start < _LONGEST_PERIOD:
            raise InputError("A period begins no later than it ends, and lasts at most ten years.")
        self.period = None if self.days == 0 else Period(start, end)


Choice = Annotated[Chosen, Depends()]


@router.get("/money")
def show(chosen: Choice) -> Response:
    visit, books, period = chosen.visit, chosen.books, chosen.period
    with visit.database.reading() as connection:
        oldest_since = queue.oldest_since(connection)
        published = PUBLISHED.get(connection)
    totals = period.totals(books) if period else Counter(books.ledger)
    ledger = Ledger(totals)
    has_undated = any(undated_totals(books).values())
    can_compare = period and (period.before.is_known(books) or not has_undated)
    return visit.page(
        "money.html",
        books=books,
        read_at=chosen.reading.at,
        ledger=ledger,
        benefit=Benefit.of(totals, books),
        before=Benefit.of(period.before.totals(books), books) if period and can_compare else None,
        is_partial=bool(period and has_undated and not period.is_known(books)),
        actions=ledger.by_action(fraud_ratios_in(books)),
        rules=rules_in(books, period),
        published=published,
        chart=_chart(visit, books, period, chosen.zone),
        period=period,
        days=chosen.days,
        periods=PERIODS,
        date_of=date_of,
        oldest_since=oldest_since,
        maturity=micros(visit.source.settings.time_to_mature),
        micro=MICRO,
    )


@router.get("/money.csv")
def export(chosen: Choice) -> Response:
    """A row for each day."""
    headers = {"Content-Disposition": 'attachment; filename="money.csv"'}
    return Response(as_csv(_rows(chosen.books, chosen.period)), media_type="text/csv", headers=headers)


def _rows(books: Books, period: Period | None) -> Iterator[list[str]]:
    yield ["day", "confirmed", "estimated", "expected", *_EXPORTED_MONEY, *_EXPORTED_COUNTS]
    days = {
        str(date_of(day)): its for day, its in dated_days(books).items() if not period or day in period.days
    }
    if not period and any((undated := undated_totals(books)).values()):
        days = {"earlier": undated, **days}
    for day, totals in days.items():
        ledger = Ledger(totals)
        money = (*Benefit.of(totals, books), *map(ledger.money, _EXPORTED_MONEY))
        yield [
            day,
            *(f"{one:.2f}" for one in money),
            *(str(ledger.totals[name]) for name in _EXPORTED_COUNTS),
        ]


def _last_day(reading: Reading, zone: tzinfo) -> int:
    today = day_of(moment(reading.at).astimezone(zone).date())
    last_booked = max(dated_days(reading.books), default=today)
    return last_booked if last_booked < today - _LONGEST_QUIET else today


def _chart(visit: Visit, books: Books, period: Period | None, zone: tzinfo) -> Chart | None:
    """The running totals. Over all time they go on from the hourly readings that there once were."""
    days = dated_days(books)
    points: dict[int, Benefit] = {}
    running = Counter[str]()
    if not period:
        running = undated_totals(books)
        with visit.database.reading() as connection:
            points = {one.at: Benefit.of(one.books.ledger, one.books) for one in readings.hourly(connection)}
    shown = [day for day in period.days if day >= (books.first_day or UNDATED)] if period else list(days)
    for day in shown if days else ():
        running.update(days.get(day, {}))
        points[micros(datetime.combine(date_of(day), time(12), zone) - EPOCH)] = Benefit.of(running, books)
    times = sorted(points)
    lines = {
        "expected": [sum(points[at]) for at in times],
        "estimated": [points[at].confirmed + points[at].estimated for at in times],
        "confirmed": [points[at].confirmed for at in times],
    }
    return chart_of(times, lines, is_by_day=True)
