"""The admins' page: who may sign in and in which role, and the state of the index."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response

from streamcs.errors import InputError

from ...timing import wall_time
from ..accounts import people
from ..accounts.people import Role
from ..storage import audit, index, outbox
from .visit import ByAdmin

router = APIRouter()
Name = Annotated[str, Form(max_length=1_000)]


@router.get("/people")
def show(visit: ByAdmin) -> Response:
    with visit.database.reading() as connection:
        everyone = people.everyone(connection)
        waiting = outbox.count(connection)
    return visit.page(
        "people.html",
        people=everyone,
        invitation=visit.request.session.pop("invitation", None),
        invitation_days=people.INVITATION_DAYS,
        has_provider=visit.console.provider is not None,
        waiting=waiting,
        now=wall_time(),
    )


@router.post("/people")
def add(
    visit: ByAdmin, name: Name, role: Annotated[Literal["viewer", "auditor", "analyst", "admin"], Form()]
) -> Response:
    """Where there is a provider, someone who is added by email address signs in there, and needs no link."""
    with visit.database.writing() as connection:
        name = people.add(connection, name, Role.named(role), by=visit.person.name)
    if visit.console.provider and "@" in name:
        return visit.go_to("/people", f"{name} can now use single sign-on.")
    return invite(visit, name)


@router.post("/people/invite")
def invite(visit: ByAdmin, name: Name) -> Response:
    """This is also how a forgotten password is replaced. The link is shown once, and is not stored."""
    with visit.database.writing() as connection:
        token = people.invite(connection, name, by=visit.person.name)
    visit.request.session["invitation"] = {"name": name, "link": visit.url(f"/invitation/{token}")}
    return visit.go_to("/people", f"The link for {name} is below. Any earlier one no longer works.")


@router.post("/people/unlink")
def unlink(visit: ByAdmin, name: Name) -> Response:
    with visit.database.writing() as connection:
        people.unlink_from_openid(connection, name, by=visit.person.name)
    return visit.go_to("/people", f"Whoever next signs in through the provider as {name} has this account.")


@router.post("/people/change")
def change(
    visit: ByAdmin,
    name: Name,
    role: Annotated[Literal["viewer", "auditor", "analyst", "admin", "disabled"], Form()],
    was: Name,
) -> Response:
    """`was` is the role that the page showed."""
    is_disabled = role == "disabled"
    new_role = Role.VIEWER if is_disabled else Role.named(role)
    with visit.database.writing() as connection:
        person = people.find(connection, name)
        if person and person.standing not in (was, role):
            raise InputError(f"Someone has just made {name} {person.standing}, so nothing was changed.")
        people.change(connection, name, new_role, is_disabled=is_disabled, by=visit.person.name)
    return visit.go_to("/people", f"{name} is now {role}.")


@router.post("/index/rebuild")
def rebuild_index(visit: ByAdmin) -> Response:
    with visit.database.writing() as connection:
        index.empty(connection, visit.source.schema)
        audit.record(connection, visit.person.name, "index rebuilt")
    return visit.go_to("/people", "The index is being built again. Verdicts and notes stay.")
