"""The clocks that the stages do not read."""

import time


def wall_time() -> int:
    """Microseconds since the epoch."""
    return time.time_ns() // 1000


class Every:
    """True at most once in so many seconds."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._next = seconds, 0.0

    def __call__(self) -> bool:
        if (now := time.monotonic()) < self._next:
            return False
        self._next = now + self._seconds
        return True
