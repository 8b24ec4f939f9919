"""Reads one save of a state. Only its head is read at once, and the rest when it is asked for."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.occurrences import last_of_each, matches
from streamcs.errors import InputError
from streamcs.labelling.cases import CASE
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Labels
from streamcs.store.database import Database, as_json
from streamcs.store.formats import HEAD, SNAPSHOT, STANDING, Entry, Head, Logged, Standing, unpacked_labels

_SEEN = "run BETWEEN ? AND ?"


class Run:
    """A save, which sees its own rows and those of the runs from its `base` on."""

    def __init__(self, database: Database, number: int, base: int, token: str) -> None:
        self.database = database
        self.number = number
        self.base = base
        self.token = token  # a number is used again after `undo`, and a token never

    @classmethod
    def named(cls, database: Database, fact: str) -> Self | None:
        """The "current" one, or the "previous" one, to which `undo` would go."""
        with database.reading():
            rows = database.rows("SELECT run, base, token FROM runs WHERE run = ?", database.fact(fact))
        return cls(database, *rows[0]) if rows else None

    @cached_property
    def head(self) -> Head:
        return HEAD.unpack(self._value("SELECT head FROM runs WHERE run = ?", self.number))[0]

    def standing(self) -> Standing:
        return STANDING.unpack(self._value("SELECT data FROM standings WHERE run = ?", self.number))[0]

    def carries_on_from(self, token: str) -> bool:
        query = f"SELECT 1 FROM runs WHERE token = ? AND {_SEEN}"
        return bool(self.database.value(query, token, *self._seen))

    def snapshot(self) -> dict[str, Any]:
        parts = self.database.rows("SELECT data FROM snapshots WHERE run = ? ORDER BY part", self.number)
        return SNAPSHOT.unpack(b"".join(data for (data,) in parts))[1]

    def member(self, name: str) -> bytes:
        query = f"SELECT data FROM members WHERE name = ? AND {_SEEN} ORDER BY run DESC"
        return bytes(self._value(query, name, *self._seen))

    def shelves(self) -> list["Shelf"]:
        """The batches of its log, in order. The first may begin with decisions that have left it."""
        columns = "first, rows, first_scored_at, last_scored_at, earliest, latest"
        query = f"SELECT {columns} FROM decisions WHERE first + rows > ? AND {_SEEN} ORDER BY first"
        rows = self.database.rows(query, self.head.first_logged, *self._seen)
        return [Shelf(self, row[0], row[1], scored_at=row[2:4], time=row[4:]) for row in rows]

    def of_shelf(self, first: int, column: str) -> bytes:
        query = f"SELECT {column} FROM decisions WHERE first = ? AND {_SEEN}"
        return bytes(self._value(query, first, *self._seen))

    def logged_from(self, number: int) -> Iterator[Logged]:
        """The batch with this decision, and those after it, on into the journal. Read in one transaction."""
        query = f"SELECT max(first) FROM decisions WHERE first <= ? AND {_SEEN}"
        start = self.database.value(query, number, *self._seen) or 0
        query = f"SELECT first FROM decisions WHERE first >= ? AND first + rows > ? AND {_SEEN} ORDER BY 1"
        for (first,) in self.database.rows(query, start, number, *self._seen):
            yield Logged.unpack(self.of_shelf(first, "data"))
        query = (
            "SELECT first + rows, data FROM journal WHERE run = ? AND first + rows > ? ORDER BY 1 LIMIT 64"
        )
        while entries := self.database.rows(query, self.number, number):
            for end, data in entries:
                number = end
                yield Logged.unpack(data)

    def scored_at(self, number: int) -> int | None:
        """When this decision was made, if the run has it."""
        for period, decisions in self.logged_from(number):
            return int(decisions.scored_at[number - period.first_decision])
        return None

    def labels_after(self, number: int, most: int) -> list[tuple[int, Labels]]:
        """Batches of the labels that came from outside the console, each with its number."""
        query = f"SELECT number, data FROM labels WHERE number > ? AND {_SEEN} ORDER BY number LIMIT ?"
        rows = self.database.rows(query, number, *self._seen, most)
        return [(its_number, unpacked_labels(data)) for its_number, data in rows]

    def journal(self) -> Iterator[Entry]:
        """What a server has committed since this save."""
        query = "SELECT rows, data FROM journal WHERE run = ? ORDER BY number"
        for rows, data in self.database.rows(query, self.number):
            yield Logged.unpack(data) if rows else unpacked_labels(data)

    def journal_end(self) -> int:
        last = self.database.value("SELECT max(number) FROM journal WHERE run = ?", self.number)
        return int(last or self.head.journal_end)

    def cases(self, ids: Array) -> Array:
        """Each id's case, which is blank if there is none."""
        wanted = as_json(np.sort(ids.astype(np.int64)).tolist())
        found_ids, found = self._cases("AND id IN (SELECT value FROM json_each(?))", wanted)
        cases = np.zeros(len(ids), CASE)
        if len(found):
            rows, positions = matches(ids, found_ids)
            cases[rows] = found[positions]
        return cases

    def all_cases(self) -> tuple[Array, Array]:
        """The sorted ids, and their cases."""
        return self._cases("")

    @property
    def _seen(self) -> tuple[int, int]:
        return self.base, self.number

    def _cases(self, condition: str, *values: Any) -> tuple[Array, Array]:
        query = f"SELECT id, data FROM cases WHERE {_SEEN} {condition} ORDER BY id, run"
        rows = self._rows(query, *self._seen, *values)
        ids = np.fromiter((id for id, _ in rows), np.int64, len(rows)).view(np.uint64)
        cases = np.frombuffer(b"".join([data for _, data in rows]), CASE)
        if len(ids) < 2:
            return ids, cases
        latest = last_of_each(ids)
        return ids[latest], cases[latest]

    def _value(self, query: str, *values: Any) -> Any:
        rows = self._rows(query, *values)
        if not rows or rows[0][0] is None:
            raise self._replaced()
        return rows[0][0]

    def _rows(self, query: str, *values: Any) -> list[Any]:
        """A run that is gone never comes back, so one that is there afterwards was there for the query."""
        rows = self.database.rows(query, *values)
        if self.database.value("SELECT token FROM runs WHERE run = ?", self.number) != self.token:
            raise self._replaced()
        return rows

    def _replaced(self) -> InputError:
        return InputError(f"{self.database.name} no longer has what was loaded from it. Load it again.")


@dataclass(frozen=True)
class Shelf:
    """A batch of a run's log, as a `Shelved`."""

    run: Run
    first: int
    rows: int
    scored_at: tuple[int, int]
    time: tuple[int, int]

    def __len__(self) -> int:
        return self.rows

    @property
    def id_hash(self) -> Array:
        return np.frombuffer(self.run.of_shelf(self.first, "ids"), "<u8")

    def fetch(self) -> Decisions:
        return Logged.unpack(self.run.of_shelf(self.first, "data")).decisions
