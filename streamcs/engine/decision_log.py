"""The engine's stand-in for the decisions topic. A decision's offset in it is the time when it was made."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

import numpy as np

from streamcs.columns.batch import append_joining
from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER
from streamcs.records.decisions import Decisions

_LOADED_BATCH = 2_048  # a stored log is cut up, so that a look-up reads little


def log_offsets(decisions: Decisions) -> Array:
    return np.asarray(decisions.scored_at + NEVER)  # shifted, since an offset is never negative


class DecisionLog:
    """Batches of decisions, in the order in which they were made."""

    def __init__(self, logged: Decisions | None = None) -> None:
        self.batches = list(logged.pieces(_LOADED_BATCH)) if logged else []
        self._rows = len(logged) if logged else 0

    def __len__(self) -> int:
        return self._rows

    def append(self, decisions: Decisions) -> None:
        append_joining(self.batches, decisions)
        self._rows += len(decisions)

    def take(self, scored_by: int) -> list[Decisions]:
        """Remove and return the decisions of up to this time."""
        whole = bisect_right(self.batches, scored_by, key=_last_time)
        taken = self.batches[:whole]
        del self.batches[:whole]
        if self.batches and _first_time(self.batches[0]) <= scored_by:
            count = int(np.searchsorted(self.batches[0].scored_at, scored_by, "right"))
            taken.append(self.batches[0][:count])
            self.batches[0] = self.batches[0][count:]
        self._rows -= sum(map(len, taken))
        return taken

    def thin_latest(self, is_kept: Array) -> None:
        """Of the latest decisions, one for each of these flags, keep only some."""
        latest = self.batches.pop()
        self._rows -= len(latest)
        self.append(latest[np.append(np.ones(len(latest) - len(is_kept), bool), is_kept)])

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

    def positions_of(self, ids: Array) -> Array:
        """Where in the log each of these distinct ids first stands, or zero if it does not."""
        positions = np.zeros(len(ids), int)
        if self.batches:
            logged_ids = np.concatenate([batch.id_hash for batch in self.batches])
            _, found, rows = np.intersect1d(ids, logged_ids, return_indices=True)
            positions[found] = rows
        return positions


def _first_time(decisions: Decisions) -> int:
    return int(decisions.scored_at[0])


def _last_time(decisions: Decisions) -> int:
    return int(decisions.scored_at[-1])
