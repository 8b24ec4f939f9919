"""The source's books and its published rules, as the console last read them."""

from collections.abc import Mapping
from hashlib import sha256

import msgspec
from sqlalchemy import Connection, delete, select

from streamcs.store.formats import Books

from ...rules.change_log import ChangeLog
from .database import Fact, in_pieces, replace_rows
from .tables import day_books, ledger_readings


class Reading(msgspec.Struct):
    at: int = 0  # by the source's clock
    books: Books = msgspec.field(default_factory=Books)  # its days are stored apart


class Published(msgspec.Struct):
    """What pages say of the rules and lists, which must be at hand when the source is not."""

    rules: list[str] = []
    lists: list[str] = []
    in_shadow: list[str] = []
    fingerprint: str = ""

    @classmethod
    def in_log(cls, log: ChangeLog) -> "Published":
        rules = log.published_rules()
        in_shadow = [rule.name for rule in rules if rule.is_shadow]
        return cls([rule.name for rule in rules], sorted(log.published.lists), in_shadow, fingerprint_of(log))


PUBLISHED = Fact("published", Published)
READING = Fact("reading", Reading)


def fingerprint_of(log: ChangeLog) -> str:
    """Of the rules in force. A form has it, so that it changes only what its page showed."""
    return sha256(log.published.text.encode()).hexdigest()[:16]


def store(
    connection: Connection, reading: Reading, days_before: Mapping[int, Mapping[str, int]] | None
) -> None:
    """Only the days that differ from `days_before` are written. With None, all are."""
    days = reading.books.days
    if days_before is None:
        connection.execute(delete(day_books))
    for gone in in_pieces([day for day in days_before or () if day not in days]):
        connection.execute(delete(day_books).where(day_books.c.day.in_(gone)))
    changed = [day for day in days if days[day] != (days_before or {}).get(day)]
    rows = [{"day": day, "totals": msgspec.json.encode(days[day]).decode()} for day in changed]
    replace_rows(connection, day_books, rows)
    READING.put(connection, Reading(reading.at, msgspec.structs.replace(reading.books, days={})))


def latest(connection: Connection) -> Reading:
    """With all its days."""
    reading = READING.get(connection)
    rows = connection.execute(select(day_books).order_by(day_books.c.day))
    reading.books.days = {row.day: msgspec.json.decode(row.totals) for row in rows}
    return reading


def hourly(connection: Connection) -> list[Reading]:
    """Those from before the books by day, the oldest first."""
    stored = connection.scalars(select(ledger_readings.c.reading).order_by(ledger_readings.c.hour))
    return [msgspec.json.decode(text, type=Reading) for text in stored]
