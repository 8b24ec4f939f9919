"""Makes the thread that trains stand aside while a payment is being answered.

An answer gives up Python's lock some hundred times, and each time it would wait for the other thread's next
step to end. So that thread pauses at its next call, where it holds no lock that an answer needs.
"""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_PAUSE_SECONDS = 0.01
_SHORTEST_TURN_SECONDS = 0.002  # after a pause that ran out, so that training goes on under any load


class RightOfWay:
    """The event loop says when it is busy."""

    def __init__(self) -> None:
        self._is_free = threading.Event()
        self._is_free.set()
        self._turn_ends_at = 0.0

    def claim(self) -> None:
        self._is_free.clear()

    def release(self) -> None:
        self._is_free.set()

    @contextmanager
    def given(self) -> Iterator[None]:
        """Meanwhile the calling thread stands aside."""
        sys.setprofile(self._stand_aside)
        try:
            yield
        finally:
            sys.setprofile(None)

    def _stand_aside(self, *_: object) -> None:
        is_due = not self._is_free.is_set() and time.monotonic() > self._turn_ends_at
        if is_due and not self._is_free.wait(_LONGEST_PAUSE_SECONDS):
            self._turn_ends_at = time.monotonic() + _SHORTEST_TURN_SECONDS
