"""An entity's latest payments with their labels, as a case, a search and the entity's own page show them."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from streamcs.records.labels import Label
from streamcs.schema import Schema

from ..storage import verdicts
from ..storage.keys import Entity
from ..storage.payments import Payment, Payments
from ..storage.verdicts import KnownLabels
from .wording import in_url, name_of_hash


class Row(NamedTuple):
    payment: Payment
    standing: KnownLabels


class EntityHistory(NamedTuple):
    """One entity's latest payments, as a page lists them."""

    entity: Entity
    title: str  # of its kind, such as "card"
    spelling: str | None  # if an alert has shown it
    rows: list[Row]
    has_more: bool

    @property
    def name(self) -> str:
        """Where only its hash is known, the start of that tells it from others."""
        return self.spelling or name_of_hash(self.entity.hash)

    @property
    def path(self) -> str:
        return f"/entities/{self.entity.kind}/{in_url(self.entity.hash)}"

    @property
    def frauds(self) -> int:
        return sum(row.standing.label == Label.FRAUD for row in self.rows)


def histories_of(
    connection: Connection, schema: Schema, entities: Sequence[Entity], most: int, skip: int = 0
) -> list[EntityHistory]:
    payments = Payments(connection)
    keys = [entity.key(schema) for entity in entities]
    spellings = payments.spellings(keys)
    latest = [payments.latest_under(key, most + 1, skip) for key in keys]
    standings = verdicts.standings(connection, [one.id_hash for its_own in latest for one in its_own])
    histories = []
    for entity, key, its_own in zip(entities, keys, latest, strict=True):
        rows = [Row(payment, standings[payment.id_hash]) for payment in its_own[:most]]
        rows.sort(key=lambda row: row.payment.time, reverse=True)
        histories.append(
            EntityHistory(entity, schema.titles[entity.kind], spellings.get(key), rows, len(its_own) > most)
        )
    return histories
