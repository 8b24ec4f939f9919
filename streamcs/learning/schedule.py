"""When to train: whenever a chunk is full, and on a slow stream also while one is filling."""

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY, NEVER
from streamcs.settings import Settings

FIRST_PROVISIONAL = 100  # rows
_SHORTEST_GAP = 500  # rows between provisional members, once they no longer grow by half

# A refresh is due after a share of the stream's age, within these limits, since a young one learns fastest.
SHORTEST_WAIT = DAY
LONGEST_WAIT = 14 * DAY
WAIT_PER_AGE = 0.15
_FEWEST_NEW_ROWS = 20


class Schedule:
    """Until the first chunk is full, a provisional member is trained again and again as the rows grow.

    A chunk can take months to fill, while reports go on arriving. So unless the user has set `chunk_size`,
    the ensemble is also refreshed every few days, by the transactions' own times.
    """

    def __init__(self, settings: Settings) -> None:
        self._chunk_size = settings.rows_per_chunk
        self._has_provisionals = settings.recipe.is_boosted
        self.has_refreshes = settings.recipe.is_boosted and settings.chunk_size is None
        self.refresh_at = NEVER
        self.rows_since_training = 0

    def room(self, fill: int, chunks: int) -> int:
        """How many more rows it takes to start a training, if no refresh comes first."""
        due = self._chunk_size
        if not chunks and self._has_provisionals:
            longest_gap = max(_SHORTEST_GAP, due // 16)
            provisional = FIRST_PROVISIONAL
            while provisional <= fill:
                provisional += min(provisional // 2, longest_gap)
            due = min(due, provisional)
        return max(1, due - fill)

    def rows_until_refresh(self, times: Array) -> int | None:
        """How many of the next rows, which have these times, it takes to start a refresh."""
        is_due = times >= self.refresh_at
        is_due[: max(0, _FEWEST_NEW_ROWS - self.rows_since_training - 1)] = False
        return int(np.argmax(is_due)) + 1 if is_due.any() else None

    def trained(self, now: int, stream_age: int) -> None:
        """Note a training, at the time that the transactions had reached."""
        self.rows_since_training = 0
        if self.has_refreshes and now > -NEVER:
            self.refresh_at = now + int(np.clip(stream_age * WAIT_PER_AGE, SHORTEST_WAIT, LONGEST_WAIT))

    def as_array(self) -> Array:
        return np.array([self.refresh_at, self.rows_since_training])

    def load(self, stored: Array) -> None:
        refresh_at, self.rows_since_training = stored.tolist()
        self.refresh_at = refresh_at if self.has_refreshes else NEVER
