"""Tells when payments come far faster than they do at that time of day.

A flood is traffic on top of the usual. However odd its values are, the feed that carries it is not broken.
"""

import numpy as np

from streamcs.columns.compiled import Array, compiled
from streamcs.columns.units import HOUR

_FLOOD = 3  # times the usual pace
_ROWS_TIMED = 24
_DAYS_AVERAGED = 7
_STATE = np.dtype(
    [
        ("usual", "<f8", 24),  # payments in each hour of the day
        ("days", "<i8", 24),  # on how many days each has been seen
        ("due", "<f8", _ROWS_TIMED),  # at each of the latest rows, how many there had been at the usual pace
        ("rows", "<i8"),
        ("time", "<i8"),
        ("in_hour", "<i8"),  # the rows of this hour so far
    ]
)


class Floods:
    """Learns the pace of each hour of the day. An hour that it has never seen has no flood."""

    def __init__(self) -> None:
        self._state = np.zeros(1, _STATE)

    def read(self, time: Array) -> Array:
        """Which of the next payments are in a flood. Their times must not fall."""
        return _read(self._state, np.ascontiguousarray(time))

    def as_array(self) -> Array:
        return self._state.view(np.uint8)

    def load(self, stored: Array) -> None:
        self._state = stored.view(_STATE).copy()


@compiled
def _read(states: Array, times: Array) -> Array:
    state = states[0]
    is_flood = np.zeros(len(times), np.bool_)
    for row, time in enumerate(times):
        if not state["rows"] or time > state["time"] + 24 * _DAYS_AVERAGED * HOUR:
            state["time"] = time
        due = state["due"][(state["rows"] - 1) % _ROWS_TIMED] + _pass_time(state, time)
        oldest = state["rows"] % _ROWS_TIMED
        usual_rows = due - state["due"][oldest]
        state["due"][oldest] = due
        state["rows"] += 1
        state["in_hour"] += 1
        hour = time // HOUR % 24
        if not state["days"][hour]:
            continue
        if usual_rows:
            is_flood[row] = _FLOOD * usual_rows < _ROWS_TIMED
        else:  # the times are too coarse to give a pace
            is_flood[row] = state["in_hour"] > _FLOOD * state["usual"][hour]
    return is_flood


@compiled
def _pass_time(state: Array, until: int) -> float:
    """Learn from each hour that ends. Returns how many payments are usual in that time."""
    usual_rows = 0.0
    while state["time"] < until:
        hour = state["time"] // HOUR % 24
        end = min(until, (state["time"] // HOUR + 1) * HOUR)
        usual_rows += state["usual"][hour] * (end - state["time"]) / HOUR
        state["time"] = end
        if end % HOUR == 0:
            rows = float(state["in_hour"])
            if state["days"][hour] > 1:  # so that a flood is slow to become usual
                rows = min(rows, 1.5 * state["usual"][hour] + 3)
            state["days"][hour] += 1
            state["usual"][hour] += (rows - state["usual"][hour]) / min(state["days"][hour], _DAYS_AVERAGED)
            state["in_hour"] = 0
    return usual_rows
