"""What happens to a request, from its body to its reply."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from fastapi import Request, Response
from starlette.requests import ClientDisconnect

from streamcs import limits

from ..messages.alerts import encode
from ..messages.answers import FIRST_ANSWER
from ..monitoring.metrics import GatewayMetrics
from .fallback import FallbackRules, LateReply
from .inlet import Inlet
from .pending_requests import PendingRequest, PendingRequests, RefusedRequest, RequestKind
from .unknown_fields import UnknownFields

MOST_AT_ONCE = 1_000
SECONDS_FOR_A_LABEL = 5.0
_SECONDS_TO_RECORD = 0.25
_ACCEPTED = b'{"notificationResponse":"[accepted]"}'  # older endpoints of Adyen's need these words
TOO_LARGE = f"The body is larger than {limits.RECORD_BYTES:,} bytes."


class Handler:
    """Serves the routes. It runs on the server's event loop."""

    def __init__(
        self,
        pending: PendingRequests,
        fallback_rules: FallbackRules,
        metrics: GatewayMetrics,
        deadline_seconds: float,
        *,
        transaction_fields: UnknownFields,
        label_fields: UnknownFields,
    ) -> None:
        self._pending = pending
        self._fallback_rules = fallback_rules
        self._metrics = metrics
        self._deadline_seconds = deadline_seconds
        self._transaction_fields = transaction_fields
        self._label_fields = label_fields
        self._open_requests = 0
        self._overdue: dict[PendingRequest, asyncio.Future[LateReply]] = {}

    async def transaction(self, http: Request) -> Response:
        return await self._serve(http, self._deadline_seconds, self._decide, self._transaction_fields, 200)

    async def label(self, http: Request) -> Response:
        return await self._serve(http, SECONDS_FOR_A_LABEL, self._store_label, self._label_fields, 202)

    async def events(self, http: Request, inlet: Inlet) -> Response:
        return await self._serve(
            http, SECONDS_FOR_A_LABEL, partial(self._store_events, http, inlet), None, 200
        )

    async def _serve(
        self,
        http: Request,
        seconds: float,
        work: Callable[[bytes, float], Awaitable[tuple[str, bytes]]],
        fields: UnknownFields | None,
        status: int,
    ) -> Response:
        """`work` takes the body and the deadline, and gives the result to count and the JSON to send."""
        started = time.monotonic()
        deadline = asyncio.get_running_loop().time() + seconds
        result = "refused"
        warnings: list[str] = []
        self._open_requests += 1
        try:
            if self._open_requests > MOST_AT_ONCE:
                raise RefusedRequest(503, "Too many requests are waiting.")
            body = await _read_body(http, deadline)
            warnings = fields.warnings(body) if fields else []
            result, reply = await work(body, deadline)
        except RefusedRequest as refusal:
            status = refusal.status
            reply = encode({"detail": refusal.detail})
        finally:
            self._open_requests -= 1
            self._metrics.count(result, time.monotonic() - started)
        if warnings:
            reply = encode(msgspec.json.decode(reply) | {"warnings": warnings})
        headers = {"Retry-After": "1"} if status == 503 else None
        return Response(reply, status, headers, media_type="application/json")

    async def _decide(self, body: bytes, deadline: float) -> tuple[str, bytes]:
        request = PendingRequest(body, RequestKind.TRANSACTION)
        try:
            answer = await self._from_the_driver(request, deadline)
        except TimeoutError:
            return await self._without_a_scorer(request)
        if request.is_repeat:  # its caller may have had a fallback first, from any gateway
            await self._record(body, FIRST_ANSWER, is_driver_there=True)
        return "answer", answer

    async def _without_a_scorer(self, request: PendingRequest) -> tuple[str, bytes]:
        record = partial(self._record, request.body, is_driver_there=request.is_accepted)
        reply = await self._fall_back(request)
        if isinstance(reply, RefusedRequest):
            raise reply from None
        if isinstance(reply, bytes):
            await record(FIRST_ANSWER)
            return "answer", reply
        reply.accepted = await record(reply.action)
        return "fallback", encode(reply)

    async def _record(self, body: bytes, told: str, *, is_driver_there: bool) -> bool:
        """The books follow what the caller is told. Returns whether that is stored, after a short wait."""
        note = self._pending.record(body, told)
        if is_driver_there:
            await asyncio.wait([asyncio.wrap_future(note.reply)], timeout=_SECONDS_TO_RECORD)
        return note.is_accepted

    async def _store_label(self, body: bytes, deadline: float) -> tuple[str, bytes]:
        await self._store([PendingRequest(body, RequestKind.LABEL)], deadline)
        return "label", b"{}"

    async def _store_events(
        self, http: Request, inlet: Inlet, body: bytes, deadline: float
    ) -> tuple[str, bytes]:
        """A processor sends again whatever was not accepted, and storing a part twice changes nothing."""
        await self._store(inlet.requests_for(http.headers, body), deadline)
        return "event", _ACCEPTED

    async def _store(self, requests: list[PendingRequest], deadline: float) -> None:
        try:
            await asyncio.gather(*(self._from_the_driver(request, deadline) for request in requests))
        except TimeoutError:
            raise RefusedRequest(503, "The label has not been stored yet.") from None

    async def _from_the_driver(self, request: PendingRequest, deadline: float) -> bytes:
        self._pending.add(request)
        try:
            async with asyncio.timeout_at(deadline):
                return await asyncio.wrap_future(request.reply)
        finally:
            self._pending.remove(request)

    def _fall_back(self, request: PendingRequest) -> Awaitable[LateReply]:
        """Requests that fall due together are decided in one batch, so an outage costs little more work."""
        loop = asyncio.get_running_loop()
        if not self._overdue:
            loop.call_soon(self._decide_overdue)
        self._overdue[request] = loop.create_future()
        return self._overdue[request]

    def _decide_overdue(self) -> None:
        overdue = {request: future for request, future in self._overdue.items() if not future.cancelled()}
        self._overdue = {}
        try:
            fallbacks = self._fallback_rules.decide(list(overdue))
        except Exception as error:  # or these requests would wait for ever
            for future in overdue.values():
                future.set_exception(error)
            return
        for future, fallback in zip(overdue.values(), fallbacks, strict=True):
            future.set_result(fallback)


async def _read_body(http: Request, deadline: float) -> bytes:
    body = b""
    try:
        async with asyncio.timeout_at(deadline):
            async for piece in http.stream():
                body += piece
                if len(body) > limits.RECORD_BYTES:
                    raise RefusedRequest(413, TOO_LARGE)
    except ClientDisconnect:
        raise RefusedRequest(400, "The connection was closed before the body was complete.") from None
    except TimeoutError:
        raise RefusedRequest(408, "The body was not complete by the deadline.") from None
    return body
