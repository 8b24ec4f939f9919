"""The source's incidents as the console last read them, and the sample of each that joins the queue."""

from collections.abc import Sequence

import msgspec
import numpy as np
from sqlalchemy import Connection, delete, insert, select

from streamcs.records.actions import Action
from streamcs.records.incidents import Incident
from streamcs.schema import Schema

from ..news import LoggedBatch
from . import index, review_cases
from .database import Fact, in_pieces
from .keys import incident_keys, signed
from .payments import Payment, Payments
from .tables import reviews


class Headlines(msgspec.Struct):
    """What every page shows of the open incidents."""

    open: int = 0
    amounts_suspect: int | None = None  # the id of the incident that says so
    to_check: dict[int, list[int]] = {}  # the ids in each one's sample


INCIDENTS = Fact("incidents", list[Incident])
HEADLINES = Fact("incident headlines", Headlines)


def store(connection: Connection, incidents: list[Incident]) -> None:
    """The sample of an incident that has closed leaves the queue."""
    still_open = [one for one in incidents if one.is_open]
    headlines = Headlines(
        open=len(still_open),
        amounts_suspect=next((one.id for one in still_open if one.puts_amounts_in_doubt), None),
        to_check={one.id: sample_of(one) for one in still_open if one.to_check},
    )
    for id, sample in HEADLINES.get(connection).to_check.items():
        if id not in headlines.to_check:
            _dequeue(connection, sample)
    INCIDENTS.put(connection, incidents)
    HEADLINES.put(connection, headlines)


def sample_of(incident: Incident) -> list[int]:
    return list(signed(np.array(incident.to_check, np.uint64)).tolist())


def unqueued(connection: Connection, incident: Incident) -> list[Payment]:
    """Those of its sample that the index has, and that have no review."""
    sample = sample_of(incident)
    queued = set(connection.scalars(select(reviews.c.id_hash).where(reviews.c.id_hash.in_(sample))))
    return list(Payments(connection).with_ids([one for one in sample if one not in queued]).values())


def enqueue(
    connection: Connection, schema: Schema, incident: Incident, payment: Payment, batch: LoggedBatch
) -> None:
    """Give a payment of the sample a review. Its action stays as it was. The batch is of it alone."""
    if payment in unqueued(connection, incident):
        (review,) = index.reviews_of(batch, batch.decisions.raw_fields(), np.array([payment.number]), schema)
        connection.execute(insert(reviews), review | {"headline": f"a sample of incident {incident.id}"})
        review_cases.bring_up_to_date(connection, [payment.id_hash])


def waiting_for_verdicts(connection: Connection, headlines: Headlines) -> dict[int, int]:
    """How many of each open incident's sample have no verdict yet, if any has none."""
    counts = {}
    for id, sample in headlines.to_check.items():
        counts[id] = len(
            connection.scalars(
                select(reviews.c.id_hash).where(reviews.c.id_hash.in_(sample), reviews.c.is_open)
            ).all()
        )
    return {id: count for id, count in counts.items() if count}


def payments_of(connection: Connection, schema: Schema, incident: Incident, most: int) -> list[Payment]:
    """Its sample, and then the latest of those that were scored while it was open."""
    payments = Payments(connection)
    found = payments.with_ids(sample_of(incident))
    for payment in payments.latest_under(incident_keys(schema, np.array([incident.id])).item(), most):
        found.setdefault(payment.id_hash, payment)
    return list(found.values())[:most]


def _dequeue(connection: Connection, sample: Sequence[int]) -> None:
    payments = Payments(connection).with_ids(sample).values()
    only_sampled = [payment.id_hash for payment in payments if payment.action != Action.REVIEW]
    for piece in in_pieces(only_sampled):
        case_keys = review_cases.keys_of_cases(connection, piece)
        connection.execute(delete(reviews).where(reviews.c.id_hash.in_(piece)))
        review_cases.add_up(connection, case_keys)
