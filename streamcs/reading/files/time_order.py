"""A stable sort by time that keeps its rows on disk."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import IO, NamedTuple

import numpy as np

from streamcs.columns.container import Format
from streamcs.records.transactions import Transactions

_FORMAT = Format("spool", 1, type(None))
_RUN_BYTES = 32 << 20
_PIECES_PER_RUN = 64
_USUAL_PIECE_ROWS = 2048


class _Piece(NamedTuple):
    """Some sorted rows in the spool. Pieces compare by their first rows."""

    first_time: int
    first_offset: int
    position: int
    size: int


class TimeOrder:
    """Sorts transactions by time, with few of them in memory.

    Add transactions in any order, and iterate for them in time order.

    They are sorted in runs that fit in memory, and each run is written in pieces. When the pieces are read in
    the order of their first rows, the runs merge with little in memory at a time.
    """

    def __init__(self, spool: IO[bytes], run_bytes: int = _RUN_BYTES) -> None:
        self.rows = 0
        self._spool = spool
        self._spool_bytes = 0
        self._pieces: list[_Piece] = []
        self._run: list[Transactions] = []
        self._run_bytes = 0
        self._most_run_bytes = run_bytes

    def add(self, transactions: Transactions) -> None:
        if not len(transactions):
            return
        self.rows += len(transactions)
        self._run.append(transactions)
        self._run_bytes += sum(array.nbytes for array in transactions.arrays().values())
        if self._run_bytes >= self._most_run_bytes:
            self._write_run()

    def __iter__(self) -> Iterator[Transactions]:
        self._write_run()
        pieces = sorted(self._pieces)
        waiting: list[Transactions] = []
        for piece, next_piece in zip_longest(pieces, pieces[1:]):
            waiting.append(self._read(piece))
            # Sorting only once the rows have doubled keeps a shuffled file from costing quadratic time.
            if next_piece and sum(map(len, waiting[1:])) < len(waiting[0]):
                continue
            rows = _sorted(waiting)
            ready = _count_before(rows, next_piece) if next_piece else len(rows)
            waiting = [rows[ready:]]
            if ready:
                yield rows[:ready]

    def _read(self, piece: _Piece) -> Transactions:
        self._spool.seek(piece.position)
        _, arrays = _FORMAT.unpack(self._spool.read(piece.size))
        return Transactions.of(arrays)

    def _write_run(self) -> None:
        if not self._run:
            return
        run = _sorted(self._run)
        self._run = []
        self._run_bytes = 0
        piece_rows = max(len(run) // _PIECES_PER_RUN, min(len(run) // 2, _USUAL_PIECE_ROWS), 1)
        self._spool.seek(self._spool_bytes)
        for rows in run.pieces(piece_rows):
            size = self._spool.write(_FORMAT.pack(None, rows.arrays()))
            self._pieces.append(_Piece(int(rows.time[0]), int(rows.offset[0]), self._spool_bytes, size))
            self._spool_bytes += size


def _sorted(batches: list[Transactions]) -> Transactions:
    rows = Transactions.concat(batches)
    return rows[np.lexsort((rows.offset, rows.time))]


def _count_before(rows: Transactions, piece: _Piece) -> int:
    wins_tie = (rows.time == piece.first_time) & (rows.offset < piece.first_offset)
    return int(np.count_nonzero((rows.time < piece.first_time) | wins_tie))
