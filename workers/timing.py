"""The workers' clocks. The library's stages read none."""

import time


def wall_time() -> int:
    """Microseconds since the epoch."""
    return time.time_ns() // 1000


class Every:
    """A timer for periodic work. Calling it gives True at most once in so many seconds."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._next = 0.0

    def __call__(self) -> bool:
        now = time.monotonic()
        if now < self._next:
            return False
        self._next = now + self._seconds
        return True

    @property
    def seconds_left(self) -> float:
        return max(0, self._next - time.monotonic())
