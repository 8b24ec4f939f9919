"""The engine's stand-in for the decisions topic. A decision's offset in it is the time when it was made."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np

from streamcs.columns.batch import append_joining
from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER
from streamcs.records.decisions import Decisions

_LATEST_JOINED = 32


class Shelved(Protocol):
    """A batch that is on disk. Its size and its times are known without reading it."""

    @property
    def scored_at(self) -> tuple[int, int]:
        """Of its first decision and of its last."""

    @property
    def time(self) -> tuple[int, int]:
        """The earliest and the latest of its transactions' own times."""

    @property
    def id_hash(self) -> Array: ...

    def __len__(self) -> int: ...

    def fetch(self) -> Decisions: ...


Piece = Decisions | Shelved


def log_offsets(decisions: Decisions) -> Array:
    return np.asarray(decisions.scored_at + NEVER)  # shifted, since an offset is never negative


def fetched(piece: Piece) -> Decisions:
    return piece if isinstance(piece, Decisions) else piece.fetch()


class DecisionLog:
    """Batches of decisions, in the order in which they were made. The older ones may be shelved."""

    def __init__(self, pieces: Iterable[Piece] = ()) -> None:
        self.pieces = list(pieces)
        self._rows = sum(map(len, self.pieces))

    def __len__(self) -> int:
        return self._rows

    @property
    def batches(self) -> list[Decisions]:
        """All of it, in memory."""
        return list(map(fetched, self.pieces))

    def append(self, decisions: Decisions) -> None:
        latest = self.pieces[-_LATEST_JOINED:]
        in_memory = [piece for piece in latest if isinstance(piece, Decisions)]
        if len(in_memory) == len(latest):
            append_joining(in_memory, decisions)
            self.pieces[-_LATEST_JOINED:] = in_memory
        elif len(decisions):
            self.pieces.append(decisions)
        self._rows += len(decisions)

    def take(self, scored_by: int) -> list[Piece]:
        """Remove and return the decisions of up to this time."""
        whole = bisect_right(self.pieces, scored_by, key=_last_time)
        taken = self.pieces[:whole]
        del self.pieces[:whole]
        if self.pieces and _first_time(self.pieces[0]) <= scored_by:
            batch = fetched(self.pieces[0])
            count = int(np.searchsorted(batch.scored_at, scored_by, "right"))
            taken.append(batch[:count])
            self.pieces[0] = batch[count:]
        self._rows -= sum(map(len, taken))
        return taken

    def tail(self, rows: int) -> "DecisionLog":
        """A log of the last so many."""
        pieces = []
        for piece in reversed(self.pieces):
            if rows <= 0:
                break
            pieces.append(piece if len(piece) <= rows else fetched(piece)[-rows:])
            rows -= len(piece)
        return DecisionLog(reversed(pieces))

    def thin_latest(self, is_kept: Array) -> None:
        """Of the latest decisions, one for each of these flags, keep only some."""
        latest = fetched(self.pieces.pop())
        self._rows -= len(latest)
        self.append(latest[np.append(np.ones(len(latest) - len(is_kept), bool), is_kept)])

    def read(self, offsets: Array) -> Iterator[Decisions]:
        """The batches that hold any of these sorted offsets."""
        return map(fetched, self._pieces_at(offsets))

    def ids_at(self, offsets: Array) -> Array:
        """The hashes of the ids in those batches, in their order."""
        return np.concatenate([np.empty(0, np.uint64), *(one.id_hash for one in self._pieces_at(offsets))])

    def dated(self, earliest: int, latest: int) -> Iterator[Decisions]:
        """The batches that may have a transaction whose own time is between these."""
        for piece in self.pieces:
            if np.min(piece.time) <= latest and np.max(piece.time) >= earliest:
                yield fetched(piece)

    def _pieces_at(self, offsets: Array) -> Iterator[Piece]:
        if not len(offsets):
            return
        times = offsets - NEVER
        start = bisect_left(self.pieces, times[0], key=_last_time)
        end = bisect_right(self.pieces, times[-1], key=_first_time)
        for piece in self.pieces[start:end]:
            if times.searchsorted(_first_time(piece)) < times.searchsorted(_last_time(piece), "right"):
                yield piece


def _first_time(piece: Piece) -> int:
    return int(piece.scored_at[0])


def _last_time(piece: Piece) -> int:
    return int(piece.scored_at[-1])
