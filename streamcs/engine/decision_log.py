"""A driver's stand-in for the decision log. A decision's place in it is the time at which it was made."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER
from streamcs.records.decisions import Decisions


class DecisionLog:
    def __init__(self, retention: int) -> None:
        self.batches: list[Decisions] = []
        self._retention = retention

    def keep(self, decisions: Decisions) -> None:
        if len(decisions):
            del self.batches[: bisect_left(self.batches, decisions.scored_at[0] - self._retention, key=_last)]
            self.batches.append(decisions)

    def column(self, name: str, dtype: type) -> Array:
        return np.concatenate([np.empty(0, dtype), *(getattr(batch, name) for batch in self.batches)])

    @staticmethod
    def places(decisions: Decisions) -> Array:
        return np.asarray(decisions.scored_at + NEVER)  # a place is never negative

    def recall(self, places: Array) -> Iterator[Decisions]:
        times = places - NEVER
        start = bisect_left(self.batches, times[0], key=_last)
        for batch in self.batches[start : bisect_right(self.batches, times[-1], key=_first)]:
            if np.searchsorted(times, _first(batch)) < np.searchsorted(times, _last(batch), "right"):
                yield batch


def _first(decisions: Decisions) -> int:
    return int(decisions.scored_at[0])


def _last(decisions: Decisions) -> int:
    return int(decisions.scored_at[-1])
