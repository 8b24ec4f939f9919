"""Finds payments in the index: by id, by entity, and by review case."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from sqlalchemy import Connection, Select, select

from streamcs.labelling.repeated_ids import takes_the_place
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions

from ..details import Details
from .database import in_pieces
from .index_progress import PROGRESS
from .keys import Entity, signed
from .tables import payments, review_cases, reviews, search_keys, spellings

_MOST_KEYS = 20


class Payment(NamedTuple):
    """One decision, as the index has it."""

    day: int
    number: int
    id_hash: int
    id: str
    time: int
    amount: float
    probability: float
    action: Action
    entities: list[Entity]  # without those that are blank
    log_partition: int
    log_offset: int

    @property
    def terms(self) -> tuple[float, list[Entity]]:
        """A payment that comes again under its id has changed if these have."""
        return self.amount, self.entities

    def among(self, decisions: Decisions) -> Decisions:
        """Its own decision, as a batch of one. The batch is empty if these do not hold it."""
        is_alike = (decisions.action == self.action) & (decisions.amount == self.amount)
        return decisions[is_alike & (signed(decisions.id_hash) == self.id_hash)][:1]


class Review(NamedTuple):
    case_key: int
    is_open: bool
    details: Details


class Payments:
    """The index's payments and their reviews, as one connection sees them."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.progress = PROGRESS.get(connection)

    def with_ids(self, id_hashes: Sequence[int]) -> dict[int, Payment]:
        """Of an id that was decided several times, the decision that is on the books."""
        return {id_hash: on_the_books(its) for id_hash, its in self.decisions_on(id_hashes).items()}

    def decisions_on(self, id_hashes: Sequence[int]) -> dict[int, list[Payment]]:
        """Every decision on each of these ids, in their order."""
        found = defaultdict[int, list[Payment]](list)
        for piece in in_pieces(id_hashes):
            for payment in sorted(self._fetch(self._filed_under(piece)), key=lambda one: one.number):
                found[payment.id_hash].append(payment)
        return found

    def latest_under(self, key: int, most: int, skip: int = 0) -> list[Payment]:
        """An entity's payments, the last to be scored first."""
        newest_first = (search_keys.c.day.desc(), search_keys.c.key.desc(), search_keys.c.number.desc())
        return self._fetch(self._filed_under([key]).order_by(*newest_first).limit(most).offset(skip))

    def keys_between(self, least: int, most: int) -> list[int]:
        """A few of the keys in this range."""
        is_wanted = search_keys.c.day.in_(self.progress.every_day) & search_keys.c.key.between(least, most)
        return list(
            self._connection.scalars(select(search_keys.c.key).where(is_wanted).distinct().limit(_MOST_KEYS))
        )

    def keys_spelled(self, text: str) -> list[int]:
        """A few of the keys that alerts have shown as this text."""
        query = select(spellings.c.key).where(spellings.c.text == text).limit(_MOST_KEYS)
        return list(self._connection.scalars(query))

    def size_of_case(self, case_key: int) -> tuple[int, float]:
        """How many open reviews it has, and their amount."""
        query = select(review_cases.c.payments, review_cases.c.amount).where(review_cases.c.key == case_key)
        count, amount = self._connection.execute(query).first() or (0, 0.0)
        return count, amount

    def latest_log_offsets(self, payments_to_cover: int) -> list[tuple[int, int]]:
        """The partitions and offsets of the log's messages that hold so many of the latest payments."""
        recent = select(payments.c.log_partition, payments.c.log_offset)
        recent = recent.order_by(payments.c.day.desc(), payments.c.number.desc()).limit(payments_to_cover)
        return sorted(map(tuple, self._connection.execute(select(recent.subquery()).distinct())))

    def open_in_case(self, case_key: int, most: int | None = None) -> list[Payment]:
        """The payments of a case's open reviews, the riskiest first."""
        is_its_payment = (payments.c.day == reviews.c.day) & (payments.c.number == reviews.c.number)
        query = select(payments).join(reviews, is_its_payment)
        query = query.where(reviews.c.case_key == case_key, reviews.c.is_open)
        return self._fetch(query.order_by(reviews.c.risk.desc()).limit(most))

    def review_of(self, id_hash: int) -> Review | None:
        row = self._connection.execute(select(reviews).where(reviews.c.id_hash == id_hash)).first()
        return (
            Review(row.case_key, row.is_open, msgspec.json.decode(row.details, type=Details)) if row else None
        )

    def spellings(self, keys: Sequence[int]) -> dict[int, str]:
        """The text for those of these keys that an alert has shown."""
        rows = self._connection.execute(select(spellings).where(spellings.c.key.in_(keys)))
        return {row.key: row.text for row in rows}

    def _filed_under(self, keys: Sequence[int]) -> Select[Any]:
        """The days are listed, so that the database looks each up and does not read through them."""
        is_its_payment = (payments.c.day == search_keys.c.day) & (payments.c.number == search_keys.c.number)
        is_wanted = search_keys.c.day.in_(self.progress.every_day) & search_keys.c.key.in_(keys)
        return select(payments).select_from(search_keys).join(payments, is_its_payment).where(is_wanted)

    def _fetch(self, query: Select[Any]) -> list[Payment]:
        return [_payment(dict(row)) for row in self._connection.execute(query).mappings()]


def on_the_books(decisions: Sequence[Payment]) -> Payment:
    """The one that counts, of one id's decisions in their order."""
    booked = decisions[0]
    for later in decisions[1:]:
        differs = (later.amount, later.action) != (booked.amount, booked.action)
        if takes_the_place(later.action != Action.APPROVE, later.amount, differs):
            booked = later
    return booked


def _payment(row: dict[str, Any]) -> Payment:
    hashes = np.frombuffer(row["entities"], "<i8").tolist()
    row["entities"] = [Entity(kind, hash) for kind, hash in enumerate(hashes) if hash]
    row["id"] = row["id"].decode()
    row["action"] = Action(row["action"])
    return Payment(**row)
