"""Whether a worker is making progress, for itself and for its supervisor."""

import logging
import os
import signal
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Gauge, generate_latest

from workers.errors import Failure

_log = logging.getLogger(__name__)
_GRACE_SECONDS = 20


class Stopped(Exception):
    """A wait was cut short, because the worker was asked to stop."""


class Health:
    def __init__(self, stall_seconds: float) -> None:
        self.stopping = threading.Event()
        self.is_ready = False
        self._stall_seconds, self._last_beat = stall_seconds, time.monotonic()

    def beat(self) -> None:
        """Work was committed, or the broker confirmed that there is none."""
        self._last_beat = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        return time.monotonic() - self._last_beat

    @property
    def is_healthy(self) -> bool:
        return self.idle_seconds < self._stall_seconds / 2

    def pause(self, seconds: float) -> None:
        if self.stopping.wait(seconds):
            raise Stopped

    def watch(self, registry: CollectorRegistry) -> None:
        """Stop on a signal, and end the process if it stalls: some client calls have no timeout."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.stopping.set())
        help = "Time since the worker last made progress."
        Gauge("streamcs_stalled_seconds", help, registry=registry).set_function(lambda: self.idle_seconds)
        threading.Thread(target=self._end_if_stuck, daemon=True, name="watchdog").start()

    def _end_if_stuck(self) -> None:
        while not self.stopping.wait(0.5):
            if self.idle_seconds > self._stall_seconds:
                _log.error(
                    "No progress for %.0f s. Exiting, so that a supervisor can restart it.", self.idle_seconds
                )
                os._exit(1)
        time.sleep(_GRACE_SECONDS)
        _log.error(
            "Could not stop within %d s. Exiting; what was not committed will be done again.", _GRACE_SECONDS
        )
        os._exit(1)


def serve(host: str, port: int, registry: CollectorRegistry, health: Health) -> str:
    """Serve /metrics, /healthz and /readyz until the process ends, and return the address."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            checks = {"/healthz": health.is_healthy, "/readyz": health.is_healthy and health.is_ready}
            if path == "/metrics":
                status, body = 200, generate_latest(registry)
            elif path in checks:
                status, body = (200, b"ok\n") if checks[path] else (503, b"not ok\n")
            else:
                status, body = 404, b"Try /metrics, /healthz or /readyz.\n"
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Scrapes are not news."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise Failure(
            f"Cannot serve metrics on {host}:{port}: {error.strerror}. Set --metrics-port."
        ) from None
    threading.Thread(target=server.serve_forever, daemon=True, name="metrics").start()
    return f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}"
