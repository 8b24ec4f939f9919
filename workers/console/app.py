"""Puts the pages together, behind the checks that hold for all of them."""

import secrets
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.middleware.sessions import SessionMiddleware

from ..settings import WorkerSettings
from .accounts.openid import Provider
from .accounts.people import digest
from .guard import Guard
from .pages import (
    audit,
    case,
    disputes,
    incidents,
    lists,
    money,
    people,
    queue,
    rules,
    search,
    sign_in,
    verdicts,
    webhooks,
)
from .pages.errors import handle_errors
from .pages.visit import Console
from .sources.source import DecisionSource
from .storage.database import Database, Fact

PAGES = (
    queue,
    case,
    incidents,
    verdicts,
    search,
    rules,
    lists,
    money,
    disputes,
    webhooks,
    people,
    audit,
    sign_in,
)
_COOKIE_SECRET = Fact("cookie secret", str)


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
    app.add_middleware(Guard, public_url=settings.console_url or "", cookie_name=console.cookie_name)
    return app


def _cookie_secret(database: Database) -> str:
    """The first console makes it, and those that share its database use it too."""
    with database.writing() as connection:
        secret = _COOKIE_SECRET.get(connection) or secrets.token_hex(32)
        _COOKIE_SECRET.put(connection, secret)
    return secret
