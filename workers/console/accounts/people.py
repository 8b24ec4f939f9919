"""The people who may sign in, with their roles, passwords and invitations."""

import secrets
from contextlib import suppress
from enum import IntEnum
from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import Connection, Row, delete, insert, select, update

from streamcs.columns.units import DAY
from streamcs.errors import InputError

from ...timing import wall_time
from ..storage import audit, queue
from ..storage.tables import people, sessions

SHORTEST_PASSWORD = 12
INVITATION_DAYS = 3
_LONGEST_NAME = 200
_passwords = PasswordHasher()


class Role(IntEnum):
    """What a person may do. Each may do all that those before it may, but an analyst reads no audit trail."""

    VIEWER = 1
    AUDITOR = 2
    ANALYST = 3
    ADMIN = 4

    def __str__(self) -> str:
        return self.name.lower()

    @classmethod
    def named(cls, word: str) -> "Role":
        return cls[word.upper()]


class Person(NamedTuple):
    """Someone who can sign in."""

    name: str
    role: Role
    is_disabled: bool
    password_hash: str | None
    openid_subject: str | None
    invited_until: int | None

    @classmethod
    def of(cls, row: Row[Any]) -> "Person":
        return cls(
            name=row.name,
            role=Role.named(row.role),
            is_disabled=row.is_disabled,
            password_hash=row.password_hash,
            openid_subject=row.openid_subject,
            invited_until=row.invited_until,
        )

    @property
    def is_analyst(self) -> bool:
        return self.role >= Role.ANALYST

    @property
    def is_admin(self) -> bool:
        return self.role >= Role.ADMIN

    @property
    def is_auditor(self) -> bool:
        return self.role in (Role.AUDITOR, Role.ADMIN)

    @property
    def standing(self) -> str:
        """The role, or "disabled"."""
        return "disabled" if self.is_disabled else str(self.role)


def usual_name(given: str) -> str:
    return given.strip().casefold()


def digest(token: str) -> str:
    """What is stored of a secret token, so that a copy of the database lets nobody in."""
    return sha256(token.encode()).hexdigest()


def everyone(connection: Connection) -> list[Person]:
    return [Person.of(row) for row in connection.execute(select(people).order_by(people.c.name))]


def find(connection: Connection, name: str) -> Person | None:
    row = connection.execute(select(people).where(people.c.name == usual_name(name))).first()
    return Person.of(row) if row else None


def add(connection: Connection, name: str, role: Role, by: str) -> str:
    """Returns the name as it is stored."""
    name = usual_name(name)
    if not name or len(name) > _LONGEST_NAME or not name.isprintable():
        raise InputError(f"A name is one line of at most {_LONGEST_NAME} characters.")
    if find(connection, name):
        raise InputError(f"There is already someone named {name}.")
    connection.execute(insert(people), {"name": name, "role": str(role), "is_disabled": False})
    audit.record(connection, by, "person added", name, str(role))
    return name


def change(connection: Connection, name: str, role: Role, *, is_disabled: bool, by: str) -> None:
    """Nobody may change their own, so there is always an admin left."""
    if usual_name(name) == by:
        raise InputError("Another admin has to change your own role.")
    _update(connection, name, role=str(role), is_disabled=is_disabled)
    if is_disabled:
        _sign_out_everywhere(connection, name)
    if is_disabled or role < Role.ANALYST:
        queue.give_back(connection, usual_name(name))
    audit.record(connection, by, "person changed", name, "disabled" if is_disabled else str(role))


def invite(connection: Connection, name: str, by: str) -> str:
    """Returns the token of a link at which the person can choose a password, once."""
    token = secrets.token_urlsafe(32)
    _update(
        connection, name, invitation_hash=digest(token), invited_until=wall_time() + INVITATION_DAYS * DAY
    )
    audit.record(connection, by, "person invited", name)
    return token


def invited_with(connection: Connection, token: str) -> Person | None:
    is_valid = (people.c.invitation_hash == digest(token)) & (people.c.invited_until > wall_time())
    row = connection.execute(select(people).where(is_valid, ~people.c.is_disabled)).first()
    return Person.of(row) if row else None


def hashed_password(password: str) -> str:
    """This is slow on purpose, so call it outside a transaction."""
    if len(password) < SHORTEST_PASSWORD:
        raise InputError(f"A password has at least {SHORTEST_PASSWORD} characters.")
    return _passwords.hash(password)


def set_password(connection: Connection, name: str, password_hash: str) -> None:
    """This uses up any invitation, and ends the person's sessions."""
    _update(connection, name, password_hash=password_hash, invitation_hash=None, invited_until=None)
    _sign_out_everywhere(connection, name)
    audit.record(connection, name, "password set", name)


def has_password(person: Person | None, password: str) -> bool:
    """It takes as long for a name that nobody has, so that the time does not tell who exists."""
    own_hash = person.password_hash if person and not person.is_disabled else None
    with suppress(VerificationError):
        return _passwords.verify(own_hash or _hash_of_no_password(), password)
    return False


def link_to_openid(connection: Connection, name: str, subject: str) -> None:
    _update(connection, name, openid_subject=subject)


def unlink_from_openid(connection: Connection, name: str, by: str) -> None:
    """For a new provider, or an account that was made again. The next sign-in ties the address afresh."""
    _update(connection, name, openid_subject=None)
    audit.record(connection, by, "single sign-on reset", name)


@cache
def _hash_of_no_password() -> str:
    return _passwords.hash(secrets.token_hex())


def _update(connection: Connection, name: str, **columns: object) -> None:
    if not connection.execute(
        update(people).where(people.c.name == usual_name(name)).values(columns)
    ).rowcount:
        raise InputError(f"There is nobody named {name}.")


def _sign_out_everywhere(connection: Connection, name: str) -> None:
    connection.execute(delete(sessions).where(sessions.c.person == usual_name(name)))
