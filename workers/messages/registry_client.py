"""Asks the Schema Registry for schemas, and tells an outage from a record that names a bad one."""

import base64
import json
import logging
import re
import urllib.error
import urllib.request
from collections.abc import Callable
from http import HTTPStatus
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from streamcs.errors import InputError

from ..errors import Failure, Unreachable
from ..kafka.oauth import Tokens, web_context
from ..settings import WorkerSettings

_log = logging.getLogger(__name__)
_NO_SUCH_SCHEMA = "schemas/ids/0"  # ids begin at 1
_NOT_FOUND_CODE = re.compile(rb"4040[1-3]")  # which a proxy's 404, or a wrong address's, does not have
_CREDENTIALS_REFUSED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_MOST_LONE_FAILURES = 3
_FIRST_WAIT = 0.5
_LONGEST_WAIT = 10


class NoSchema(Exception):
    """The registry works, and does not give this schema. The message says why."""


class _RegistryAnswer(NamedTuple):
    status: int | None  # None if there was no answer at all
    content: dict[str, Any] | None = None
    is_not_found: bool = False
    trouble: str = ""

    @property
    def is_definite(self) -> bool:
        return self.content is not None or self.is_not_found


class RegistryClient:
    """Fetches schemas from a Schema Registry."""

    def __init__(self, settings: WorkerSettings, pause: Callable[[float], None]) -> None:
        """`pause` waits between attempts during an outage, or raises to give up."""
        self._url = (settings.registry_url or "").rstrip("/")
        parts = urlsplit(self._url)
        if parts.scheme not in ("http", "https") or parts.username:
            raise InputError(
                "registry_url must be an http or https address. Credentials go in registry_auth."
            )
        self._settings = settings
        self._pause = pause
        self._tls = web_context(settings)
        self._tokens = Tokens(settings) if settings.registry_auth == "oauth" else None
        self._probe = _NO_SUCH_SCHEMA  # a request that a working registry gives a definite answer to

    def get(self, path: str) -> dict[str, Any]:
        """The registry's answer at this path.

        Waits out an outage. An error that the registry gives for this path alone raises `NoSchema`.
        """
        lone_failures = 0  # in a row, while the registry was answering other requests
        wait = _FIRST_WAIT
        while True:
            answer = self._ask(path)
            if answer.content is not None:
                self._probe = path
                return answer.content
            if answer.is_not_found:
                raise NoSchema("the registry does not know the record's schema")
            is_lone = answer.status != HTTPStatus.TOO_MANY_REQUESTS and self._is_working_otherwise(answer)
            lone_failures = lone_failures + 1 if is_lone else 0
            if lone_failures == _MOST_LONE_FAILURES:
                raise NoSchema(f"the registry does not give the record's schema ({answer.trouble})")
            may_pass = answer.status is None or answer.status >= HTTPStatus.INTERNAL_SERVER_ERROR
            if may_pass or not is_lone:
                _log.warning("Paused: the Schema Registry does not answer (%s).", answer.trouble)
                self._pause(wait)
                wait = min(2 * wait, _LONGEST_WAIT)

    def _is_working_otherwise(self, failed: _RegistryAnswer) -> bool:
        if self._ask(self._probe).is_definite:
            return True
        if failed.status in _CREDENTIALS_REFUSED:
            raise Failure(f"The Schema Registry refused registry_auth ({failed.status}).")
        return False

    def _ask(self, path: str) -> _RegistryAnswer:
        try:
            with urllib.request.urlopen(self._request(path), timeout=5, context=self._tls) as response:
                return _RegistryAnswer(response.status, dict(json.load(response)))
        except urllib.error.HTTPError as error:
            is_not_found = error.code == HTTPStatus.NOT_FOUND and bool(_NOT_FOUND_CODE.search(error.read()))
            return _RegistryAnswer(error.code, is_not_found=is_not_found, trouble=f"status {error.code}")
        except (OSError, HTTPException, ValueError, TypeError, Unreachable) as error:
            return _RegistryAnswer(None, trouble=str(error))

    def _request(self, path: str) -> urllib.request.Request:
        headers = dict(self._settings.registry_headers or {})
        request = urllib.request.Request(f"{self._url}/{path}", headers=headers)
        credentials = self._tokens.token() if self._tokens else self._settings.registry_auth
        if credentials and ":" in credentials:
            encoded = base64.b64encode(credentials.encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {encoded}")
        elif credentials:
            request.add_unredirected_header("Authorization", f"Bearer {credentials}")
        return request
