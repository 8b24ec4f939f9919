"""The ids that a partition has lately answered at the gateway, so that a retry is not decided again."""

from collections.abc import Mapping

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.table import Table
from streamcs.columns.units import HOUR
from streamcs.labelling.duplicates import first_of_each
from streamcs.records.transactions import Mark, Transactions

from ..kafka.records import Records
from ..messages.answers import HEADER

WINDOW = HOUR


def marked(transactions: Transactions, records: Records) -> Transactions:
    """Those that came through the gateway are asked."""
    if not (is_asked := records.with_header(HEADER)).any():
        return transactions
    return transactions.having(marks=transactions.marks | is_asked * np.uint8(Mark.ASKED))


class Requests:
    def __init__(self) -> None:
        self._answered = Table(np.dtype([("until", "<i8")]))

    def retries(self, id_hash: Array, marks: Array, now: Array) -> Array:
        """Which rows ask again. The others that ask are remembered."""
        if not (is_retry := (marks & Mark.ASKED) != 0).any():
            return np.asarray(is_retry)
        slots = self._answered.find_or_add(id_hash * is_retry, lambda rows: rows["until"] > now[0])
        until = self._answered.rows["until"]
        first = first_of_each(id_hash, is_retry & (until[slots] <= now))
        until[slots[first]], is_retry[first] = now[first] + WINDOW, False
        return np.asarray(is_retry)

    def arrays(self) -> dict[str, Array]:
        return nest("requests", self._answered.arrays())

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._answered.load(part("requests", arrays))
