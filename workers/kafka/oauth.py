"""Tokens for OAUTHBEARER, by OAuth's client credentials."""

import json
import ssl
import threading
import time
import urllib.error
import urllib.request
from base64 import b64encode
from http.client import HTTPException
from urllib.parse import quote_plus, urlencode, urlsplit

from kafka.net.sasl.oauth import AbstractTokenProvider

from streamcs.errors import InputError

from ..errors import Failure, Unreachable
from ..settings import WorkerSettings

_SECONDS_TO_ANSWER, _USUAL_LIFE = 5, 300


def web_context(settings: WorkerSettings) -> ssl.SSLContext:
    """For HTTPS: the system's authorities, and the cluster's."""
    context = ssl.create_default_context()
    if settings.ssl_cafile:
        context.load_verify_locations(settings.ssl_cafile)
    return context


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """A token is renewed half-way through its life, and serves to its end if the endpoint is down."""

    def __init__(self, settings: WorkerSettings) -> None:
        if urlsplit(settings.oauth_url or "").scheme not in ("http", "https"):
            raise InputError("OAUTHBEARER needs oauth_url, the https address of the token endpoint.")
        self._settings, self._lock = settings, threading.Lock()
        self._token, self._renew_at, self._expires_at = "", 0.0, 0.0

    def token(self) -> str:
        with self._lock:
            if (now := time.monotonic()) >= self._renew_at:
                try:
                    self._token, life = self._ask()
                    self._renew_at, self._expires_at = now + life / 2, now + life
                except Unreachable:
                    if now >= self._expires_at:
                        raise
            return self._token

    def extensions(self) -> dict[str, str]:
        return dict(self._settings.oauth_extensions or {})

    def _ask(self) -> tuple[str, float]:
        settings, url = self._settings, self._settings.oauth_url or ""
        form = {"grant_type": "client_credentials"} | (
            {"scope": settings.oauth_scope} if settings.oauth_scope else {}
        )
        client = ":".join(quote_plus(part or "") for part in (settings.sasl_username, settings.sasl_password))
        request = urllib.request.Request(url, urlencode(form).encode())
        request.add_unredirected_header("Authorization", f"Basic {b64encode(client.encode()).decode()}")
        try:
            with urllib.request.urlopen(
                request, timeout=_SECONDS_TO_ANSWER, context=web_context(settings)
            ) as reply:
                granted = json.load(reply)
            return str(granted["access_token"]), float(granted.get("expires_in", _USUAL_LIFE))
        except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code in (400, 401, 403):
                raise Failure(
                    f"The token endpoint refused the client ({error.code}). Check sasl_username, the "
                    "password and oauth_scope."
                ) from None
            raise Unreachable(f"oauth_url gave no token: {error}.") from None
