"""Named sets of keyed hashes, in which an entry holds for a stretch of time."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.columns.hashing import BLANK, Hasher
from streamcs.columns.table import ABSENT, Table
from streamcs.columns.units import NEVER
from streamcs.errors import InputError, suggestion
from streamcs.reading.conditions.grammar import LIST_NAME
from streamcs.reading.conditions.matching import FieldKeys, entry_keys, patterns_among
from streamcs.reading.conditions.spellings import usual_spelling
from streamcs.reading.values.text import as_exact_key

_WINDOW = np.dtype([("since", "<i8"), ("until", "<i8")])


@dataclass(frozen=True)
class ListEntries(Columns):
    """A change to a list. The last row on a key stands, and one that never holds is a removal."""

    key: Array
    since: Array
    until: Array

    @classmethod
    def adding(
        cls, values: pa.Array, hasher: Hasher, since: Array | int = -NEVER, until: Array | int = NEVER
    ) -> Self:
        """The times are for all the values, or one for each."""
        keys, rows = entry_keys(values, hasher)
        all_since = np.full(len(values), since, np.int64)
        all_until = np.full(len(values), until, np.int64)
        return cls(keys, all_since[rows], all_until[rows])

    @classmethod
    def removing(cls, values: pa.Array, hasher: Hasher) -> Self:
        """Earlier releases stored a value as it was written, or in its usual spelling. Those go too."""
        former_keys = np.append(hasher(as_exact_key(values)), hasher(usual_spelling(values)))
        keys = np.union1d(entry_keys(values, hasher).keys, former_keys)
        keys = keys[keys != BLANK]
        return cls(keys, since=np.zeros(len(keys), np.int64), until=np.zeros(len(keys), np.int64))

    @classmethod
    def none(cls) -> Self:
        return cls(np.empty(0, np.uint64), np.empty(0, np.int64), np.empty(0, np.int64))

    def removed(self) -> Self:
        """The change that takes these entries off a list."""
        return self.having(since=np.zeros_like(self.since), until=np.zeros_like(self.until))


class _List(Table):
    """Each key's window of time, and the patterns that may be among the keys."""

    def __init__(self) -> None:
        super().__init__(_WINDOW)
        self.patterns = set[int]()


class Lists(dict[str, _List]):
    """The lists by name. One that is not there is empty."""

    def change(self, name: str, entries: ListEntries, now: int = -NEVER) -> None:
        """Makes the list if need be. Entries that had expired by `now` may be forgotten."""

        def is_live(windows: Array) -> Array:
            return np.asarray(windows["until"] > np.maximum(windows["since"], now))

        table = self.setdefault(name, _List())
        slots = table.find_or_add(entries.key, is_live)
        table.rows["since"][slots] = entries.since
        table.rows["until"][slots] = entries.until
        table.patterns |= patterns_among(entries.key)

    def has_match(self, name: str, field: FieldKeys, at: Array) -> Array:
        """Whether the list holds each row's value, in any of its spellings, at that row's time."""
        is_match = np.zeros(len(at), bool)
        for keys in self.candidates(name, field):
            is_match |= self.holds(name, keys, at)
        return is_match

    def candidates(self, name: str, field: FieldKeys) -> list[Array]:
        """The keys under which this list may hold a field's values."""
        return list(field.candidates(self[name].patterns)) if name in self else []

    def holds(self, name: str, keys: Array, at: Array) -> Array:
        windows = self.windows(name, keys)
        return np.asarray((windows["since"] <= at) & (at < windows["until"]))

    def windows(self, name: str, keys: Array) -> Array:
        """From when and until when each key holds. Both are zero if it never does."""
        windows = np.zeros(len(keys), _WINDOW)
        if name in self:
            slots = self[name].find(keys)
            is_found = slots != ABSENT
            windows[is_found] = self[name].rows.take(slots[is_found])
        return windows

    def entries(self, name: str, now: int = -NEVER) -> ListEntries:
        """Those that have not expired by `now`."""
        entries = ListEntries.of(self.get(name, _List()).arrays())
        return entries[entries.until > np.maximum(entries.since, now)]

    def difference(self, name: str, wanted: ListEntries, now: int) -> ListEntries:
        """The least change that leaves just these entries."""
        target = Lists()
        target.change(name, wanted)
        held = self.entries(name, now)
        is_unwanted = target.windows(name, held.key)["until"] <= max(now, 0)

        wanted = target.entries(name, now)
        present = self.windows(name, wanted.key)
        is_new = (present["since"] != wanted.since) | (present["until"] != wanted.until)
        return ListEntries.concat([held[is_unwanted].removed(), wanted[is_new]])


def list_name(given: str) -> str:
    """A list's name as it is stored, which is without the @ that a rule puts before it."""
    name = given.removeprefix("@")
    if not re.fullmatch(LIST_NAME, name):
        raise InputError("A list's name is up to 100 letters, digits, '_' or '-'.")
    return name


def refuse_misspelt_name(name: str, existing: Collection[str]) -> None:
    """A slip would make a new list that no rule uses, and so block nothing."""
    if name in existing:
        return
    hint = suggestion(name, existing, cutoff=0.75) or suggestion(name.lower(), existing, cutoff=0.75)
    if hint:
        raise InputError(
            f"There is no list {name!r}.{hint} To make it all the same: streamcs lists add --new"
        )
