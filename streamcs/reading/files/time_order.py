"""A stable sort by time that keeps its rows on disk."""

from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from streamcs.columns.container import Format
from streamcs.records.transactions import Transactions

_FORMAT = Format("spool", 1, type(None))
_RUN_BYTES = 32 << 20
_PIECES_PER_RUN = 64


class _Piece(NamedTuple):
    time: int
    offset: int
    position: int
    size: int


class TimeOrder:
    """Sorted runs are written in pieces. Read in the order of their first rows, they merge in little room."""

    def __init__(self, spool: IO[bytes], run_bytes: int = _RUN_BYTES) -> None:
        self._spool, self._run_bytes = spool, run_bytes
        self._run: list[Transactions] = []
        self._pieces: list[_Piece] = []
        self._held_bytes = self._written = self.rows = 0

    def add(self, transactions: Transactions) -> None:
        if not len(transactions):
            return
        self.rows += len(transactions)
        self._run.append(transactions)
        self._held_bytes += sum(array.nbytes for array in transactions.arrays().values())
        if self._held_bytes >= self._run_bytes:
            self._write_run()

    def __iter__(self) -> Iterator[Transactions]:
        self._write_run()
        pieces = sorted(self._pieces)
        held: list[Transactions] = []
        for piece, following in zip(pieces, [*pieces[1:], None], strict=False):
            self._spool.seek(piece.position)
            held.append(Transactions.of(_FORMAT.unpack(self._spool.read(piece.size))[1]))
            # Sorting only once the rows have doubled keeps a shuffled file from costing quadratic time.
            if following and sum(map(len, held[1:])) < len(held[0]):
                continue
            rows = _sorted(held)
            ready = len(rows)
            if following:
                ties = (rows.time == following.time) & (rows.offset < following.offset)
                ready = int(np.count_nonzero((rows.time < following.time) | ties))
            held = [rows[ready:]]
            if ready:
                yield rows[:ready]

    def _write_run(self) -> None:
        if not self._run:
            return
        run = _sorted(self._run)
        self._run, self._held_bytes = [], 0
        self._spool.seek(self._written)
        for piece in run.pieces(max(len(run) // _PIECES_PER_RUN, min(len(run) // 2, 2048), 1)):
            size = self._spool.write(_FORMAT.pack(None, piece.arrays()))
            self._pieces.append(_Piece(int(piece.time[0]), int(piece.offset[0]), self._written, size))
            self._written += size


def _sorted(batches: list[Transactions]) -> Transactions:
    rows = Transactions.concat(batches)
    return rows[np.lexsort((rows.offset, rows.time))]
