"""Whether a worker is making progress, for itself and for its supervisor."""

import logging
import os
import signal
import threading
import time

from prometheus_client import CollectorRegistry, Gauge

from ..errors import Stopped

_log = logging.getLogger(__name__)
_GRACE_SECONDS = 20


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
                _log.error("No progress for %.0f s. Exiting, to be restarted.", self.idle_seconds)
                os._exit(1)
        time.sleep(_GRACE_SECONDS)
        _log.error("Could not stop in %d s. Exiting; uncommitted work will be done again.", _GRACE_SECONDS)
        os._exit(1)
