"""How far a transaction's date is believed. All that guards against a stray date is here.

A transaction with a wrong date is still scored, and keeps that date in every output. But it must not
age other cards' histories, spend another day's budget or mature transactions early. Two clocks see to that:

- The scoring clock says when a transaction is scored, and nothing happens later than that (`capped`).
  In a worker it is the wall clock. In a backtest or a state it is an `EventClock`.
- A `StreamClock` says what time the transactions themselves have reached, which in a backlog is far
  earlier. It moves only when three in a row agree. `corroborated` and `time_reached` judge past dates alike.
"""

import numpy as np

from streamcs.columns.compiled import Array, compiled
from streamcs.columns.units import DAY, MINUTE, NEVER, iso, moment
from streamcs.reading.values.zones import zone_named

# An entity that is idle for this long starts afresh. It is also how late a transaction may be.
IDLE_LIMIT = 90 * DAY

# An `EventClock` follows a leap only if at least this many rows, and this share, make it.
_FEWEST_TO_LEAP = 3
_SHARE_TO_LEAP = 0.05
# A leap of under a week may be a weekend, which this many rows are enough to show.
LONG_LEAP = 7 * DAY
_ENOUGH_FOR_SHORT_LEAP = 20
_USUAL_GAPS_IN_A_LEAP = 10  # on a slow stream, a gap of over a day is no leap until it is this unusual
_LAST_DATE = 8_000 * 365 * DAY  # near the last that Python has
_QUARTER_HOUR = 15 * MINUTE  # every zone changes its offset at a whole one


