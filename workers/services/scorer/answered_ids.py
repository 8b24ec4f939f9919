"""The ids that a partition has lately answered at the gateway, so that a retry is not decided again."""

from collections.abc import Mapping

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.occurrences import first_of_each
from streamcs.columns.table import Table
from streamcs.records.transactions import Mark
from streamcs.scoring.retries import WINDOW


class AnsweredIds:
    """Tells a request for an id that has had its answer from a new one.

    Each id is remembered for `WINDOW` after it was first asked about.
    """

    def __init__(self) -> None:
        self._table = Table(np.dtype([("until", "<i8")]))

    def __len__(self) -> int:
        return self._table.size

    def retries(self, id_hash: Array, marks: Array, now: Array) -> Array:
        """Which of these transactions ask about an id again. The others that ask are remembered."""
        asks: Array = (marks & Mark.ASKED) != 0
        if not asks.any():
            return asks
        slots = self._table.find_or_add(id_hash * asks, lambda rows: rows["until"] > now[0])
        until = self._table.rows["until"]
        first_tries = first_of_each(id_hash, asks & (until[slots] <= now))
        until[slots[first_tries]] = now[first_tries] + WINDOW
        is_retry = asks.copy()
        is_retry[first_tries] = False
        return is_retry

    def first_asked_at(self, id_hash: Array) -> Array:
        """When each of these ids, which are remembered, was first asked about."""
        return np.asarray(self._table.rows["until"][self._table.find(id_hash)] - WINDOW)

    def arrays(self) -> dict[str, Array]:
        return nest("requests", self._table.arrays())

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._table.load(part("requests", arrays))
