"""The events that have yet to reach the shop's URL. One leaves only once it has arrived."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, delete, exists, func, insert, select, tuple_, update

from streamcs.columns.units import DAY, HOUR, SECOND

from ...timing import wall_time
from ...webhooks.events import Webhook
from .database import Fact
from .tables import webhooks

TRIED_FOR = 3 * DAY
KEPT_FOR = 30 * DAY  # once it has begun to fail
_SHORTEST_PAUSE = 2 * SECOND
_LONGEST_PAUSE = HOUR


class Sending(msgspec.Struct):
    """How far the sender has come."""

    is_on: bool = False  # once it is, every console that shares the database adds its verdicts
    alerts: str = ""  # a position in the source
    incidents: list[str] | None = None  # the ids of their events that need no adding
    gone: str = ""  # the fingerprint of a receiver that has answered 410


SENDING = Fact("sending", Sending)


class Waiting(NamedTuple):
    number: int
    event: Webhook
    due_at: int | None  # None once it is given up
    failing_since: int | None
    trouble: str | None


class Backlog(NamedTuple):
    waiting: int
    failing: int  # of those
    given_up: int  # of those that are failing
    failing_since: int | None


def add(connection: Connection, events: Sequence[Webhook]) -> None:
    if events and SENDING.get(connection).is_on:
        connection.execute(insert(webhooks), [one._asdict() | {"due_at": wall_time()} for one in events])


def due(connection: Connection, now: int, most: int) -> list[Waiting]:
    """Each is its subject's first. So one that is given up holds the later ones back."""
    other = webhooks.alias()
    is_earlier = tuple_(other.c.at, other.c.number) < tuple_(webhooks.c.at, webhooks.c.number)
    has_earlier = exists().where(other.c.subject == webhooks.c.subject, is_earlier)
    return _fetch(connection, (webhooks.c.due_at <= now) & ~has_earlier, webhooks.c.due_at, most)


def failing(connection: Connection, most: int) -> list[Waiting]:
    return _fetch(connection, webhooks.c.trouble.is_not(None), webhooks.c.number, most)


def backlog(connection: Connection) -> Backlog:
    totals = (func.count(), func.count(webhooks.c.trouble), func.count(webhooks.c.due_at))
    query = select(*totals, func.min(webhooks.c.failing_since))
    waiting, are_failing, are_due, since = connection.execute(query).one()
    return Backlog(waiting, are_failing, waiting - are_due, since)


def remove(connection: Connection, numbers: Sequence[int]) -> int:
    return connection.execute(delete(webhooks).where(webhooks.c.number.in_(numbers))).rowcount


def discard(connection: Connection, id: str) -> bool:
    return connection.execute(delete(webhooks).where(webhooks.c.id == id)).rowcount > 0


def put_off(connection: Connection, waiting: Waiting, trouble: str, seconds_asked: float) -> None:
    """The pause is about a quarter of the time for which it has failed, so a short outage is soon made up."""
    now = wall_time()
    since = waiting.failing_since or now
    pause = min(max((now - since) / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE) * random.uniform(0.8, 1.2)
    due_at = now + int(max(pause, min(seconds_asked * SECOND, DAY)))
    values = {
        "due_at": due_at if now < since + TRIED_FOR else None,
        "failing_since": since,
        "trouble": trouble,
    }
    connection.execute(update(webhooks).where(webhooks.c.number == waiting.number).values(values))


def send_again(connection: Connection) -> int:
    """All that are failing, at once, and with their three days anew. Returns how many."""
    SENDING.put(connection, msgspec.structs.replace(SENDING.get(connection), gone=""))
    afresh = update(webhooks).values(due_at=wall_time(), failing_since=None, trouble=None)
    return connection.execute(afresh.where(webhooks.c.trouble.is_not(None))).rowcount


def expire(connection: Connection) -> None:
    connection.execute(delete(webhooks).where(webhooks.c.failing_since < wall_time() - KEPT_FOR))


def _fetch(
    connection: Connection, condition: ColumnElement[bool], order: ColumnElement[int], most: int
) -> list[Waiting]:
    rows = connection.execute(select(webhooks).where(condition).order_by(order).limit(most))
    return [
        Waiting(
            row.number,
            Webhook(row.id, row.type, row.subject, row.at, row.body),
            row.due_at,
            row.failing_since,
            row.trouble,
        )
        for row in rows
    ]
