"""Serves /metrics, /healthz and /readyz."""

import socket
import threading
from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from ..errors import Failure
from ..settings import WorkerSettings
from .health import Status

PORTS = {
    "run": 9107,
    "scorer": 9108,
    "labeller": 9109,
    "trainer": 9110,
    "rekeyer": 9111,
    "gateway": 9112,
    "watcher": 9113,
    "console": 9114,
}
_TEXT = [("Content-Type", "text/plain; charset=utf-8")]


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: object) -> None:
        """Scrapes are not logged."""


def address_of(command: str, settings: WorkerSettings) -> tuple[str, int]:
    """The host and port on which this command serves."""
    port = PORTS[command] if settings.metrics_port is None else settings.metrics_port
    return settings.metrics_host, port


def serve(host: str, port: int, registry: CollectorRegistry, status: Callable[[], Status] = Status) -> str:
    """Serve on a thread until the process ends, and return the address."""
    is_ipv6 = ":" in host
    metrics_app = make_wsgi_app(registry)

    def app(request: dict[str, Any], respond: Any) -> Iterable[bytes]:
        path = request["PATH_INFO"]
        if path == "/metrics":
            return list(metrics_app(request, respond))
        if path not in ("/healthz", "/readyz"):
            respond("404 Not Found", list(_TEXT))
            return [b"Try /metrics, /healthz or /readyz.\n"]
        problem = status().not_healthy if path == "/healthz" else status().not_ready
        if problem:
            respond("503 Unavailable", list(_TEXT))
            return [f"not ok: {problem}\n".encode()]
        respond("200 OK", list(_TEXT))
        return [b"ok\n"]

    class Server(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if is_ipv6 else socket.AF_INET

    try:
        server = make_server(host, port, app, Server, _QuietHandler)
    except OSError as error:
        raise Failure(f"Cannot serve on {host}:{port}: {error.strerror}. Set --metrics-port.") from None
    threading.Thread(
        target=server.serve_forever, kwargs={"poll_interval": None}, daemon=True, name="metrics"
    ).start()
    return f"http://[{host}]:{server.server_port}" if is_ipv6 else f"http://{host}:{server.server_port}"
