"""A stream's own sense of time, which a stray timestamp cannot move."""

import numpy as np

from streamcs.columns.compiled import Array, compiled
from streamcs.columns.units import DAY, NEVER

# An entity that is idle for this long starts afresh. It is also how late an event may be.
IDLE_LIMIT = 90 * DAY


def plausible(time: Array, scored_at: Array) -> Array:
    """Nothing happens after it was scored, give or take a time zone."""
    capped: Array = np.minimum(time, scored_at + DAY)
    return capped


def corroborated(time: Array) -> Array:
    """Each time, unless it is later than the one before and the two after. So three get no answer."""
    capped: Array = np.minimum(time[1:-2], np.max([time[:-3], time[2:-1], time[3:]], axis=0))
    return capped


class Clock:
    """Stands at the latest time that three transactions in a row have reached."""

    def __init__(self) -> None:
        self.state = np.full(3, -NEVER, np.int64)  # now, and the last two times seen

    @property
    def now(self) -> int:
        return int(self.state[0])

    def advance(self, time: Array) -> tuple[Array, Array]:
        """For each row: its time, or the clock's if it leaps far ahead; and the clock after it."""
        return _advance(self.state, np.ascontiguousarray(time))


@compiled
def _advance(state: Array, times: Array) -> tuple[Array, Array]:
    trusted, clock = np.empty_like(times), np.empty_like(times)
    now, previous, before = state[0], state[1], state[2]
    for row, time in enumerate(times):
        now = max(now, min(time, previous, before))
        previous, before = time, previous
        trusted[row] = now if now > -NEVER and time > now + IDLE_LIMIT else time
        clock[row] = now
    state[0], state[1], state[2] = now, previous, before
    return trusted, clock
