"""Named sets of keyed hashes, in which an entry holds for a stretch of time."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.columns.hashing import Hasher
from streamcs.columns.table import Table
from streamcs.columns.units import NEVER
from streamcs.errors import InputError
from streamcs.reading.conditions.grammar import LIST_NAME
from streamcs.reading.values.text import as_key

_ROW = np.dtype([("since", "<i8"), ("until", "<i8")])


@dataclass(frozen=True)
class Entries(Columns):
    """A change to a list. The last row on a key stands, and one that never holds is a removal."""

    key: Array
    since: Array
    until: Array

    @classmethod
    def adding(cls, values: pa.Array, hasher: Hasher, since: Any = -NEVER, until: Any = NEVER) -> Self:
        keys = hasher(as_key(values))
        return cls(keys, *(np.full(len(keys), time, np.int64) for time in (since, until)))[keys != 0]

    @classmethod
    def none(cls) -> Self:
        return cls(np.empty(0, np.uint64), np.empty(0, np.int64), np.empty(0, np.int64))

    def removed(self) -> Self:
        return self.having(since=np.zeros_like(self.since), until=np.zeros_like(self.until))


class Lists(dict[str, Table]):
    def change(self, name: str, entries: Entries, now: int = -NEVER) -> None:
        """Entries that had expired by `now` may be forgotten."""
        table = self.setdefault(name, Table(_ROW))
        slots = table.find_or_add(entries.key, lambda rows: rows["until"] > np.maximum(rows["since"], now))
        table.rows["since"][slots], table.rows["until"][slots] = entries.since, entries.until

    def holds(self, name: str, keys: Array, at: Array) -> Array:
        rows = self.windows(name, keys)
        return np.asarray((rows["since"] <= at) & (at < rows["until"]))

    def windows(self, name: str, keys: Array) -> Array:
        """When each key holds. A list that is not there is empty."""
        rows = np.zeros(len(keys), _ROW)
        if table := self.get(name):
            slots = table.find(keys)
            rows[slots >= 0] = table.rows.take(slots[slots >= 0])
        return rows

    def entries(self, name: str, now: int = -NEVER) -> Entries:
        entries = Entries.of(self.get(name, Table(_ROW)).arrays())
        return entries[entries.until > np.maximum(entries.since, now)]

    def difference(self, name: str, wanted: Entries, now: int) -> Entries:
        """The least change that leaves just these entries."""
        (target := Lists()).change(name, wanted)
        held, wanted = self.entries(name, now), target.entries(name, now)
        rows, is_gone = self.windows(name, wanted.key), target.windows(name, held.key)["until"] <= max(now, 0)
        is_new = (rows["since"] != wanted.since) | (rows["until"] != wanted.until)
        return Entries.concat([held[is_gone].removed(), wanted[is_new]])


def list_name(given: str) -> str:
    if not re.fullmatch(LIST_NAME, name := given.removeprefix("@")):
        raise InputError("A list's name is up to 100 letters, digits, '_' or '-'.")
    return name
