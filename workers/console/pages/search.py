"""Finds a payment by its id, or an entity's payments by its value."""

from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Response

from ..storage.keys import Entity, entities_named, id_hash_of
from ..storage.payments import Payments
from ..storage.readings import PUBLISHED
from .histories import histories_of
from .visit import ByViewer, Count, HashInUrl, hash_from_url
from .wording import in_url

router = APIRouter()
PAYMENTS_ON_A_PAGE = 25


@router.get("/search")
def show(visit: ByViewer) -> Response:
    return visit.page("search.html", has_searched=False, payment=None, histories=[])


@router.post("/search")
def search(visit: ByViewer, text: Annotated[str, Form(max_length=1_000)] = "") -> Response:
    """It is posted, and never shown again, so that a card number reaches no address bar, history or log."""
    schema = visit.source.schema
    id_hash = id_hash_of(schema, text)
    with visit.database.reading() as connection:
        payment = Payments(connection).with_ids([id_hash]).get(id_hash)
        histories = histories_of(connection, schema, entities_named(schema, text), most=1)
    histories = [history for history in histories if history.rows]
    if payment and not histories:
        return visit.go_to(f"/payments/{in_url(id_hash)}")
    if len(histories) == 1 and not payment:
        return visit.go_to(histories[0].path)
    return visit.page("search.html", has_searched=True, payment=payment, histories=histories)


@router.get("/entities/{kind}/{key}")
def show_entity(visit: ByViewer, kind: Count, key: HashInUrl, skip: Count = 0) -> Response:
    schema = visit.source.schema
    if kind >= len(schema.entities):
        raise HTTPException(404, "There is no such kind of entity.")
    with visit.database.reading() as connection:
        entity = Entity(kind, hash_from_url(key))
        (history,) = histories_of(connection, schema, [entity], PAYMENTS_ON_A_PAGE, skip)
        lists = PUBLISHED.get(connection).lists
    return visit.page("entity.html", history=history, lists=lists, skip=skip, page_size=PAYMENTS_ON_A_PAGE)
