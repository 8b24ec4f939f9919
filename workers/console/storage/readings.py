"""Readings of the source's books. The ledger has only running totals, so one is kept for each hour."""

import msgspec
from sqlalchemy import Connection, delete, insert, select

from streamcs.columns.units import DAY, HOUR
from streamcs.store.formats import Books

from ...rules.change_log import ChangeLog
from .database import Fact
from .tables import ledger_readings

_KEPT_FOR = 400 * DAY


class Reading(msgspec.Struct):
    at: int  # by the source's clock
    books: Books


class Published(msgspec.Struct):
    """The names that pages offer to choose from, which must be at hand when the source is not."""

    rules: list[str] = []
    lists: list[str] = []

    @classmethod
    def in_log(cls, log: ChangeLog) -> "Published":
        return cls([rule.name for rule in log.published_rules()], sorted(log.published.lists))


PUBLISHED = Fact("published", Published)


def add(connection: Connection, reading: Reading) -> None:
    """It replaces this hour's, and any later ones, which a state that was taken back has left behind."""
    hour = ledger_readings.c.hour
    is_dropped = (hour >= reading.at // HOUR) | (hour < (reading.at - _KEPT_FOR) // HOUR)
    connection.execute(delete(ledger_readings).where(is_dropped))
    row = {"hour": reading.at // HOUR, "reading": msgspec.json.encode(reading).decode()}
    connection.execute(insert(ledger_readings), row)


def since(connection: Connection, time: int) -> list[Reading]:
    """The oldest first."""
    query = select(ledger_readings.c.reading).where(ledger_readings.c.hour >= time // HOUR)
    stored = connection.scalars(query.order_by(ledger_readings.c.hour))
    return [msgspec.json.decode(text, type=Reading) for text in stored]


def latest(connection: Connection) -> Reading | None:
    query = select(ledger_readings.c.reading).order_by(ledger_readings.c.hour.desc()).limit(1)
    stored = connection.scalar(query)
    return msgspec.json.decode(stored, type=Reading) if stored else None
