"""The events that have not reached the shop's URL, and sending them again."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from streamcs.errors import InputError

from ..storage import audit, webhooks
from .visit import ByAdmin
from .wording import counted

router = APIRouter()
_SHOWN = 100


@router.get("/webhooks")
def show(visit: ByAdmin) -> Response:
    with visit.database.reading() as connection:
        sending = webhooks.SENDING.get(connection)
        backlog = webhooks.backlog(connection)
        failing = webhooks.failing(connection, _SHOWN)
    return visit.page("webhooks.html", sending=sending, unsent=backlog, failing=failing)


@router.post("/webhooks/send-again")
def send_again(visit: ByAdmin) -> Response:
    with visit.database.writing() as connection:
        events = counted(webhooks.send_again(connection), "event")
        audit.record(connection, visit.person.name, "webhooks sent again", events)
    return visit.go_to("/webhooks", f"{events} will be sent again in a moment.")


@router.post("/webhooks/discard")
def discard(visit: ByAdmin, id: Annotated[str, Form(max_length=100)]) -> Response:
    """The later events of its payment then go out without it."""
    with visit.database.writing() as connection:
        if not webhooks.discard(connection, id):
            raise InputError("That event is no longer waiting, so nothing was discarded.")
        audit.record(connection, visit.person.name, "webhook discarded", id)
    return visit.go_to("/webhooks", "That event is discarded, and will not be sent.")
