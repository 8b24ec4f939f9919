"""The processors' events, each once and with its payment, and how many payments each day has had."""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from sqlalchemy import Connection, delete, select, update

from streamcs.columns.units import DAY
from streamcs.records.actions import Action, ActionReason
from streamcs.records.decisions import Decisions
from streamcs.schema import Schema

from ...processors.events import Brand, ProcessorEvent
from .database import Fact, in_pieces, replace_rows
from .keys import id_hash_of
from .payments import Payments
from .tables import processor_events

DAYS_KEPT = 180
# How many were not declined, by their day in UTC. Under each brand are its own, and under UNKNOWN are all.
PAYMENTS_BY_DAY = Fact("payments by day", dict[int, dict[Brand, int]])
_BRAND_NAMES = {
    Brand.VISA: ["visa", "Visa", "VISA"],
    Brand.MASTERCARD: ["mastercard", "Mastercard", "MasterCard", "MASTERCARD", "mc"],
}
_MOST_LOOKED_FOR = 1_000


class Report(NamedTuple):
    event: ProcessorEvent
    paid_at: int | None  # None if it matches no payment

    @property
    def fate(self) -> str:
        return "test" if self.event.is_test else "unmatched" if self.paid_at is None else "matched"


def take_in(connection: Connection, events: Sequence[ProcessorEvent]) -> None:
    """Of the events that say one thing of one dispute, the earliest stands, in whatever order they come."""
    first: dict[str, ProcessorEvent] = {}
    for event in sorted(events, key=lambda one: one.at):
        same = [event.processor, event.kind, event.reference, event.is_test]
        first.setdefault(sha256(msgspec.json.encode(same)).hexdigest()[:32], event)
    for keys in in_pieces(list(first)):
        stored = select(processor_events.c.key, processor_events.c.at).where(processor_events.c.key.in_(keys))
        known = dict(connection.execute(stored).tuples().all())
        rows = [
            {"key": key, "at": first[key].at, "event": first[key].packed.decode()}
            for key in keys
            if key not in known or first[key].at < known[key]
        ]
        replace_rows(connection, processor_events, rows)


def newly_matched(connection: Connection, schema: Schema) -> dict[str, int]:
    """The times of the payments that the latest unmatched events turn out to have, by the events' keys."""
    unmatched = select(processor_events).where(processor_events.c.paid_at.is_(None))
    latest = connection.execute(unmatched.order_by(processor_events.c.at.desc()).limit(_MOST_LOOKED_FOR))
    keys_and_ids = [
        (row.key, id_hash_of(schema, id))
        for row in latest
        for id in ProcessorEvent.unpack(row.event.encode()).payment_ids
    ]
    found = Payments(connection).with_ids([id for _, id in keys_and_ids])
    return {key: found[id].time for key, id in keys_and_ids if id in found}


def note_matches(connection: Connection, paid_at: dict[str, int]) -> None:
    for key, time in paid_at.items():
        connection.execute(update(processor_events).where(processor_events.c.key == key).values(paid_at=time))


def reports(connection: Connection) -> list[Report]:
    """The newest first."""
    rows = connection.execute(select(processor_events).order_by(processor_events.c.at.desc()))
    return [Report(ProcessorEvent.unpack(row.event.encode()), row.paid_at) for row in rows]


def expire(connection: Connection, now: int) -> None:
    connection.execute(delete(processor_events).where(processor_events.c.at < now - DAYS_KEPT * DAY))


def count_payments(connection: Connection, schema: Schema, decisions: Decisions) -> None:
    """A payment has a brand if any of its categories is that brand's name."""
    is_repeat = decisions.is_correction | (decisions.reason == ActionReason.DUPLICATE)
    is_counted = ~is_repeat & (decisions.action != Action.DECLINE)
    of_brand = {Brand.UNKNOWN: is_counted}
    for brand, names in _BRAND_NAMES.items():
        is_named = np.isin(decisions.categories, schema.hasher(pa.array(names)))
        of_brand[brand] = is_counted & is_named.any(axis=1)

    by_day = PAYMENTS_BY_DAY.get(connection)
    days = np.minimum(decisions.time, decisions.scored_at) // DAY
    for brand, is_its in of_brand.items():
        for day, count in np.transpose(np.unique(days[is_its], return_counts=True)).tolist():
            counts = by_day.setdefault(day, {})
            counts[brand] = counts.get(brand, 0) + count
    first_kept = max(by_day, default=0) - DAYS_KEPT
    PAYMENTS_BY_DAY.put(connection, {day: counts for day, counts in by_day.items() if day >= first_kept})
