"""Giving a verdict, taking one back, and the page of those that were given."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Response

from streamcs.errors import InputError

from ..storage import verdicts
from ..storage.payments import Payments
from ..storage.verdicts import Submission
from .queue import path_of_next_case
from .visit import ByAnalyst, ByViewer, Count, Hash
from .wording import counted, in_url

router = APIRouter()
_ON_A_PAGE = 50
Token = Annotated[str, Form(pattern="^[0-9a-f]{16,64}$")]
Hashes = Annotated[list[Hash] | None, Form()]


@router.get("/verdicts")
def show(
    visit: ByViewer,
    person: Annotated[str, Query(max_length=200)] = "",
    verdict: Literal["", "fraud", "legitimate", "unsure"] = "",
    before: Count | None = None,
) -> Response:
    with visit.database.reading() as connection:
        given = verdicts.latest(connection, _ON_A_PAGE + 1, before, person, verdict)
        standings = verdicts.standings(connection, [one.id_hash for one in given])
    return visit.page(
        "verdicts.html",
        verdicts=given[:_ON_A_PAGE],
        standings=standings,
        has_more=len(given) > _ON_A_PAGE,
        person=person,
        verdict=verdict,
    )


@router.post("/verdicts")
def give(
    visit: ByAnalyst,
    token: Token,
    verdict: Annotated[Literal["fraud", "legitimate", "unsure"], Form()],
    verdicts_seen: Annotated[Count, Form()],
    payment: Hashes = None,
    case: Hashes = None,
    seen: Annotated[Count, Form()] = 0,
    note: Annotated[str, Form()] = "",
    takes_next: Annotated[bool, Form()] = False,
) -> Response:
    """On the payments that are named, and on those of each case that the index had `seen` for that page."""
    with visit.database.writing() as connection:
        payments = Payments(connection)
        chosen = payments.with_ids(payment or [])
        for key in case or []:
            its_own = {one.id_hash: one for one in payments.open_in_case(key) if one.number < seen}
            if not its_own and not verdicts.of_submission(connection, token):
                raise InputError(
                    "A case that you chose has left the queue meanwhile, so no verdict was given."
                )
            chosen |= its_own
        submission = Submission(token, visit.person.name, verdict, note, verdicts_seen)
        count = verdicts.give(connection, submission, list(chosen.values()))
    notice = f"Marked {counted(count, 'payment')} as {verdict}."
    path = (path_of_next_case(visit) or "/") if takes_next else visit.came_from
    return visit.go_to(path, notice, undo=token)


@router.post("/verdicts/undo")
def undo(visit: ByAnalyst, token: Token, only: Annotated[Hash | None, Form()] = None) -> Response:
    person = visit.person
    with visit.database.writing() as connection:
        undone = verdicts.undo(connection, token, person.name, may_undo_others=person.is_admin, only=only)
    notice = f"Took back the verdict on {counted(len(undone), 'payment')}."
    return visit.go_to(f"/payments/{in_url(undone[0].id_hash)}", notice)
