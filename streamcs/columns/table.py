"""A hash table from 64-bit keys to fixed-size rows, in two flat arrays."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamcs.columns.compiled import Array, compiled

_SMALLEST = 1024
_FULLEST = 0.75
_AFTER_REBUILD = 0.5
ABSENT = -1


class Table:
    """New rows are zeroed. Slots hold until the next `find_or_add`.

    With more than `most` live rows, it forgets the quarter whose `worth` is least.
    """

    def __init__(
        self, row: np.dtype[Any], most: float = np.inf, worth: Callable[[Array], Array] = np.zeros_like
    ) -> None:
        self._most, self._worth = most, worth
        self.keys = np.zeros(_SMALLEST, np.uint64)
        self.rows = np.zeros(_SMALLEST, row)
        self.size = 0

    def find(self, keys: Array) -> Array:
        return _probe(self.keys, np.ascontiguousarray(keys), False)[0]

    def find_or_add(self, keys: Array, is_live: Callable[[Array], Array]) -> Array:
        """The slot of each key, made if need be. Rows that are not live give way before the table grows."""
        if self.size + len(keys) > len(self.keys) * _FULLEST or self.size > self._most:
            kept = np.flatnonzero((self.keys != 0) & is_live(self.rows))
            if len(kept) > self._most:
                worth, lost = self._worth(self.rows)[kept], len(kept) - int(self._most * 0.75)
                kept = kept[worth > np.partition(worth, lost - 1)[lost - 1]]
            self._rebuild(self.keys[kept], self.rows.take(kept), len(keys))
        slots, added = _probe(self.keys, np.ascontiguousarray(keys), True)
        self.size += added
        return slots

    def arrays(self) -> dict[str, Array]:
        used = np.flatnonzero(self.keys)
        return {"key": self.keys[used], **{name: self.rows[name][used] for name in self._columns}}

    def load(self, arrays: Mapping[str, Array]) -> None:
        keys = arrays.get("key", self.keys[:0])  # a new entity has no table
        rows: Any = np.zeros(len(keys), self.rows.dtype)
        for name in arrays.keys() & self._columns:  # an older release stored fewer
            rows[name] = arrays[name]
        self._rebuild(keys, rows, 0)

    @property
    def _columns(self) -> tuple[str, ...]:
        return self.rows.dtype.names or ()

    def _rebuild(self, keys: Array, rows: Array, room: int) -> None:
        capacity = max(_SMALLEST, int((len(keys) + room) / _AFTER_REBUILD))
        self.keys = np.zeros(capacity, np.uint64)
        self.rows = np.zeros(capacity, rows.dtype)
        slots, self.size = _probe(self.keys, keys, True)
        self.rows.put(slots, rows)


@compiled
def _probe(table: Array, keys: Array, insert: bool) -> tuple[Array, int]:
    slots, added = np.full(len(keys), ABSENT, np.int64), 0
    for row, key in enumerate(keys):
        if key == 0:
            continue
        slot = np.int64(key % np.uint64(len(table)))
        while table[slot] != 0 and table[slot] != key:
            slot = slot + 1 if slot + 1 < len(table) else np.int64(0)
        if insert and table[slot] == 0:
            table[slot] = key
            added += 1
        if table[slot] == key:
            slots[row] = slot
    return slots, added
