"""The workers' clocks. The library's stages read none."""

import math
import time


def wall_time() -> int:
    """Microseconds since the epoch."""
    return time.time_ns() // 1000


class Every:
    """A timer for periodic work. Calling it gives True at most once in so many seconds.

    A caller that says it `is_quiet` waits for `when_quiet` seconds instead.
    """

    def __init__(self, seconds: float, when_quiet: float = 0) -> None:
        self._seconds = seconds
        self._seconds_when_quiet = max(seconds, when_quiet)
        self._last = -math.inf

    def __call__(self, *, is_quiet: bool = False) -> bool:
        now = time.monotonic()
        if now < self._last + (self._seconds_when_quiet if is_quiet else self._seconds):
            return False
        self._last = now
        return True

    @property
    def seconds_left(self) -> float:
        return max(0, self._last + self._seconds - time.monotonic())
