"""Whether a worker is making progress and is ready, and the watchdog that ends it when it is stuck."""

import logging
import os
import threading
import time
from typing import NamedTuple

from ..errors import Stopped

_log = logging.getLogger(__name__)
SECONDS_TO_STOP = 20
_LONGEST_SILENCE_SECONDS = 5


class Status(NamedTuple):
    """What the two health checks say. Each field holds the reason for a failure, or None."""

    not_healthy: str | None = None
    not_ready: str | None = None


class Health:
    """A worker reports its progress here, and learns here that it should stop."""

    def __init__(self, stall_seconds: float) -> None:
        self.stopping = threading.Event()
        self.not_ready: str | None = "it is starting"
        self.troubles: dict[str, str] = {}  # what fails for now, by the job, though it is still tried
        self.stall_seconds = stall_seconds
        self._last_beat = time.monotonic()
        self._first_setback: float | None = None  # of those since the work last advanced
        self._seconds_of_setbacks = 0.0

    @property
    def seconds_between_beats(self) -> float:
        """How often a worker with nothing to do asks whether the broker is still there."""
        return min(_LONGEST_SILENCE_SECONDS, self.stall_seconds / 10)

    def beat(self) -> None:
        """Note progress: work was committed, or the broker confirmed that there is none."""
        self._last_beat = time.monotonic()

    def note_trouble(self, job: str, trouble: str | None) -> None:
        """Fail the health checks while a job has trouble. None says that it works."""
        if trouble and trouble != self.troubles.get(job):
            _log.error("%s. It is tried again.", trouble)
            self.troubles[job] = trouble
        elif not trouble and job in self.troubles:
            del self.troubles[job]
            _log.info("%s works again.", job.capitalize())

    def note_setback(self) -> None:
        """Note that work was lost. The time from one setback to the next is idle, whatever beat between."""
        now = time.monotonic()
        if self._first_setback is None:
            self._first_setback = now
        self._seconds_of_setbacks = now - self._first_setback

    def note_advance(self) -> None:
        """Note that the work has got past its setbacks."""
        self._first_setback = None
        self._seconds_of_setbacks = 0.0

    @property
    def idle_seconds(self) -> float:
        """How long the worker has been silent, or has only been doing the same work again."""
        return max(time.monotonic() - self._last_beat, self._seconds_of_setbacks)

    def status(self) -> Status:
        if trouble := "; ".join(list(self.troubles.values())):
            return Status(not_healthy=trouble, not_ready=trouble)
        if self.idle_seconds < self.stall_seconds / 2:
            return Status(not_ready=self.not_ready)
        reason = f"it has made no progress for {self.idle_seconds:.0f} s"
        return Status(not_healthy=reason, not_ready=reason)

    def pause(self, seconds: float) -> None:
        """Sleep, but raise `Stopped` as soon as the worker is asked to stop."""
        if self.stopping.wait(seconds):
            raise Stopped

    def start_watchdog(self) -> None:
        """End the process if it stalls or cannot stop. Some of the client's calls have no timeout."""
        threading.Thread(target=self._end_if_stuck, daemon=True, name="watchdog").start()

    def _end_if_stuck(self) -> None:
        while not self.stopping.wait(self.seconds_between_beats):
            if self.idle_seconds > self.stall_seconds:
                _log.error("No progress for %.0f s. Exiting, to be restarted.", self.idle_seconds)
                os._exit(1)
        time.sleep(SECONDS_TO_STOP)
        _log.error("Could not stop in %d s. Exiting; uncommitted work will be done again.", SECONDS_TO_STOP)
        os._exit(1)
