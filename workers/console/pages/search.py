"""Finds a payment by its id, or an entity's payments by its value."""

import re
from collections.abc import Iterator
from typing import Annotated
from urllib.parse import urlencode

import pyarrow as pa
from fastapi import APIRouter, Form, HTTPException, Query, Response
from sqlalchemy import Connection

from streamcs.intake.masks import Masks
from streamcs.reading.values.cards import is_long_number, only_digits
from streamcs.reading.values.text import MASK
from streamcs.schema import Schema

from ..storage.keys import Entity, entities_named, id_hash_of, in_every_case
from ..storage.payments import Payments
from ..storage.readings import PUBLISHED
from .histories import EntityHistory, histories_of
from .listings import listings_of
from .visit import ByViewer, Count, Hash, HashInUrl, Visit, hash_from_url
from .wording import in_url

router = APIRouter()
PAYMENTS_ON_A_PAGE = 25
_NAME_OF_A_HASH = re.compile("#[0-9a-fA-F]{6}")
_BITS_NOT_IN_A_NAME = 2**40 - 1


@router.get("/search")
def show(
    visit: ByViewer,
    done: bool = False,
    payment: Hash | None = None,
    kind: Annotated[list[Count] | None, Query()] = None,
    entity: Annotated[list[Hash] | None, Query()] = None,
) -> Response:
    """Once a search is `done`, this shows what it found, by their hashes."""
    schema = visit.source.schema
    named = [
        Entity(*pair)
        for pair in zip(kind or (), entity or (), strict=False)
        if pair[0] < len(schema.entities)
    ]
    with visit.database.reading() as connection:
        found = Payments(connection).with_ids([payment]).get(payment) if payment is not None else None
        histories = _with_payments(connection, schema, named)
    return visit.page("search.html", has_searched=done, payment=found, histories=_named(visit, histories))


@router.post("/search")
def search(visit: ByViewer, text: Annotated[str, Form(max_length=1_000)] = "") -> Response:
    """It is posted, and never shown again, so that a card number reaches no address bar, history or log."""
    schema = visit.source.schema
    text = text.strip()
    ids = [id_hash_of(schema, cased) for cased in in_every_case(text)]
    with visit.database.reading() as connection:
        payments = Payments(connection)
        id_hash = next(filter(payments.with_ids(ids).__contains__, ids), None)
        entities = [*entities_named(schema, text), *_entities_shown_as(payments, schema, text)]
        histories = _with_payments(connection, schema, entities)
    visit.request.session["searched"] = {
        one.path: _as_it_may_be_shown(visit, one, text) for one in histories[:3]
    }
    if id_hash is not None and not histories:
        return visit.go_to(f"/payments/{in_url(id_hash)}")
    if len(histories) == 1 and id_hash is None:
        return visit.go_to(histories[0].path)
    found = {
        "payment": [] if id_hash is None else [id_hash],
        "kind": [one.entity.kind for one in histories],
        "entity": [one.entity.hash for one in histories],
    }
    return visit.go_to(f"/search?{urlencode(found | {'done': [1]}, doseq=True)}")


@router.get("/entities/{kind}/{key}")
def show_entity(visit: ByViewer, kind: Count, key: HashInUrl, skip: Count = 0) -> Response:
    schema = visit.source.schema
    if kind >= len(schema.entities):
        raise HTTPException(404, "There is no such kind of entity.")
    with visit.database.reading() as connection:
        entity = Entity(kind, hash_from_url(key))
        (history,) = histories_of(connection, schema, [entity], PAYMENTS_ON_A_PAGE, skip)
        lists = PUBLISHED.get(connection).lists
    (history,) = _named(visit, [history])
    values = {"lists": lists, "listings": listings_of(visit, [history])}
    return visit.page("entity.html", 200, history=history, skip=skip, page_size=PAYMENTS_ON_A_PAGE, **values)


def _entities_shown_as(payments: Payments, schema: Schema, text: str) -> Iterator[Entity]:
    """Those that the console's own names may stand for, such as ***4611 and #d4f623."""
    spelled = payments.keys_spelled(text) if text.startswith(MASK) else []
    for kind in range(len(schema.entities)):
        key_of_zero = Entity(kind, 0).key(schema)  # a key and its hash differ by this
        keys = spelled
        if _NAME_OF_A_HASH.fullmatch(text):
            least = (hash_from_url(text[1:].ljust(16, "0")) ^ key_of_zero) & ~_BITS_NOT_IN_A_NAME
            keys = payments.keys_between(least, least | _BITS_NOT_IN_A_NAME)
        yield from (Entity(kind, key ^ key_of_zero) for key in keys)


def _with_payments(connection: Connection, schema: Schema, entities: list[Entity]) -> list[EntityHistory]:
    histories = histories_of(connection, schema, list(dict.fromkeys(entities)), most=1)
    return [one for one in histories if one.rows and one.entity in one.rows[0].payment.entities]


def _as_it_may_be_shown(visit: Visit, history: EntityHistory, text: str) -> str | None:
    """A card by its last four digits, and anything else that is not personal as it was typed."""
    texts = pa.array([text])
    if is_long_number(texts)[0]:
        return f"{MASK}{only_digits(texts)[0].as_py()[-4:]}"
    source = pa.StructArray.from_arrays([texts], [history.title])
    shown = Masks(visit.source.settings).column(source, history.title)[0].as_py()
    return None if MASK in shown or shown.startswith("#") else str(shown[:100])


def _named(visit: Visit, histories: list[EntityHistory]) -> list[EntityHistory]:
    """What no alert has shown goes by what this person has just searched for."""
    searched = visit.request.session.get("searched", {})
    return [one._replace(spelling=one.spelling or searched.get(one.path)) for one in histories]
