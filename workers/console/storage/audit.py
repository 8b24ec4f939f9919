"""The audit trail. An entry is written in the transaction that does the deed, and is never changed."""

from typing import NamedTuple

from sqlalchemy import Connection, insert, select

from ...timing import wall_time
from .tables import audit_trail

BY_THE_COMMAND = "(command line)"


class Entry(NamedTuple):
    number: int
    at: int
    person: str
    event: str
    subject: str
    detail: str


def record(
    connection: Connection, person: str, event: str, subject: str = "", detail: str = "", at: int = 0
) -> None:
    """`at` is for a deed that was done elsewhere, and is heard of now."""
    entry = {"at": at or wall_time(), "person": person, "event": event, "subject": subject, "detail": detail}
    connection.execute(insert(audit_trail), entry)


def latest(connection: Connection, most: int, before: int | None = None, person: str = "") -> list[Entry]:
    """The newest first. `before` is the number of an entry."""
    query = select(audit_trail).order_by(audit_trail.c.number.desc()).limit(most)
    if before is not None:
        query = query.where(audit_trail.c.number < before)
    if person:
        query = query.where(audit_trail.c.person == person.strip().casefold())
    return [Entry(*row) for row in connection.execute(query)]
