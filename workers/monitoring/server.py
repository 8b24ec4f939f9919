"""Serves /metrics, /healthz and /readyz."""

import socket
import threading
from collections.abc import Iterable
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from ..errors import Failure
from .health import Health

PORTS = {"scorer": 9108, "labeller": 9109, "trainer": 9110, "rekeyer": 9111, "gateway": 9112}


class _Quiet(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: object) -> None:
        """Scrapes are not news."""


def serve(host: str, port: int, registry: CollectorRegistry, health: Health) -> str:
    """Serve until the process ends, and return the address."""
    metrics = make_wsgi_app(registry)

    def app(request: dict[str, Any], respond: Any) -> Iterable[bytes]:
        if (path := request["PATH_INFO"]) == "/metrics":
            return list(metrics(request, respond))
        is_ok = {"/healthz": health.is_healthy, "/readyz": health.is_healthy and health.is_ready}.get(path)
        respond({True: "200 OK", False: "503 Unavailable", None: "404 Not Found"}[is_ok], [])
        return [{True: b"ok\n", False: b"not ok\n", None: b"Try /metrics, /healthz or /readyz.\n"}[is_ok]]

    class Server(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = make_server(host, port, app, Server, _Quiet)
    except OSError as error:
        raise Failure(f"Cannot serve on {host}:{port}: {error.strerror}. Set --metrics-port.") from None
    threading.Thread(target=server.serve_forever, daemon=True, name="metrics").start()
    return f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}"
