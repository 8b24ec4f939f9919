"""Puts the pages together, behind the checks that hold for all of them."""

import secrets
from pathlib import Path
from urllib.parse import urlsplit

from fastapi import FastAPI
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.sessions import SessionMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..settings import WorkerSettings
from .accounts.openid import Provider
from .accounts.people import digest
from .pages import audit, case, incidents, lists, money, people, queue, rules, search, sign_in, verdicts
from .pages.errors import handle_errors
from .pages.visit import Console
from .sources.source import DecisionSource
from .storage.database import Database, Fact

PAGES = (queue, case, incidents, verdicts, search, rules, lists, money, people, audit, sign_in)
LARGEST_FORM = 1 << 20
_COOKIE_SECRET = Fact("cookie secret", str)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; frame-ancestors 'none'; form-action 'self'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def build(settings: WorkerSettings, database: Database, source: DecisionSource) -> FastAPI:
    secret = _cookie_secret(database)
    provider = Provider(settings) if settings.oidc_issuer else None
    console = Console(settings, database, source, provider, cookie_name=f"streamcs-{digest(secret)[:8]}")

    app = FastAPI(openapi_url=None)
    app.state.console = console
    for page in PAGES:
        app.include_router(page.router)
    app.mount("/assets", StaticFiles(directory=Path(__file__).with_name("assets")))
    handle_errors(app)

    @app.get("/healthz")
    def health() -> PlainTextResponse:
        """It is healthy while its database answers. It is of use without its source."""
        with database.reading() as connection:
            _COOKIE_SECRET.get(connection)
        return PlainTextResponse("ok\n")

    # This second cookie holds notices, filters and a sign-in that is under way. It proves nobody's identity.
    app.add_middleware(
        SessionMiddleware,
        secret_key=secret,
        session_cookie=f"{console.cookie_name}-page",
        max_age=None,
        https_only=console.is_behind_tls,
    )
    app.add_middleware(Guard, public_url=settings.console_url or "")
    return app


class Guard:
    """Refuses a post that is too large or comes from another site, and gives every answer safe headers."""

    def __init__(self, app: ASGIApp, public_url: str) -> None:
        self._app = app
        self._public_host = urlsplit(public_url).netloc

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if scope["path"].startswith("/assets/") else "no-store"
                MutableHeaders(scope=message).update(_HEADERS | {"Cache-Control": caching})
            await send(message)

        answer = self._app
        if scope["type"] == "http" and scope["method"] not in ("GET", "HEAD"):
            answer = self._refusal(Headers(scope=scope)) or self._app
        await answer(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers) -> PlainTextResponse | None:
        if not self._is_from_own_page(headers):
            return PlainTextResponse("The console takes forms only from its own pages.", 403)
        if "Transfer-Encoding" in headers or int(headers.get("Content-Length", 0)) > LARGEST_FORM:
            return PlainTextResponse(f"A form has at most {LARGEST_FORM:,} bytes.", 413)
        return None

    def _is_from_own_page(self, headers: Headers) -> bool:
        """A browser says where a post comes from, in headers that no page can set."""
        if "Sec-Fetch-Site" in headers:
            return headers["Sec-Fetch-Site"] == "same-origin"
        origin = headers.get("Origin", "").partition("://")[2]
        return bool(origin) and origin in (headers.get("Host"), self._public_host)


def _cookie_secret(database: Database) -> str:
    """The first console makes it, and those that share its database use it too."""
    with database.writing() as connection:
        secret = _COOKIE_SECRET.get(connection) or secrets.token_hex(32)
        _COOKIE_SECRET.put(connection, secret)
    return secret
