"""When to take each transaction as scored, where there is no wall clock and some dates are wrong."""

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY, NEVER

_LEAP, _FEWEST_TO_LEAP, _SHARE_TO_LEAP = 7 * DAY, 3, 0.05


class EventClock:
    """It follows the transactions' times, but never back, and not a leap ahead that only a few of them make.

    >>> EventClock().advance(np.array([1, 2, 3, 400]) * DAY) // DAY
    array([1, 2, 3, 3])
    """

    def __init__(self, now: int = -NEVER, ahead: int = 0) -> None:
        self.now, self.ahead = now, ahead  # how many of the latest were not believed

    def limit(self, times: Array) -> int:
        """The latest time to believe, of these sorted ones."""
        before = np.maximum(np.append(self.now, times[:-1]), self.now)
        for leap in np.flatnonzero((times - before > _LEAP) & (before > -NEVER)).tolist():
            witnesses = len(times) - leap + (0 if leap else self.ahead)
            if witnesses < max(_FEWEST_TO_LEAP, _SHARE_TO_LEAP * len(times)):
                return int(before[leap])
        return max(self.now, int(times[-1]))

    def doubt(self, times: Array) -> str:
        """A warning about those of these sorted times that it will not follow, if there are any."""
        late, ahead = (times < self.now).sum(), (times > self.limit(times)).sum() if len(times) else 0
        counts = [
            f"{count:,} {how}"
            for count, how in ((late, "before earlier ones"), (ahead, "over a week ahead of the rest"))
            if count
        ]
        return (
            f"Some transactions are dated out of line: {' and '.join(counts)}. They are scored all the same."
            if counts
            else ""
        )

    def advance(self, times: Array, limit: int | None = None) -> Array:
        at = times.clip(self.now, self.limit(times) if limit is None else limit)
        ahead = int((times > at).sum())
        self.now, self.ahead = int(at[-1]), ahead + self.ahead * (ahead == len(times))
        return np.asarray(at)
