"""How closely a transaction resembles the latest frauds, or the latest legitimate ones, of its entity."""

import numpy as np

from streamcs.compiled import Array, compiled
from streamcs.features.clock import IDLE_LIMIT
from streamcs.features.signature import differing
from streamcs.features.table import ABSENT, Table

REMEMBERED = 8
# A row is the clock at its last change, how many signatures it holds, and those, newest first.
_TOUCHED, _HELD, _FIRST = range(3)


class Likeness(Table):
    """The last few signatures of one verdict, for each key."""

    def __init__(self, words: int) -> None:
        # One plain array, so that a single compiled loop serves every width.
        super().__init__(np.dtype([("words", "<i8", (_FIRST + REMEMBERED * words,))]))

    def compare(self, told: tuple[Array, ...], clock: Array, asked: tuple[Array, ...]) -> Array:
        """For each asked row, the fewest fields in which it differs from a remembered one.

        `told` is keys, times, signatures, and 1 to remember or -1 to take back. `asked` is keys,
        signatures, and how many told rows each may see. `clock` is before and after each told row.
        """
        horizon = clock[0] - IDLE_LIMIT
        taught = self.claim(told[0] * (told[-1] != 0), lambda rows: rows["words"][:, _TOUCHED] >= horizon)
        return _compare(self.rows["words"], taught, told[1:], clock, self.find(asked[0]), asked[1:])


@compiled
def _compare(
    rows: Array, taught: Array, told: tuple[Array, ...], clock: Array, slots: Array, asked: tuple[Array, ...]
) -> Array:
    (their_time, their_signatures, change), (signatures, known) = told, asked
    fewest, done = np.full(len(slots), np.nan, np.float32), 0
    for row in range(len(slots) + 1):
        while done < (known[row] if row < len(slots) else len(taught)):
            if taught[done] != ABSENT:
                _update(
                    rows,
                    taught[done],
                    their_signatures,
                    done,
                    change[done],
                    their_time[done],
                    clock[done + 1],
                )
            done += 1
        slot = slots[row] if row < len(slots) else ABSENT
        if slot != ABSENT and rows[slot, _HELD] and rows[slot, _TOUCHED] >= clock[done] - IDLE_LIMIT:
            fewest[row] = _nearest(rows, slot, signatures, row)[0]
    return fewest


@compiled
def _update(rows: Array, slot: int, signatures: Array, row: int, change: int, time: int, now: int) -> None:
    words = signatures.shape[1]
    if rows[slot, _TOUCHED] < now - IDLE_LIMIT:
        rows[slot, _HELD] = 0
    rows[slot, _TOUCHED], held = max(now, time), rows[slot, _HELD]
    if change > 0:
        for at in range(rows.shape[1] - 1, _FIRST + words - 1, -1):
            rows[slot, at] = rows[slot, at - words]
        for word in range(words):
            rows[slot, _FIRST + word] = signatures[row, word]
        rows[slot, _HELD] = min(held + 1, REMEMBERED)
    elif held:
        distance, start = _nearest(rows, slot, signatures, row)
        if not distance:
            for at in range(start, rows.shape[1] - words):
                rows[slot, at] = rows[slot, at + words]
            rows[slot, _HELD] = held - 1


@compiled
def _nearest(rows: Array, slot: int, signatures: Array, row: int) -> tuple[int, int]:
    """The distance to the nearest remembered signature, and where that one starts."""
    words, best = signatures.shape[1], (1 << 30, 0)
    for start in range(_FIRST, _FIRST + rows[slot, _HELD] * words, words):
        distance = 0
        for word in range(words):
            distance += differing(np.uint64(rows[slot, start + word]), signatures[row, word])
        if distance < best[0]:
            best = (distance, start)
    return best
