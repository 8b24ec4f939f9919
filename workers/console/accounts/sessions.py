"""Who is signed in. A browser holds a random token, and the database its digest."""

import secrets

from sqlalchemy import Connection, bindparam, delete, insert, select

from streamcs.columns.units import HOUR

from ...timing import wall_time
from ..storage import audit
from ..storage.tables import people, sessions
from .people import Person, digest

SESSION_HOURS = 12
_HOLDER = (
    select(people)
    .join(sessions, sessions.c.person == people.c.name)
    .where(sessions.c.token_hash == bindparam("token_hash"), sessions.c.until > bindparam("now"))
    .where(~people.c.is_disabled)
)


def begin(connection: Connection, name: str, how: str) -> str:
    """Returns the token."""
    now = wall_time()
    token = secrets.token_urlsafe(32)
    connection.execute(delete(sessions).where(sessions.c.until < now))
    session = {"token_hash": digest(token), "person": name, "until": now + SESSION_HOURS * HOUR}
    connection.execute(insert(sessions), session)
    audit.record(connection, name, "signed in", detail=how)
    return token


def holder_of(connection: Connection, token: str) -> Person | None:
    row = connection.execute(_HOLDER, {"token_hash": digest(token), "now": wall_time()}).first()
    return Person.of(row) if row else None


def end(connection: Connection, token: str, name: str) -> None:
    connection.execute(delete(sessions).where(sessions.c.token_hash == digest(token)))
    audit.record(connection, name, "signed out")
