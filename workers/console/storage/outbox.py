"""The verdicts that have yet to reach the source, in the order in which they were given."""

import uuid
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, delete, func, insert, select, update

from .tables import outbox

_MOST_AT_ONCE = 1_000


class Outgoing(NamedTuple):
    token: str  # by which it can be recognised in the labels topic
    id_hash: int
    id: str
    verdict: str  # one of VERDICT_WORDS
    person: str
    sent_after: list[int] | None  # if it may have been sent: where each partition of that topic ended before


def add(connection: Connection, id_hash: int, id: str, verdict: str, person: str) -> None:
    row = {
        "token": uuid.uuid4().hex,
        "id_hash": id_hash,
        "id": id.encode(),
        "verdict": verdict,
        "person": person,
    }
    connection.execute(insert(outbox), row)


def count(connection: Connection) -> int:
    return connection.scalar(select(func.count()).select_from(outbox)) or 0


def oldest(connection: Connection) -> list[Outgoing]:
    return [
        Outgoing(
            token=row.token,
            id_hash=row.id_hash,
            id=row.id.decode(),
            verdict=row.verdict,
            person=row.person,
            sent_after=msgspec.json.decode(row.sent_after or "null"),
        )
        for row in connection.execute(select(outbox).order_by(outbox.c.number).limit(_MOST_AT_ONCE))
    ]


def note_first_try(connection: Connection, verdicts: Sequence[Outgoing], topic_ends: list[int]) -> None:
    untried = outbox.c.token.in_([one.token for one in verdicts]) & outbox.c.sent_after.is_(None)
    connection.execute(
        update(outbox).where(untried).values(sent_after=msgspec.json.encode(topic_ends).decode())
    )


def remove(connection: Connection, verdicts: Sequence[Outgoing]) -> None:
    connection.execute(delete(outbox).where(outbox.c.token.in_([one.token for one in verdicts])))
