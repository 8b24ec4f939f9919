"""The engine's stand-in for the decisions topic. A decision's offset in it is the time when it was made."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER
from streamcs.records.decisions import Decisions


def log_offsets(decisions: Decisions) -> Array:
    return np.asarray(decisions.scored_at + NEVER)  # shifted, since an offset is never negative


class DecisionLog:
    """Batches of decisions in the order in which they were made, for as long as a label can reach them."""

    def __init__(self, retention: int) -> None:
        self.batches: list[Decisions] = []
        self._retention = retention

    def __len__(self) -> int:
        return sum(len(batch) for batch in self.batches)

    def append(self, decisions: Decisions) -> None:
        if len(decisions):
            expired = bisect_left(self.batches, _first_time(decisions) - self._retention, key=_last_time)
            del self.batches[:expired]
            self.batches.append(decisions)

    def read(self, offsets: Array) -> Iterator[Decisions]:
        """The batches that hold any of these sorted offsets."""
        times = offsets - NEVER
        start = bisect_left(self.batches, times[0], key=_last_time)
        end = bisect_right(self.batches, times[-1], key=_first_time)
        for batch in self.batches[start:end]:
            if np.searchsorted(times, _first_time(batch)) < np.searchsorted(
                times, _last_time(batch), "right"
            ):
                yield batch

    def find(self, ids: Array) -> tuple[Array, Array]:
        """When each id was first scored, or NEVER, and the row number of that decision in the whole log."""
        scored_at = np.full(len(ids), NEVER)
        row_numbers = np.zeros(len(ids), int)
        if self.batches:
            logged_ids = np.concatenate([batch.id_hash for batch in self.batches])
            logged_times = np.concatenate([batch.scored_at for batch in self.batches])
            _, found, rows = np.intersect1d(ids, logged_ids, return_indices=True)
            scored_at[found] = logged_times[rows]
            row_numbers[found] = rows
        return scored_at, row_numbers


def _first_time(decisions: Decisions) -> int:
    return int(decisions.scored_at[0])


def _last_time(decisions: Decisions) -> int:
    return int(decisions.scored_at[-1])
