"""The SQLite database that holds a local state: its tables, and its transactions."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

import msgspec

from streamcs.errors import FormatError

VERSION = 1
_APPLICATION = 0x53435331  # tells a state from any other SQLite file
_SECONDS_TO_WAIT = 60

# A row with a `run` belongs to that save, and is seen by the later ones that carry on from it.
_TABLES = f"""
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {VERSION};
CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID;
CREATE TABLE runs (run INTEGER PRIMARY KEY, base INTEGER, token TEXT, head BLOB);
CREATE TABLE standings (run INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE snapshots (run INTEGER, part INTEGER, data BLOB, PRIMARY KEY (run, part));
CREATE TABLE members (name TEXT, run INTEGER, data BLOB, PRIMARY KEY (name, run));
CREATE TABLE cases (id INTEGER, run INTEGER, closes INTEGER, data BLOB, PRIMARY KEY (id, run)) WITHOUT ROWID;
CREATE TABLE decisions (
    first INTEGER, run INTEGER, rows INTEGER,
    first_scored_at INTEGER, last_scored_at INTEGER, earliest INTEGER, latest INTEGER,
    ids BLOB, data BLOB, PRIMARY KEY (first, run)
);
CREATE INDEX shelves ON decisions (first, run, rows, first_scored_at, last_scored_at, earliest, latest);
CREATE TABLE labels (number INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER, at INTEGER, data BLOB);
CREATE TABLE journal (
    number INTEGER, run INTEGER, first INTEGER, rows INTEGER, data BLOB, PRIMARY KEY (run, number)
);
CREATE INDEX journal_by_end ON journal (run, first + rows);
CREATE TABLE answers (
    id INTEGER, digest BLOB, at INTEGER, row INTEGER, action INTEGER, booked INTEGER, reply BLOB
);
CREATE UNIQUE INDEX answers_by_id ON answers (id, digest);
CREATE TABLE verdicts (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id INTEGER UNIQUE, verdict INTEGER, amount REAL
);
CREATE TABLE processor_events (number INTEGER PRIMARY KEY AUTOINCREMENT, at INTEGER, data BLOB);
CREATE TABLE rule_changes (version INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE expected (number INTEGER PRIMARY KEY AUTOINCREMENT, incident INTEGER);
"""


class StoreError(OSError):
    """The disk is full or failing, or the state is damaged. What was committed before still stands."""


class Database:
    """One connection, which threads take turns at. A transaction inside another is a part of that one."""

    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self.name = name
        self.turn_to_write = threading.RLock()  # connections of one process may share it, so that none polls
        self._connection = connection
        self._turn = threading.RLock()

    @classmethod
    def open(cls, path: Path, *, is_new: bool = False) -> Self:
        """The file must exist. If it `is_new`, it is empty, and gets the tables."""
        database = cls(_connect(f"{path.resolve().as_uri()}?mode=rw"), str(path))
        try:
            return database._ready(is_new)
        except (FormatError, StoreError):
            database.close()
            raise

    @classmethod
    def in_memory(cls, data: bytes = b"") -> Self:
        """An empty one, or what `as_bytes` gave."""
        connection = _connect("file::memory:")
        if data:
            connection.deserialize(data)
        return cls(connection, "the state")._ready(is_new=not data)

    def as_bytes(self) -> bytes:
        return self._connection.serialize()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A view of one moment."""
        with self._transaction("BEGIN"):
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """It commits, to the disk, if the block ends well."""
        with self.turn_to_write, self._transaction("BEGIN IMMEDIATE"):
            yield

    def rows(self, statement: str, *values: Any) -> list[Any]:
        with self._turn, self._errors():
            return self._connection.execute(statement, values).fetchall()

    def value(self, query: str, *values: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(query, *values)
        return rows[0][0] if rows else None

    def changed(self, statement: str, *values: Any) -> int:
        """How many rows it changed."""
        with self._turn, self._errors():
            return self._connection.execute(statement, values).rowcount

    def put(self, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
        """Add rows, each in the place of any with the same key."""
        if rows:
            marks = ", ".join("?" * len(rows[0]))
            with self._turn, self._errors():
                self._connection.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({marks})", rows)

    def fact(self, name: str) -> Any:
        """One named value, as JSON has it. It is None until it is set."""
        return msgspec.json.decode(self.value("SELECT value FROM facts WHERE name = ?", name) or b"null")

    def set_fact(self, name: str, value: Any) -> None:
        with self.writing():
            self.put("facts", [(name, msgspec.json.encode(value))])

    def copy_to(self, path: Path) -> None:
        """As of one moment, whoever is writing."""
        with self._turn, self._errors(), closing(sqlite3.connect(path)) as copy:
            self._connection.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")

    def close(self) -> None:
        with self._turn:
            self._connection.close()

    def _ready(self, is_new: bool) -> Self:
        with self._errors():
            self._connection.execute("PRAGMA synchronous = FULL")
            if is_new:
                self._connection.executescript(f"BEGIN; {_TABLES} COMMIT;")
        if self.value("PRAGMA application_id") != _APPLICATION:
            raise FormatError("not a streamcs state")
        version = self.value("PRAGMA user_version")
        if version > VERSION:
            raise FormatError(
                f"the state has format version {version}, and this release reads up to {VERSION}: "
                "upgrade streamcs"
            )
        return self

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        with self._turn, self._errors():
            if self._connection.in_transaction:
                yield
                return
            self._connection.execute(begin)
            with self._connection:
                yield

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.ProgrammingError:
            raise
        except sqlite3.DatabaseError as error:
            if not isinstance(error, sqlite3.OperationalError):
                raise FormatError("it is damaged, or not a streamcs state") from None
            raise StoreError(f"Cannot use {self.name}: {error}") from None


def as_json(values: Iterable[int | str]) -> str:
    """For `IN (SELECT value FROM json_each(?))`, which takes any number of values."""
    return msgspec.json.encode(list(values)).decode()


def _connect(uri: str) -> sqlite3.Connection:
    try:
        return sqlite3.connect(uri, _SECONDS_TO_WAIT, isolation_level=None, check_same_thread=False, uri=True)
    except sqlite3.OperationalError as error:
        raise StoreError(f"Cannot open the state: {error}") from None
