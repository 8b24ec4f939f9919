"""Keeps the index true where an id is decided again. It has one review: that of the payment on its books."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, delete, insert, select, tuple_

from streamcs.records.actions import Action
from streamcs.records.labels import Label

from . import labels, review_cases
from .database import in_pieces
from .payments import Payment, Payments, on_the_books
from .tables import payments, reviews

Review = Mapping[str, Any]


def settle_repeats(
    connection: Connection, decided: Sequence[int], new: Sequence[Review], corrections: Mapping[int, int]
) -> list[int]:
    """Add the `new` reviews of payments that have just been indexed, and drop what they take the place of.

    `decided` has the hashes of their ids, and `corrections` those of the corrections, by their numbers.
    Returns the ids that have gained a review.
    """
    stored = {
        row["id_hash"]: dict(row)
        for piece in in_pieces(decided)
        for row in connection.execute(select(reviews).where(reviews.c.id_hash.in_(piece))).mappings()
    }
    candidates = {review["number"]: review for review in (*stored.values(), *new)}
    ids = list({*(review["id_hash"] for review in candidates.values()), *corrections.values()})
    known_labels = labels.labels_of(connection, ids)

    added = []
    dropped = []
    for id_hash, decisions in Payments(connection).decisions_on(ids).items():
        decisions = _without_corrected(connection, decisions, corrections)
        review = _review_among(decisions, candidates)
        if review is stored.get(id_hash):
            continue
        if id_hash in stored:
            dropped.append(stored[id_hash])
        if review:
            has_changed = any(one.terms != decisions[0].terms for one in decisions)
            label = known_labels[id_hash].label if id_hash in known_labels else Label.NONE
            added.append({**review, "earlier_label": label if has_changed else None})

    for piece in in_pieces([review["number"] for review in dropped]):
        connection.execute(delete(reviews).where(reviews.c.number.in_(piece)))
    review_cases.add_up(connection, {review["case_key"] for review in dropped})
    if added:
        connection.execute(insert(reviews), added)
    return [review["id_hash"] for review in added]


def _without_corrected(
    connection: Connection, decisions: list[Payment], corrections: Mapping[int, int]
) -> list[Payment]:
    """Delete those of one id's decisions that a later one corrects, and return the others."""
    latest = {(one.time, one.amount): one.number for one in decisions if one.number in corrections}
    corrected = [one for one in decisions if one.number < latest.get((one.time, one.amount), -1)]
    if corrected:
        places = [(one.day, one.number) for one in corrected]
        connection.execute(delete(payments).where(tuple_(payments.c.day, payments.c.number).in_(places)))
    return [one for one in decisions if one not in corrected]


def _review_among(decisions: list[Payment], candidates: Mapping[int, Review]) -> Review | None:
    """The first review on the terms that are on the books, if what is on them is a review."""
    booked = on_the_books(decisions)
    if booked.action != Action.REVIEW:
        return None
    alike = (one for one in decisions if one.terms == booked.terms and one.number in candidates)
    return next((candidates[one.number] for one in alike), None)