def local_time(time: Array, zone: str | None) -> Array:
    """What the clocks showed in the `time_zone`. If that names a column of zones, it is left in UTC.

    >>> local_time(np.array([0]), "Asia/Kolkata") // MINUTE
    array([330])
    """
    clocks = zone_named(zone) if zone else None
    if not clocks:
        return time
    quarters, quarter_of_row = np.unique(time.clip(0, _LAST_DATE) // _QUARTER_HOUR, return_inverse=True)
    offsets = [moment(start).astimezone(clocks).utcoffset() for start in quarters * _QUARTER_HOUR]
    return time + np.array(offsets, "timedelta64[us]").view(np.int64)[quarter_of_row]


def capped(time: Array, scored_at: Array) -> Array:
    """The times, but none later than its transaction was scored, give or take a time zone."""
    return np.asarray(np.minimum(time, scored_at + DAY))


def corroborated(time: Array) -> Array:
    """For each time but the first and the last two: itself, unless it is later than those three neighbours.

    >>> corroborated(np.array([1, 2, 99, 4, 5]))
    array([2, 5])
    """
    latest_neighbour = np.max([time[:-3], time[2:-1], time[3:]], axis=0)
    return np.asarray(np.minimum(time[1:-2], latest_neighbour))


def time_reached(time: Array) -> int:
    """The time that these transactions have reached. It is not the latest of them, which may be a stray."""
    last_few = time[-200:]  # on a slow stream, a hundredth of them all is days
    return int(max(np.quantile(some, 0.99, method="lower") for some in (time, last_few)))


class StreamClock:
    """Stands at the latest time that three transactions in a row have reached."""

    def __init__(self) -> None:
        self.state = np.full(3, -NEVER, np.int64)  # now, and the last two times seen

    @property
    def now(self) -> int:
        return int(self.state[0])

    def advance(self, time: Array) -> tuple[Array, Array]:
        """Returns each row's time, or the clock's if it is far ahead of it, and the clock after that row."""
        return _advance(self.state, np.ascontiguousarray(time))

    def read(self, time: Array) -> Array:
        """Advance, and return only the clock after each row. A clock that is new starts at the first."""
        if self.now == -NEVER:
            self.state[:] = time[0]
        return self.advance(time)[1]


@compiled
def _advance(state: Array, times: Array) -> tuple[Array, Array]:
    believed = np.empty_like(times)
    clock = np.empty_like(times)
    now, previous, one_before = state[0], state[1], state[2]
    for row, time in enumerate(times):
        now = max(now, min(time, previous, one_before))
        one_before = previous
        previous = time
        is_far_ahead = now > -NEVER and time > now + IDLE_LIMIT
        believed[row] = now if is_far_ahead else time
        clock[row] = now
    state[0], state[1], state[2] = now, previous, one_before
    return believed, clock


class EventClock:
    """A stand-in for the wall clock. Every method takes times that are sorted.

    It follows the transactions' times, but never back, and not a leap ahead that only a few of them make.

    >>> EventClock().advance(np.array([1, 2, 3, 400]) * DAY) // DAY
    array([1, 2, 3, 3])
    """

    def __init__(self, now: int = -NEVER, rows_ahead: int = 0) -> None:
        self.now = now
        self.rows_ahead = rows_ahead  # how many of the latest rows were too far ahead to be followed

    def limit(self, times: Array) -> int:
        """The latest of these times that the clock would follow."""
        latest = int(times[-1])
        if latest <= self.now + DAY:  # too near for any leap
            return max(self.now, latest)
        previous = np.maximum(np.append(self.now, times[:-1]), self.now)
        gaps = (times - previous) * (previous > -NEVER)
        usual_gap = np.median(gaps) if len(gaps) >= _FEWEST_TO_LEAP else 0
        for row in np.flatnonzero(gaps > np.clip(_USUAL_GAPS_IN_A_LEAP * usual_gap, DAY, LONG_LEAP)).tolist():
            leaping = len(times) - row
            if row == 0:
                leaping += self.rows_ahead
            enough = max(_FEWEST_TO_LEAP, _SHARE_TO_LEAP * len(times))
            if gaps[row] <= LONG_LEAP:
                enough = min(enough, _ENOUGH_FOR_SHORT_LEAP)
            if leaping < enough:
                return int(previous[row])
        return latest

    def advance(self, times: Array, limit: int | None = None) -> Array:
        """Returns when each row is scored. If they are part of a longer run, give that run's `limit`."""
        if limit is None:
            limit = self.limit(times)
        scored_at = times.clip(self.now, limit)
        ahead = int((times > scored_at).sum())
        self.rows_ahead = self.rows_ahead + ahead if ahead == len(times) else ahead
        self.now = int(scored_at[-1])
        return np.asarray(scored_at)

    def leap_in(self, times: Array, longer_than: int) -> str | None:
        """A sentence about a leap of over this length that the clock would follow, if there is one."""
        if self.now == -NEVER or not len(times) or times[-1] <= self.now + longer_than:
            return None
        readings = np.append(self.now, times.clip(self.now, self.limit(times)))
        longest = int(np.argmax(np.diff(readings)))
        before, after = readings[longest : longest + 2].tolist()
        if after - before <= longer_than:
            return None
        days = (after - before) // DAY
        return f"These transactions leap {days:,} days ahead, from {iso(before)} to {iso(after)}."

    def warning_about(self, times: Array) -> str | None:
        """A sentence about those of these times that the clock will not follow, if there are any."""
        if not len(times):
            return None
        counts = []
        if late := (times < self.now).sum():
            counts.append(f"{late:,} before earlier ones")
        if ahead := (times > self.limit(times)).sum():
            counts.append(f"{ahead:,} over a day ahead of the rest")
        if not counts:
            return None
        return (
            f"Some transactions are dated out of line: {' and '.join(counts)}. They are scored all the same."
        )


def time_order(partition: Array, time: Array) -> Array:
    """The rows of several partitions by time, as far as each partition's own order allows.

    >>> time_order(partition=np.array([0, 0, 0, 1, 1]), time=np.array([10, 99, 30, 20, 40])).tolist()
    [0, 3, 1, 2, 4]
    """
    earliest = time.copy()  # of each row and those that follow it in its partition
    for number in np.unique(partition):
        last_first = np.flatnonzero(partition == number)[::-1]
        earliest[last_first] = np.minimum.accumulate(time[last_first])
    return np.argsort(earliest, kind="stable")
