"""The routes, their description in OpenAPI, and the server."""

import hmac
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any

import msgspec
import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.types import ASGIApp, Receive, Scope, Send

from streamcs.schema import Schema

from ..errors import Failure
from ..http_server import HttpServer
from ..messages.alerts import VERSION
from ..messages.answers import Answer, Fallback
from ..monitoring.metrics import GatewayMetrics
from ..settings import WorkerSettings
from .handler import MOST_AT_ONCE, SECONDS_FOR_A_LABEL, TOO_LARGE, Handler
from .inlet import Inlet

Responses = dict[int | str, dict[str, Any]]
BearerToken = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
_TRANSACTIONS = "/v1/transactions"
_WRONG_TOKEN = "The token is missing or wrong."
_ERRORS: Responses = {
    401: {"description": _WRONG_TOKEN},
    408: {"description": "The body was not complete by the deadline."},
    413: {"description": TOO_LARGE},
    422: {"description": "The record cannot be read. `detail` says why, and nothing was kept."},
    503: {"description": "The gateway is too busy, or the label has not been stored. Try again."},
}


def build(
    handler: Handler, schema: Schema, token: str | None, metrics: GatewayMetrics, inlets: Sequence[Inlet] = ()
) -> ASGIApp:
    """With no token, only processors are let in."""

    async def check_token(given: BearerToken) -> None:
        if not token or not given or not hmac.compare_digest(given.credentials.encode(), token.encode()):
            metrics.count("refused", 0)
            raise HTTPException(401, _WRONG_TOKEN, {"WWW-Authenticate": "Bearer"})

    app = FastAPI(
        title="streamcs gateway",
        version=str(VERSION),
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(check_token)],
    )
    references, components = msgspec.json.schema_components(
        (Answer, Fallback), ref_template="#/components/schemas/{name}"
    )
    decisions: Responses = {
        200: {"description": "The decision, or the fallback.", "content": _json({"oneOf": list(references)})},
        409: {"description": "The id was used with other fields, or its answer is no longer at hand."},
    }

    @app.post(
        _TRANSACTIONS,
        responses=decisions | _ERRORS,
        openapi_extra=_takes(schema.id, *schema.time, schema.amount),
    )
    async def decide(request: Request) -> Response:
        """Decide on a transaction. An identical repeat gets the same answer."""
        return await handler.transaction(request)

    @app.post("/v1/labels", status_code=202, responses=_ERRORS, openapi_extra=_takes(schema.id, schema.label))
    async def label(request: Request) -> Response:
        """Report a chargeback, or an analyst's verdict."""
        return await handler.label(request)

    for inlet in inlets:  # a plain route needs no token. The processor's signature stands for it
        app.add_route(inlet.path, partial(handler.events, inlet=inlet), ["POST"], include_in_schema=False)

    app.openapi()["components"]["schemas"] = components
    return _with_short_cut(app, handler, f"Bearer {token}".encode()) if token else app


def _with_short_cut(app: FastAPI, handler: Handler, authorization: bytes) -> ASGIApp:
    """A payment with the token as it is usually written skips FastAPI, which costs more than scoring it."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and scope["path"] == _TRANSACTIONS:
            given = dict(scope["headers"]).get(b"authorization", b"")
            if hmac.compare_digest(given, authorization):
                response = await handler.transaction(Request(scope, receive))
                await response(scope, receive, send)
                return
        await app(scope, receive, send)

    return serve


def _takes(*required: str) -> dict[str, Any]:
    """The description of a body that has at least these fields."""
    outermost = [name.partition(".")[0] for name in required]  # a dotted name may be nested
    body = {
        "type": "object",
        "description": f"A record as on its topic, with at least {', '.join(required)}.",
        "properties": {name: {} for name in outermost},
    }
    return {"requestBody": {"required": True, "content": _json(body)}}


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}


class _Uvicorn(HttpServer):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are the worker's, which first answers the requests that it holds."""
        yield


class Server:
    """Serves an application, on a thread of its own or on the caller's event loop."""

    def __init__(self, app: ASGIApp, settings: WorkerSettings) -> None:
        config = uvicorn.Config(
            app,
            limit_concurrency=4 * MOST_AT_ONCE,
            timeout_keep_alive=75,
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            lifespan="off",
        )
        self._server = _Uvicorn(config)
        self._settings = settings
        self._listeners: list[socket.socket] = []
        self._thread: threading.Thread | None = None

    def listen(self) -> None:
        """Take the port. Callers wait until it is served."""
        self._listeners = [_listen(self._settings.gateway_host, self._settings.gateway_port)]

    async def serve(self) -> None:
        await self._server.serve(self._listeners)

    def start(self) -> None:
        """Listen, and serve on a thread, unless it does already."""
        if self._thread is None:
            self.listen()
            self._thread = threading.Thread(target=self._server.run, args=(self._listeners,), daemon=True)
            self._thread.start()

    def close(self) -> None:
        """Take no more requests. Those that have come are still answered."""
        self._server.should_exit = True

    def wait_until_closed(self) -> None:
        if self._thread:
            self._thread.join(SECONDS_FOR_A_LABEL)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise Failure(f"Cannot serve on {host}:{port}: {error.strerror}. Set --gateway-port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
