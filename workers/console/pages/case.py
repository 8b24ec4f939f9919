"""A case: one payment, why it got its action, what else its entities did, and the form for a verdict."""

from typing import Any

from fastapi import APIRouter, HTTPException, Response
from sqlalchemy import Connection

from ...errors import Failure
from ..details import Details, details_of
from ..storage import queue, verdicts
from ..storage.database import TROUBLE
from ..storage.keys import keys_of
from ..storage.payments import Payment, Payments
from ..storage.readings import PUBLISHED
from .histories import histories_of
from .listings import listings_of
from .visit import ByAnalyst, ByViewer, HashInUrl, Visit, hash_from_url

router = APIRouter()
_PAYMENTS_OF_AN_ENTITY = 8
_MOST_IN_A_CASE = 100  # any others come up as the same card's next case


@router.get("/payments/{key}")
def show(visit: ByViewer, key: HashInUrl) -> Response:
    with visit.database.reading() as connection:
        payments = Payments(connection)
        payment = payment_at(payments, key)
        review = payments.review_of(payment.id_hash)
        open_review = review if review and review.is_open else None
        in_case = payments.open_in_case(open_review.case_key, _MOST_IN_A_CASE) if open_review else []
        given = verdicts.on_payment(connection, payment.id_hash)
        together = {one.submission: verdicts.of_submission(connection, one.submission) for one in given}
        # Whoever takes their verdict back gets the form again as they had sent it.
        is_taken_back = given and given[0].person == given[0].undone_by == visit.person.name
        taken_back = together[given[0].submission] if is_taken_back else []
        histories = histories_of(connection, visit.source.schema, payment.entities, _PAYMENTS_OF_AN_ENTITY)
        values: dict[str, Any] = {
            "payment": payment,
            "review": open_review,
            "in_case": in_case,
            "size_of_case": payments.size_of_case(open_review.case_key) if open_review else (0, 0),
            "holder": _holder(connection, open_review.case_key) if open_review else None,
            "standing": verdicts.standings(connection, [payment.id_hash])[payment.id_hash],
            "verdicts": given,
            "standing_together": {
                token: sum(not one.undone_at for one in its) for token, its in together.items()
            },
            "taken_back": taken_back,
            "histories": histories,
            "lists": PUBLISHED.get(connection).lists,
        }
        is_source_down = "index" in TROUBLE.get(connection)

    details = review.details if review else None
    why_no_details = "Its reasons are in the decision log, which cannot be read just now."
    if not details and not is_source_down:
        try:
            details = _details_from_source(visit, payment)
            why_no_details = "The decision log no longer has it."
        except Failure as error:
            why_no_details += f" {error}"
    values["listings"] = listings_of(visit, histories)
    return visit.page("case.html", 200, details=details, why_no_details=why_no_details, **values)


@router.post("/payments/{key}/reserve")
def reserve(visit: ByAnalyst, key: HashInUrl) -> Response:
    """The page posts here when it opens, and then while the analyst is at work on it."""
    with visit.database.writing() as connection:
        review = Payments(connection).review_of(hash_from_url(key))
        if review and review.is_open:
            queue.reserve(connection, review.case_key, visit.person.name)
    return show_reservation(visit, key)


@router.get("/payments/{key}/reservation")
def show_reservation(visit: ByAnalyst, key: HashInUrl) -> Response:
    """An open page asks this now and then. It renews nothing."""
    id_hash = hash_from_url(key)
    with visit.database.reading() as connection:
        review = Payments(connection).review_of(id_hash)
        is_open = bool(review and review.is_open)
        holder = _holder(connection, review.case_key) if review else None
        standing = verdicts.standings(connection, [id_hash])[id_hash]
    return visit.fragment("parts/reservation.html", holder=holder, is_open=is_open, standing=standing)


def payment_at(payments: Payments, key: str) -> Payment:
    id_hash = hash_from_url(key)
    payment = payments.with_ids([id_hash]).get(id_hash)
    if not payment:
        raise HTTPException(404, "There is no such payment. It may be older than the decision log.")
    return payment


def _holder(connection: Connection, case_key: int) -> str | None:
    return min(queue.holders(connection, {case_key}), default=None)


def _details_from_source(visit: Visit, payment: Payment) -> Details | None:
    """The index has the details of reviews alone. An approved payment has only the hashes of its categories,
    so their words are those that alerts have shown."""
    found = visit.source.decision(payment)
    if not found:
        return None
    schema = visit.source.schema
    hashes = zip(schema.categories, found.decisions.categories.T, strict=True)
    keys = {name: keys_of(schema, name, its_hash).item() for name, its_hash in hashes}
    with visit.database.reading() as connection:
        spellings = Payments(connection).spellings(list(keys.values()))
    known_words = {name: spellings[key] for name, key in keys.items() if key in spellings}
    (raw_fields,) = found.decisions.raw_fields()
    (details,) = details_of(
        found.decisions, schema, found.version, found.ensemble, [known_words | raw_fields]
    )
    return details
