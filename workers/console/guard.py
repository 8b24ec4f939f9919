"""What holds for every request: safe headers, forms only from the console's own pages, and each form once."""

import asyncio
import time
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from fastapi import Request
from fastapi.responses import PlainTextResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LARGEST_FORM = 1 << 20
_SECONDS_TO_REMEMBER = 30
_MOST_REMEMBERED = 200
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; frame-ancestors 'none'; form-action 'self'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Answer(NamedTuple):
    asked_at: float
    messages: asyncio.Task[list[Message]]


class Guard:
    """Each form has a random `once`. A repeat of it, as after a double click, gets the same answer."""

    def __init__(self, app: ASGIApp, public_url: str, cookie_name: str) -> None:
        self._app = app
        self._public_host = urlsplit(public_url).netloc
        self._prefix = prefix_of(public_url)
        self._cookie_name = cookie_name
        self._answers: dict[bytes, _Answer] = {}  # the oldest first

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        scope = {**scope, "path": without_prefix(scope["path"], self._prefix)}  # a proxy may leave it on

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if scope["path"].startswith("/assets/") else "no-store"
                MutableHeaders(scope=message).update(_HEADERS | {"Cache-Control": caching})
            await send(message)

        if scope["method"] in ("GET", "HEAD"):
            await self._app(scope, receive, send_with_headers)
        else:
            await self._take_form(scope, receive, send_with_headers)

    async def _take_form(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        if not self._is_from_own_page(request.headers):
            refusal = PlainTextResponse("The console takes forms only from its own pages.", 403)
            return await refusal(scope, receive, send)
        body = bytearray()
        try:
            async for piece in request.stream():
                body += piece
                if len(body) > LARGEST_FORM:
                    refusal = PlainTextResponse(f"A form has at most {LARGEST_FORM:,} bytes.", 413)
                    return await refusal(scope, receive, send)
        except ClientDisconnect:
            return None
        for message in await asyncio.shield(self._answer_to(request, bytes(body))):
            await send(message)
        return None

    def _answer_to(self, request: Request, body: bytes) -> asyncio.Task[list[Message]]:
        (once, *_) = parse_qs(body.decode(errors="replace")).get("once", [""])
        request.scope["once"] = once[:64]
        if not once or "HX-Request" in request.headers:
            return asyncio.create_task(self._ask_the_pages(request.scope, body))
        for key, answer in list(self._answers.items()):
            if (
                answer.asked_at < time.monotonic() - _SECONDS_TO_REMEMBER
                or len(self._answers) > _MOST_REMEMBERED
            ):
                del self._answers[key]
        session = request.cookies.get(self._cookie_name, "")
        key = sha256(f"{session} {request.url.path} ".encode() + body).digest()
        if key not in self._answers or _has_failed(self._answers[key].messages):
            task = asyncio.create_task(self._ask_the_pages(request.scope, body))
            self._answers[key] = _Answer(time.monotonic(), task)
        return self._answers[key].messages

    async def _ask_the_pages(self, scope: Scope, body: bytes) -> list[Message]:
        messages: list[Message] = []
        coming: list[Message] = [{"type": "http.disconnect"}, {"type": "http.request", "body": body}]

        async def receive() -> Message:
            return coming.pop()

        async def keep(message: Message) -> None:
            messages.append(message)

        await self._app(scope, receive, keep)
        return messages

    def _is_from_own_page(self, headers: Headers) -> bool:
        """A browser says where a post comes from, in headers that no page can set."""
        if "Sec-Fetch-Site" in headers:
            return headers["Sec-Fetch-Site"] == "same-origin"
        origin = headers.get("Origin", "").partition("://")[2]
        return bool(origin) and origin in (headers.get("Host"), self._public_host)


def prefix_of(public_url: str) -> str:
    """The path under which a proxy shows the console.

    >>> prefix_of("https://shop.example/fraud/"), prefix_of("")
    ('/fraud', '')
    """
    return urlsplit(public_url).path.rstrip("/")


def without_prefix(path: str, prefix: str) -> str:
    return path.removeprefix(prefix) or "/" if f"{path}/".startswith(f"{prefix}/") else path


def _has_failed(answer: asyncio.Task[list[Message]]) -> bool:
    return answer.done() and (answer.exception() is not None or answer.result()[0]["status"] >= 500)
