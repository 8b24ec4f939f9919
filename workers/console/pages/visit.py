"""One request, with who made it. A route says who may use it by the type of its `visit` parameter."""

import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import jinja2
from fastapi import Depends, HTTPException, Request, Response
from fastapi import Path as InPath
from fastapi.responses import HTMLResponse, RedirectResponse
from markupsafe import Markup
from pydantic import Field

from streamcs.columns.units import NEVER, iso

from ...settings import WorkerSettings
from ..accounts import sessions
from ..accounts.openid import Provider
from ..accounts.people import Person, Role
from ..guard import prefix_of, without_prefix
from ..sources.source import DecisionSource
from ..storage import incidents, outbox, verdicts
from ..storage.database import TROUBLE, Database
from ..storage.index_progress import PROGRESS
from ..storage.review_cases import BACKLOG
from ..storage.webhooks import SENDING
from . import wording

Hash = Annotated[int, Field(ge=-(2**63), lt=2**63)]
Count = Annotated[int, Field(ge=0, lt=2**53)]
HashInUrl = Annotated[str, InPath(pattern="^[0-9a-f]{16}$")]

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent.with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals["never"] = NEVER
_templates.globals["new_token"] = secrets.token_hex
# User's text is escaped, so only a template's own links look like this.
_OWN_LINK = re.compile(r"""\b((?:href|src|action|formaction|hx-get|hx-post|data-discards)=")(?=/)""")
_templates.globals["once"] = lambda: Markup('<input type="hidden" name="once" value="{}">').format(
    secrets.token_hex(16)
)
_templates.filters |= {
    "action": wording.action,
    "amount": wording.amount,
    "chance": wording.chance,
    "counted": wording.counted,
    "in_url": wording.in_url,
    "iso": iso,
    "points": wording.points,
    "span": wording.span,
    "titled": wording.titled,
    "whole": wording.whole,
    "name_of_hash": wording.name_of_hash,
}


@dataclass(frozen=True)
class Console:
    """What every page shares."""

    settings: WorkerSettings
    database: Database
    source: DecisionSource
    provider: Provider | None
    cookie_name: str  # a browser sends the same cookies to every port of a host, so each console has its own

    @property
    def prefix(self) -> str:
        """The path under which a proxy shows it."""
        return prefix_of(self.settings.console_url or "")

    @property
    def is_behind_tls(self) -> bool:
        return (self.settings.console_url or "").startswith("https:")


class SignInNeeded(Exception):
    """The request has no session, or one that has lapsed."""


class Visit:
    """One request, with who made it and all that a page needs to answer it."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.console: Console = request.app.state.console
        self.database = self.console.database
        self.source = self.console.source
        self.token = request.cookies.get(self.console.cookie_name, "")
        self.signed_in: Person | None = None
        self._verdicts_at_first = 0  # read first, so that a page shows all that it counts as seen
        if self.token:
            with self.database.reading() as connection:
                self.signed_in = sessions.holder_of(connection, self.token)
                self._verdicts_at_first = verdicts.latest_number(connection)

    @property
    def person(self) -> Person:
        if not self.signed_in:
            raise SignInNeeded
        return self.signed_in

    @property
    def is_from_htmx(self) -> bool:
        return "HX-Request" in self.request.headers

    @property
    def came_from(self) -> str:
        """The page on which a form was filled in."""
        referrer = urlsplit(self.request.headers.get("Referer", ""))
        path = without_prefix(referrer.path, self.console.prefix)
        return local_path(f"{path}?{referrer.query}".removesuffix("?"))

    def url(self, path: str) -> str:
        """A link that works from outside the console."""
        return (self.console.settings.console_url or str(self.request.base_url)).rstrip("/") + path

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        """A whole page, with the notice that the last form left, and any trouble with the source."""
        values.setdefault("notice", None if self.is_from_htmx else self.request.session.pop("notice", None))
        if self.signed_in:
            with self.database.reading() as connection:
                trouble = TROUBLE.get(connection)
                values["verdicts_seen"] = self._verdicts_at_first
                values["progress"] = PROGRESS.get(connection)
                values["backlog"] = BACKLOG.get(connection)
                values["headlines"] = headlines = incidents.HEADLINES.get(connection)
                values["to_check"] = incidents.waiting_for_verdicts(connection, headlines)
                values["sends_webhooks"] = SENDING.get(connection).is_on
                values["trouble"] = next(iter(trouble.values()), None)
                values["undelivered"] = outbox.count(connection) if trouble else 0
        return self.fragment(template, status, **values)

    def fragment(self, template: str, status: int = 200, **values: Any) -> Response:
        zone = wording.zone_of(self.source.settings)
        html = _templates.get_template(template).render(
            values,
            me=self.signed_in,
            source=self.source,
            url=self.request.url,
            zone=zone,
            date=partial(wording.date, zone=zone),
            date_and_time=partial(wording.date_and_time, zone=zone),
        )
        if prefix := self.console.prefix:
            html = _OWN_LINK.sub(lambda link: link[1] + prefix, html)
        return HTMLResponse(html, status)

    def go_to(
        self,
        path: str,
        notice: str = "",
        *,
        is_error: bool = False,
        undo: str = "",
        is_saved: bool | None = None,
    ) -> Response:
        """The next page shows the notice, and offers to `undo` that submission.

        Once a form `is_saved`, as it is unless there was an error, the browser forgets what was typed in it.
        """
        if notice:
            is_saved = not is_error if is_saved is None else is_saved
            self.request.session["notice"] = {
                "text": notice[:500],
                "is_error": is_error,
                "undo": undo,
                "saved": self.request.scope.get("once", "") if is_saved else "",
            }
        return RedirectResponse(self.console.prefix + path, 303)


def local_path(given: str) -> str:
    """The path if it leads to a page of this console, and otherwise the queue's."""
    is_local = given.startswith("/") and not given.startswith("//") and "\\" not in given
    return given if is_local and given.isprintable() else "/"


def hash_from_url(text: str) -> int:
    return int.from_bytes(bytes.fromhex(text), signed=True)


def _by_at_least(role: Role) -> Callable[[Request], Visit]:
    def admit(request: Request) -> Visit:
        visit = Visit(request)
        if visit.person.role < role:
            raise HTTPException(403, f"That needs the role {role}, and yours is {visit.person.role}.")
        return visit

    return admit


def _by_an_auditor(request: Request) -> Visit:
    visit = Visit(request)
    if not visit.person.is_auditor:
        raise HTTPException(403, f"That needs the role auditor or admin, and yours is {visit.person.role}.")
    return visit


ByAnyone = Annotated[Visit, Depends(Visit)]
ByViewer = Annotated[Visit, Depends(_by_at_least(Role.VIEWER))]
ByAuditor = Annotated[Visit, Depends(_by_an_auditor)]
ByAnalyst = Annotated[Visit, Depends(_by_at_least(Role.ANALYST))]
ByAdmin = Annotated[Visit, Depends(_by_at_least(Role.ADMIN))]
