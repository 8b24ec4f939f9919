"""A hash table from 64-bit keys to fixed-size rows, in two flat arrays."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamcs.columns.compiled import Array, compiled

ABSENT = -1  # the slot of a key that is not there
_SMALLEST = 1024
_LOAD_BEFORE_REBUILD = 0.75
_LOAD_AFTER_REBUILD = 0.5
_SHARE_KEPT_WHEN_FULL = 0.75


class Table:
    """Look keys up for their slots, and then read or write `rows` there. The key zero is never stored.

    A new row is all zeros. Slots hold until the next `find_or_add`.
    """

    def __init__(
        self, row: np.dtype[Any], most: float = np.inf, worth: Callable[[Array], Array] = np.zeros_like
    ) -> None:
        """With more than `most` live rows, it forgets the quarter whose `worth` is least."""
        self.keys = np.zeros(_SMALLEST, np.uint64)
        self.rows = np.zeros(_SMALLEST, row)
        self.size = 0
        self._most = most
        self._worth = worth

    def find(self, keys: Array) -> Array:
        slots, _ = _probe(self.keys, np.ascontiguousarray(keys), False)
        return self._warmed(slots)

    def find_or_add(self, keys: Array, is_live: Callable[[Array], Array]) -> Array:
        """The slot of each key, made if need be. Rows that are not live give way before the table grows."""
        room = len(self.keys) * _LOAD_BEFORE_REBUILD - self.size
        if self.size > self._most or (len(keys) > room and self._count_absent(keys) > room):
            kept = self._slots_to_keep(is_live)
            self._rebuild(self.keys[kept], self.rows.take(kept), room=int(np.count_nonzero(keys)))
        slots, added = _probe(self.keys, np.ascontiguousarray(keys), True)
        self.size += added
        return self._warmed(slots)

    def arrays(self) -> dict[str, Array]:
        """The keys, and each column of their rows, for storing."""
        used = np.flatnonzero(self.keys)
        columns = {name: self.rows[name][used] for name in self._columns}
        return {"key": self.keys[used], **columns}

    def load(self, arrays: Mapping[str, Array]) -> None:
        """Replace the contents with what `arrays` gave."""
        keys = arrays.get("key", self.keys[:0])  # a new entity has no table
        rows: Any = np.zeros(len(keys), self.rows.dtype)
        for name in self._columns if arrays else ():
            rows[name] = arrays[name]
        self._rebuild(keys, rows, room=0)

    @property
    def _columns(self) -> tuple[str, ...]:
        return self.rows.dtype.names or ()

    def _warmed(self, slots: Array) -> Array:
        """Bring these rows into the processor's cache together. A caller's loop would wait for each."""
        if len(slots) > 1:
            _read_both_ends(self.rows.view(np.uint8), self.rows.itemsize, slots)
        return slots

    def _count_absent(self, keys: Array) -> int:
        """A key that comes twice counts twice."""
        return int(np.count_nonzero(keys[self.find(keys) == ABSENT]))

    def _slots_to_keep(self, is_live: Callable[[Array], Array]) -> Array:
        live = np.flatnonzero((self.keys != 0) & is_live(self.rows))
        if len(live) <= self._most:
            return live
        worth = self._worth(self.rows)[live]
        forgotten = len(live) - int(self._most * _SHARE_KEPT_WHEN_FULL)
        most_worth_forgotten = np.partition(worth, forgotten - 1)[forgotten - 1]
        return np.asarray(live[worth > most_worth_forgotten])

    def _rebuild(self, keys: Array, rows: Array, room: int) -> None:
        capacity = max(_SMALLEST, int((len(keys) + room) / _LOAD_AFTER_REBUILD))
        self.keys = np.zeros(capacity, np.uint64)
        self.rows = np.zeros(capacity, rows.dtype)
        slots, self.size = _probe(self.keys, keys, True)
        assign(self.rows, slots, rows)


def assign(rows: Array, chosen: Array, values: Array) -> None:
    """A quicker `rows[chosen] = values`, since NumPy moves plain bytes several times faster than fields."""
    plain_bytes = f"V{rows.itemsize}"
    rows.view(plain_bytes)[chosen] = values.view(plain_bytes)


@compiled
def _probe(table: Array, keys: Array, insert: bool) -> tuple[Array, int]:
    """Linear probing. Returns each key's slot, and how many keys were inserted."""
    slots = np.full(len(keys), ABSENT, np.int64)
    added = 0
    # With no branch between them, these first looks all wait for memory at once.
    is_at_home = np.empty(len(keys), np.bool_)
    for row, key in enumerate(keys):
        is_at_home[row] = table[key % np.uint64(len(table))] == key
    for row, key in enumerate(keys):
        if key == 0:
            continue
        slot = np.int64(key % np.uint64(len(table)))
        while not is_at_home[row] and table[slot] != 0 and table[slot] != key:
            slot = slot + 1 if slot + 1 < len(table) else np.int64(0)
        if insert and table[slot] == 0:
            table[slot] = key
            added += 1
        if table[slot] == key:
            slots[row] = slot
    return slots, added


@compiled
def _read_both_ends(content: Array, row_bytes: int, slots: Array) -> int:
    """The sum is of no use, but without it the compiler would drop the reads."""
    total = 0
    for slot in slots:
        start = max(slot, 0) * row_bytes
        total += content[start] + content[start + row_bytes - 1]
    return total
