"""Tokens for OAUTHBEARER, by OAuth's client credentials."""

import json
import ssl
import threading
import time
import urllib.error
import urllib.request
from base64 import b64encode
from http.client import HTTPException
from typing import NamedTuple
from urllib.parse import quote_plus, urlencode, urlsplit

from kafka.net.sasl.oauth import AbstractTokenProvider

from streamcs.errors import InputError

from ..errors import Failure, Unreachable
from ..settings import WorkerSettings

_SECONDS_TO_ANSWER = 5
_USUAL_LIFE_SECONDS = 300  # of a token whose endpoint does not say


def web_context(settings: WorkerSettings) -> ssl.SSLContext:
    """A context for HTTPS that trusts the system's authorities and the cluster's."""
    context = ssl.create_default_context()
    if settings.ssl_cafile:
        context.load_verify_locations(settings.ssl_cafile)
    return context


class _Token(NamedTuple):
    text: str
    renew_at: float  # both by the monotonic clock
    expires_at: float


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """A token is renewed half-way through its life, and serves to its end if the endpoint is down."""

    def __init__(self, settings: WorkerSettings) -> None:
        self._url = settings.oauth_url or ""
        if urlsplit(self._url).scheme not in ("http", "https"):
            raise InputError("OAUTHBEARER needs oauth_url, the https address of the token endpoint.")
        self._settings = settings
        self._lock = threading.Lock()  # every client asks from its own thread
        self._token = _Token("", renew_at=0, expires_at=0)

    def token(self) -> str:
        with self._lock:
            now = time.monotonic()
            if now >= self._token.renew_at:
                try:
                    self._token = self._new_token(now)
                except Unreachable:
                    if now >= self._token.expires_at:
                        raise
            return self._token.text

    def extensions(self) -> dict[str, str]:
        return dict(self._settings.oauth_extensions or {})

    def _new_token(self, now: float) -> _Token:
        try:
            context = web_context(self._settings)
            with urllib.request.urlopen(
                self._request(), timeout=_SECONDS_TO_ANSWER, context=context
            ) as reply:
                grant = json.load(reply)
            text = str(grant["access_token"])
            life = float(grant.get("expires_in", _USUAL_LIFE_SECONDS))
        except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code in (400, 401, 403):
                raise Failure(
                    f"The token endpoint refused the client ({error.code}). Check sasl_username, the "
                    "password and oauth_scope."
                ) from None
            raise Unreachable(f"oauth_url gave no token: {error}.") from None
        return _Token(text, renew_at=now + life / 2, expires_at=now + life)

    def _request(self) -> urllib.request.Request:
        form = {"grant_type": "client_credentials"}
        if self._settings.oauth_scope:
            form["scope"] = self._settings.oauth_scope
        client_id = quote_plus(self._settings.sasl_username or "")
        secret = quote_plus(self._settings.sasl_password or "")
        login = b64encode(f"{client_id}:{secret}".encode()).decode()
        request = urllib.request.Request(self._url, urlencode(form).encode())
        request.add_unredirected_header("Authorization", f"Basic {login}")
        return request
