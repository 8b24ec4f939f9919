"""The routes, their limits, and the server."""

import asyncio
import hmac
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any

import msgspec
import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from streamcs import limits
from streamcs.schema import Schema

from ..errors import Failure
from ..messages.alerts import VERSION, encode
from ..messages.answers import Answer, Fallback
from ..monitoring.metrics import GatewayMetrics
from ..settings import WorkerSettings
from .desk import Desk, Ticket

MOST_AT_ONCE = 1_000
_SECONDS_FOR_A_LABEL = 5.0
_ERRORS: dict[int | str, dict[str, Any]] = {
    401: {"description": "The token is missing or wrong."},
    413: {"description": f"The body is larger than {limits.RECORD_BYTES:,} bytes."},
    422: {"description": "The record cannot be read. `detail` says why, and nothing was kept."},
    503: {"description": "The gateway is too busy, or Kafka has not taken the label. Try again."},
}


class _Counter:
    def __init__(self, desk: Desk, metrics: GatewayMetrics) -> None:
        self._desk, self._metrics, self._open = desk, metrics, 0

    async def serve(self, request: Request, seconds: float, fallback: str | None) -> Response:
        """With no fallback, it is a label."""
        started, ticket, result = time.monotonic(), Ticket(b"", is_label=fallback is None), "refused"
        self._open += 1
        try:
            if self._open > MOST_AT_ONCE:
                raise HTTPException(503, "Too many requests are waiting.", {"Retry-After": "1"})
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    ticket.body = await _body(request)
                    self._desk.queue.put(ticket)
                    status, body = await asyncio.wrap_future(ticket.reply)
                if isinstance(body, str):
                    raise HTTPException(status, body)
                result = "label" if ticket.is_label else "answer"
                return Response(body, status, media_type="application/json")
            if fallback is None:
                raise HTTPException(503, "Kafka has not taken the label.", {"Retry-After": "1"})
            result, late = (
                "fallback",
                Fallback(VERSION, fallback == "alert", "fallback", True, ticket.is_accepted),
            )
            return Response(encode(late), media_type="application/json")
        finally:
            self._open -= 1
            self._desk.leave(ticket)
            self._metrics.count(result, time.monotonic() - started)


async def _body(request: Request) -> bytes:
    body = b""
    async for piece in request.stream():
        if len(body := body + piece) > limits.RECORD_BYTES:
            raise HTTPException(413, _ERRORS[413]["description"])
    return body


def build(settings: WorkerSettings, desk: Desk, metrics: GatewayMetrics) -> FastAPI:
    schema, counter, token = (
        Schema.of(settings),
        _Counter(desk, metrics),
        (settings.gateway_token or "").encode(),
    )

    async def check(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        if not given or not hmac.compare_digest(given.credentials.encode(), token):
            metrics.count("refused", 0)
            raise HTTPException(401, _ERRORS[401]["description"], {"WWW-Authenticate": "Bearer"})

    app = FastAPI(
        title="streamcs gateway",
        version=str(VERSION),
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(check)],
    )
    (answer, fallback), components = msgspec.json.schema_components(
        (Answer, Fallback), ref_template="#/components/schemas/{name}"
    )
    replies: dict[int | str, dict[str, Any]] = {
        200: {"description": "The decision, or the fallback.", **_json({"oneOf": [answer, fallback]})},
        409: {"description": "The id was decided within the hour, but its answer is no longer at hand."},
    }

    @app.post(
        "/v1/transactions",
        responses=replies | _ERRORS,
        openapi_extra=_takes(schema.id, *schema.time, schema.amount),
    )
    async def decide(request: Request) -> Response:
        """Decide on a transaction. A retry, with the same id, gets the same answer."""
        return await counter.serve(request, settings.deadline.total_seconds(), settings.fallback)

    @app.post("/v1/labels", status_code=202, responses=_ERRORS, openapi_extra=_takes(schema.id, schema.label))
    async def label(request: Request) -> Response:
        """Report the verdict on a transaction."""
        return await counter.serve(request, _SECONDS_FOR_A_LABEL, None)

    app.openapi()["components"]["schemas"] = components
    return app


def _takes(*required: str) -> dict[str, Any]:
    fields = dict.fromkeys(name.partition(".")[0] for name in required)  # a dotted name may be nested
    described = {
        "type": "object",
        "description": f"A record as on its topic, with at least {', '.join(required)}.",
    }
    return {
        "requestBody": {"required": True, **_json(described | {"properties": {name: {} for name in fields}})}
    }


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


@contextmanager
def serving(app: FastAPI, settings: WorkerSettings) -> Iterator[uvicorn.Server]:
    """On a thread. When told to exit, it answers the requests that it has."""
    address = settings.gateway_host, settings.gateway_port
    try:
        listener = socket.create_server(
            address, family=socket.AF_INET6 if ":" in address[0] else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise Failure(
            f"Cannot serve on {address[0]}:{address[1]}: {error.strerror}. Set --gateway-port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    quiet: dict[str, Any] = {
        "log_config": None,
        "access_log": False,
        "server_header": False,
        "lifespan": "off",
    }
    server = uvicorn.Server(
        uvicorn.Config(app, limit_concurrency=4 * MOST_AT_ONCE, timeout_keep_alive=75, **quiet)
    )
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True, name="gateway")
    thread.start()
    try:
        yield server
    finally:
        server.should_exit = True
        thread.join(_SECONDS_FOR_A_LABEL)
