"""Signing in and out, by password or through the provider, and choosing a password."""

from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Query, Response
from fastapi.concurrency import run_in_threadpool

from streamcs.errors import InputError

from ..accounts import openid, people, sessions
from ..accounts.attempts import Attempt
from ..accounts.openid import Identity, Provider
from ..storage import audit, queue
from .visit import ByAnyone, ByViewer, Visit, local_path
from .wording import counted

router = APIRouter()
Field = Annotated[str, Form(max_length=1_000)]
Then = Annotated[str, Query(max_length=1_000)]  # the page to go on to
_USED_UP = "That link has been used, or has lapsed. Ask an admin for a new one."


@router.get("/sign-in")
def show(visit: ByAnyone, then: Then = "/") -> Response:
    return _page(visit, then)


@router.post("/sign-in")
def sign_in(visit: ByAnyone, name: Field = "", password: Field = "", then: Field = "/") -> Response:
    try:
        name = _name_if_password_is_right(visit, name, password)
    except HTTPException as refusal:
        return _page(visit, then, refusal.status_code, refusal.detail)
    return _begin_session(visit, name, "with a password", then)


@router.get("/sign-in/provider")
async def go_to_provider(visit: ByAnyone, then: Then = "/") -> Response:
    visit.request.session["then"] = then
    try:
        return await _provider(visit).send_to_sign_in(visit.request, visit.url("/sign-in/callback"))
    except InputError as error:
        return visit.go_to("/sign-in", str(error), is_error=True)


@router.get("/sign-in/callback")
async def return_from_provider(visit: ByAnyone) -> Response:
    identity = None
    try:
        identity = await _provider(visit).identity_in(visit.request)
        return await run_in_threadpool(_admit, visit, identity)
    except InputError as error:
        if identity:
            await run_in_threadpool(_note_refusal, visit, identity, str(error))
        return visit.go_to("/sign-in", str(error), is_error=True)


@router.post("/sign-out")
def sign_out(visit: ByViewer) -> Response:
    with visit.database.writing() as connection:
        sessions.end(connection, visit.token, visit.person.name)
        queue.give_back(connection, visit.person.name)
    visit.request.session.clear()
    response = visit.go_to("/sign-in", "You have signed out.")
    response.delete_cookie(visit.console.cookie_name)
    return response


@router.get("/invitation/{token}")
def show_invitation(visit: ByAnyone, token: str) -> Response:
    with visit.database.reading() as connection:
        invited = people.invited_with(connection, token)
    if not invited:
        raise HTTPException(404, _USED_UP)
    return visit.page("password.html", name=invited.name, is_change=False, shortest=people.SHORTEST_PASSWORD)


@router.post("/invitation/{token}")
def accept_invitation(visit: ByAnyone, token: str, password: Field = "") -> Response:
    show_invitation(visit, token)  # so that nobody without a link can make the console hash
    password_hash = people.hashed_password(password)
    with visit.database.writing() as connection:
        invited = people.invited_with(connection, token)
        if not invited:
            raise HTTPException(404, _USED_UP)
        people.set_password(connection, invited.name, password_hash)
    return _begin_session(visit, invited.name, "by invitation", then="/")


@router.get("/password")
def show_password(visit: ByViewer) -> Response:
    return visit.page(
        "password.html", name=visit.person.name, is_change=True, shortest=people.SHORTEST_PASSWORD
    )


@router.post("/password")
def change_password(visit: ByViewer, present: Field = "", password: Field = "") -> Response:
    try:
        name = _name_if_password_is_right(visit, visit.person.name, present)
    except HTTPException as refusal:
        raise InputError(refusal.detail) from None
    password_hash = people.hashed_password(password)
    with visit.database.writing() as connection:
        people.set_password(connection, name, password_hash)
    return _begin_session(visit, name, "with a new password", "/", notice="Your password is changed.")


def _page(visit: Visit, then: str, status: int = 200, mistake: str = "") -> Response:
    has_provider = visit.console.provider is not None
    return visit.page(
        "sign_in.html", status, then=local_path(then), mistake=mistake, has_provider=has_provider
    )


def _name_if_password_is_right(visit: Visit, name: str, password: str) -> str:
    address = visit.request.client.host if visit.request.client else ""
    attempt = Attempt(name, address)
    with visit.database.writing() as connection:
        seconds = attempt.begin(connection)
        person = people.find(connection, name)
    if seconds:
        raise HTTPException(429, f"There have been too many tries. Wait {counted(seconds, 'second')}.")
    is_right = people.has_password(person, password)
    with visit.database.writing() as connection:
        if person and is_right:
            attempt.succeed(connection)
            return person.name
        audit.record(connection, person.name if person else "", "sign-in failed", detail=f"from {address}")
    raise HTTPException(401, "The name or the password is wrong.")


def _provider(visit: Visit) -> Provider:
    if not visit.console.provider:
        raise InputError("Single sign-on is not set up here.")
    return visit.console.provider


def _admit(visit: Visit, identity: Identity) -> Response:
    with visit.database.writing() as connection:
        name = openid.person_for(connection, identity)
    return _begin_session(visit, name, "through the provider", visit.request.session.pop("then", "/"))


def _note_refusal(visit: Visit, identity: Identity, why: str) -> None:
    with visit.database.writing() as connection:
        audit.record(connection, "", "single sign-on refused", identity.email[:200], why[:500])


def _begin_session(visit: Visit, name: str, how: str, then: str, notice: str = "") -> Response:
    with visit.database.writing() as connection:
        token = sessions.begin(connection, name, how)
    response = visit.go_to(local_path(then), notice)
    console = visit.console
    response.set_cookie(
        console.cookie_name, token, httponly=True, samesite="lax", secure=console.is_behind_tls
    )
    return response
