"""Posts events to the shop's URL, as Standard Webhooks."""

import asyncio
import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from hashlib import sha256
from http import HTTPStatus
from typing import NamedTuple

import httpx2
import standardwebhooks

from .events import Webhook

logging.getLogger("httpx2").setLevel(logging.WARNING)  # it would log the URL, which may hold a secret
_SECONDS_TO_ANSWER = 15


class Outcome(NamedTuple):
    """Of one try."""

    trouble: str | None = None  # None if the event has arrived
    seconds_to_wait: float = 0  # as the receiver asked
    is_gone: bool = False  # the receiver wants nothing more


class Receiver:
    """The shop's endpoint. Use it from one thread at a time."""

    def __init__(self, url: str, secret: str) -> None:
        self.fingerprint = sha256(url.encode()).hexdigest()[:16]
        self._url = url
        self._signer = standardwebhooks.Webhook(secret)
        self._runner = asyncio.Runner()
        self._client = httpx2.AsyncClient(follow_redirects=False, timeout=None)

    def post(self, events: Sequence[Webhook]) -> list[Outcome]:
        """All at once, so none of them may have to follow another."""

        async def post_all() -> list[Outcome]:
            return await asyncio.gather(*map(self._post, events))

        return self._runner.run(post_all())

    async def _post(self, event: Webhook) -> Outcome:
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": event.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(event.id, now, event.body.decode()),
        }
        request = self._client.stream("POST", self._url, content=event.body, headers=headers)
        try:
            async with asyncio.timeout(_SECONDS_TO_ANSWER), request as reply:  # whose body is never read
                status, retry_after = reply.status_code, reply.headers.get("Retry-After", "")
        except TimeoutError:
            return Outcome(f"It did not answer within {_SECONDS_TO_ANSWER} s.")
        except httpx2.HTTPError as error:
            return Outcome(f"It cannot be reached ({type(error).__name__}).")
        if 200 <= status < 300:
            return Outcome()
        redirect = " A redirect is not followed." if 300 <= status < 400 else ""
        return Outcome(
            f"It answered {status}.{redirect}", _seconds_in(retry_after, now), status == HTTPStatus.GONE
        )


def _seconds_in(retry_after: str, now: datetime) -> float:
    """
    >>> now = datetime(2030, 1, 1, tzinfo=UTC)
    >>> [_seconds_in(text, now) for text in ("120", "Tue, 01 Jan 2030 00:01:00 GMT", "soon")]
    [120.0, 60.0, 0]
    """
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return parsedate_to_datetime(retry_after).timestamp() - now.timestamp()
    except ValueError:
        return 0
