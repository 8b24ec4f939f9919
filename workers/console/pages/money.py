"""What the actions and the rules have earned. Every figure is the ledger's, and none is added up here."""

from typing import NamedTuple

from fastapi import APIRouter, Response

from streamcs.columns.units import DAY, micros
from streamcs.ledger.ledger import Ledger
from streamcs.ledger.money import MICRO
from streamcs.records.actions import ACTIONS_BY_WORD, Action
from streamcs.settings import Settings
from streamcs.store.formats import Books

from ..storage import queue, readings
from ..storage.index_progress import PROGRESS
from ..storage.readings import Reading
from .chart import chart_of
from .visit import ByViewer, Count

router = APIRouter()
PERIODS = (7, 30, 90, 365)  # in days


class Benefit(NamedTuple):
    """The ledger's three kinds of benefit at one moment, none of which includes another."""

    confirmed: float
    estimated: float  # of the mature alerts that have no label
    pending: float  # expected of the alerts that are not yet mature


@router.get("/money")
def show(visit: ByViewer, days: Count = 30) -> Response:
    days = min(max(days, 1), PERIODS[-1])
    settings = visit.source.settings
    with visit.database.reading() as connection:
        now = PROGRESS.get(connection).now
        latest = readings.latest(connection)
        history = readings.since(connection, now - days * DAY)
        oldest_since = queue.oldest_since(connection)
    latest = latest or Reading(now, Books())
    ledger = Ledger(latest.books.ledger)

    benefits = [_benefit(reading, settings) for reading in history]
    lines = {
        "expected": [sum(benefit) for benefit in benefits],
        "estimated": [benefit.confirmed + benefit.estimated for benefit in benefits],
        "confirmed": [benefit.confirmed for benefit in benefits],
    }
    return visit.page(
        "money.html",
        books=latest.books,
        ledger=ledger,
        benefit=_benefit(latest, settings),
        actions=ledger.by_action(_fraud_ratios(latest)),
        chart=chart_of([reading.at for reading in history], lines),
        days=days,
        periods=PERIODS,
        oldest_since=oldest_since,
        maturity=micros(settings.time_to_mature),
        micro=MICRO,
    )


def _fraud_ratios(reading: Reading) -> dict[Action, float]:
    return {ACTIONS_BY_WORD[word]: ratio for word, ratio in reading.books.fraud_ratios.items()}


def _benefit(reading: Reading, settings: Settings) -> Benefit:
    ledger = Ledger(reading.books.ledger)
    confirmed = ledger.confirmed_benefit
    estimated = ledger.estimated_benefit(_fraud_ratios(reading)) - confirmed
    return Benefit(confirmed, estimated, pending=ledger.money("pending_expected"))
