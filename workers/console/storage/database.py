"""Opens the database, on SQLite or PostgreSQL, and brings its schema up to date."""

import logging
import re
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Table,
    bindparam,
    create_engine,
    delete,
    event,
    insert,
    inspect,
    select,
)
from sqlalchemy.exc import DBAPIError

from streamcs.errors import InputError

from ...errors import Failure
from .tables import facts

Item = TypeVar("Item")
_MIGRATIONS = Path(__file__).with_name("migrations")
logging.getLogger("alembic").setLevel(logging.WARNING)
_WRITE_LOCK = 0x53435343  # any number that no other program locks in the same PostgreSQL database
_SECONDS_TO_WAIT = 60
_VALUES_IN_A_QUERY = 2_000
_MOST_CONNECTIONS = 25
VERSION_TABLE = "streamcs_version"
# A console that hangs in the middle of a write must not hold the others up for ever. That is set for the
# transaction alone, since a pooler may give the connection to another program next.
_TAKE_THE_TURN = (
    f"SELECT set_config('idle_in_transaction_session_timeout', '{_SECONDS_TO_WAIT}s', true), "
    f"pg_advisory_xact_lock({_WRITE_LOCK})"
)
_POSTGRESQL_URL = re.compile(
    r"postgres(?:ql)?(?:\+\w+)?://(?:(?P<credentials>[^/]*)@)?(?P<place>.*)", re.DOTALL
)


Value = TypeVar("Value")
_VALUE_OF = select(facts.c.value).where(facts.c.name == bindparam("name"))


class Database:
    """The console's database, in SQLite or PostgreSQL.

    Writers take turns, also between consoles. So nothing that a writer has read changes under it.
    """

    def __init__(self, location: str | Path) -> None:
        """`location` is a postgresql:// URL, or else the path of a file for SQLite."""
        self.is_sqlite = "://" not in str(location)
        self._engine = _sqlite(Path(location)) if self.is_sqlite else _postgresql(str(location))
        self._turn_to_write = threading.Lock()  # SQLite's own wait is a poll, in which a writer can starve
        try:
            self._migrate()
        except DBAPIError as error:
            raise Failure(f"Cannot use the console's database: {error.orig}") from None

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A view of one moment. It never waits for a writer."""
        with self._engine.connect() as connection:
            begin = "BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            connection.exec_driver_sql(begin)
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction, which commits if the block ends well."""
        with self._turn_to_write, self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else _TAKE_THE_TURN)
            yield connection

    def shrink(self) -> None:
        """Let go of the pages that a large write has left in memory."""
        if self.is_sqlite:
            self._engine.dispose()

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        with self.writing() as connection:
            tables = inspect(connection).get_table_names()
            if "review_cases" in tables and VERSION_TABLE not in tables:  # 0.3 gave it Alembic's usual name
                connection.exec_driver_sql(f"ALTER TABLE alembic_version RENAME TO {VERSION_TABLE}")
            config.attributes.update(connection=connection, version_table=VERSION_TABLE)
            try:
                command.upgrade(config, "head")
            except CommandError:
                raise Failure("The console's database is from a newer release. Upgrade streamcs.") from None


def in_pieces(values: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """So few at a time that a query may list them all."""
    for start in range(0, len(values), _VALUES_IN_A_QUERY):
        yield values[start : start + _VALUES_IN_A_QUERY]


def replace_rows(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Store rows in a table that has one key column, in the place of any that have the same keys."""
    (key,) = table.primary_key
    for piece in in_pieces(rows):
        connection.execute(delete(table).where(key.in_([row[key.name] for row in piece])))
        connection.execute(insert(table), piece)


def insert_columns(connection: Connection, table: Table, columns: Mapping[str, Sequence[Any]]) -> None:
    """Add many rows by the driver's quickest way. They are given as a list of values for each column."""
    names = ", ".join(f'"{name}"' for name in columns)
    rows = zip(*columns.values(), strict=True)
    cursor: Any = connection.connection.cursor()
    if connection.dialect.name == "sqlite":
        cursor.executemany(
            f"INSERT INTO {table.name} ({names}) VALUES ({', '.join('?' * len(columns))})", rows
        )
        return
    with cursor.copy(f"COPY {table.name} ({names}) FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


def _sqlite(path: Path) -> Engine:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"timeout": _SECONDS_TO_WAIT, "isolation_level": None},  # `Database` says when to begin
        hide_parameters=True,
        max_overflow=-1,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")  # a verdict that was accepted survives a power cut
        connection.execute("PRAGMA cache_size = -32000")  # in KiB: the pages of one large write

    return engine


def _postgresql(location: str) -> Engine:
    """libpq reads the URL, so all that it allows will do. No error has any part of it."""
    url = _POSTGRESQL_URL.fullmatch(location)
    if not url:
        raise InputError("console_database is a postgresql:// URL, or the path of a file.")
    credentials = f"{url['credentials'].replace('@', '%40')}@" if url["credentials"] else ""
    place = re.sub(
        r"(?<==)[^&]*", lambda value: value[0].replace("=", "%3D"), url["place"]
    )  # as in `options`
    from psycopg import ProgrammingError, conninfo

    try:
        given = conninfo.conninfo_to_dict(f"postgresql://{credentials}{place}")
    except ProgrammingError:
        given = None
    if given is None or "@" in str(given.get("dbname")):
        raise InputError(
            "Cannot read the URL in console_database. In a password, write / as %2F, and % as %25."
        )
    return create_engine(
        "postgresql+psycopg://",
        connect_args={"connect_timeout": 10, **given, "prepare_threshold": None},  # a pooler mixes those up
        isolation_level="READ COMMITTED",  # so that a writer sees what was done while it waited for its turn
        hide_parameters=True,
        pool_pre_ping=True,
        max_overflow=_MOST_CONNECTIONS,
    )


@dataclass(frozen=True)
class Fact(Generic[Value]):
    """One named value in the database, as JSON. Until it is stored, it is its type's default."""

    name: str
    type: type[Value]

    def get(self, connection: Connection) -> Value:
        stored = connection.scalar(_VALUE_OF, {"name": self.name})
        return self.type() if stored is None else msgspec.json.decode(stored, type=self.type)

    def put(self, connection: Connection, value: Value) -> None:
        replace_rows(connection, facts, [{"name": self.name, "value": msgspec.json.encode(value).decode()}])


# Why each of the follower's jobs is failing, if it is. Every page shows it.
TROUBLE = Fact("trouble", dict[str, str])
