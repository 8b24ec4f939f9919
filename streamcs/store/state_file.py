"""A state's file: opening it, saving to it, taking a run back, and letting one run use it at a time."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from streamcs.columns.container import MAGIC
from streamcs.errors import FormatError, InputError
from streamcs.output import create
from streamcs.rules.list_file import ListData
from streamcs.store import loading, migration
from streamcs.store.database import Database
from streamcs.store.inbox import Inbox
from streamcs.store.run import Run
from streamcs.store.saving import Undo, add_run, swap_with_previous, tidy
from streamcs.store.state import FilePath, Source, State

_UNDOABLE = "rule changes of the last run"


class InUse(InputError):
    """Another run, or a server, has the state."""


class StateFile:
    """It goes by the file's real path, so that two names for one file share a lock."""

    def __init__(self, path: FilePath) -> None:
        self.name = Path(path)
        self.path = self.name.resolve()
        self._lock = FileLock(
            self.path.with_name(f".{self.path.name}.lock"), blocking=False, thread_local=False
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold this from loading to saving. Of two runs at once, the first to save would be forgotten."""
        try:
            self._lock.acquire()
        except Timeout:
            raise InUse(f"Another run is using {self.name}. Wait for it to end.") from None
        except OSError as error:
            raise InputError(f"Cannot write {self.name}: {error.strerror}.") from None
        try:
            yield
        finally:
            self._lock.release()

    def is_in_use(self) -> bool:
        with suppress(InUse), self.locked():
            return False
        return True

    def open(self, *, to_write: bool = False) -> Database:
        """An earlier release's state is converted: in its place if it is to be written, or else in memory."""
        if not self.path.is_file():
            raise InputError(f"There is no {self.name}. `streamcs backtest --state` makes the first state.")
        with self._explaining():
            if database := self._as_database():
                return database
            if not to_write:
                database = Database.in_memory()
                migration.migrate_files(self.path, database)
                return database
            with self.locked():
                return self._as_database() or self._migrated()

    def load(
        self,
        changes: Mapping[str, Any],
        rules: FilePath | None = None,
        lists: Mapping[str, ListData] | None = None,
        *,
        may_change_features: bool = False,
    ) -> State:
        """`changes` are to the settings. Rules and lists that are given replace the published ones."""
        database = self.open(to_write=self._lock.is_locked)
        with self._explaining():
            return loading.load(database, changes, rules, lists, may_change_features=may_change_features)

    def latest_time(self) -> int:
        """The time that it has reached. This needs no hash_key."""
        with closing(self.open()) as database, self._explaining(), database.reading():
            run = loading.current_run(database)
            later = [logged.decisions.scored_at.item(-1) for logged in run.logged_from(run.head.decided)]
            return max([run.head.clock[0], *later])

    def save(self, state: State, undo: Undo = Undo.THE_RUN_BEFORE) -> None:
        """Whole or not at all. If the state carries on from the file's last run, only its news is written."""
        with self.locked():
            try:
                database = self.open(to_write=True)
            except InputError:
                self._set_aside()
                with self._new_database() as database:
                    _write(state, database, undo)
                database = self.open()
            else:
                with self._explaining():
                    _write(state, database, undo)
            state.rest_on(loading.current_run(database))
        state.undone = None

    def take_up_if_idle(self, changes: Mapping[str, Any]) -> None:
        """Do what its inbox asks for, unless a run or a server has the state, and so will."""
        with suppress(InUse), self.locked():
            state = self.load(changes)
            assert state.run
            inbox = Inbox(state.run.database)
            if was_asked := inbox.wants_a_member:
                state.engine.train_now()
            self.save(state, Undo.AS_BEFORE)
            if was_asked:
                inbox.set_wants_a_member(False)

    def undo(self) -> list[int]:
        """Go back to the run before, or forth again. Returns the versions of the rules that this made."""
        with self.locked(), closing(self.open(to_write=True)) as database, database.writing():
            swap_with_previous(database)
            inbox = Inbox(database)
            versions = inbox.revert(database.fact(_UNDOABLE) or [])
            database.set_fact(_UNDOABLE, versions)
            _forget_what_was_asked(database)
        return versions

    def _as_database(self) -> Database | None:
        """None for an earlier release's container.

        Only SQLite may open a database's file: closing it in any other way would drop this process's locks.
        """
        try:
            return Database.open(self.path)
        except FormatError:
            with self.path.open("rb") as file:
                if file.read(len(MAGIC)) != MAGIC:
                    raise
        return None

    def _migrated(self) -> Database:
        with self._new_database() as database:
            migration.migrate_files(self.path, database)
        for path in migration.files_beside(self.path):
            path.unlink(missing_ok=True)
        return Database.open(self.path)

    @contextmanager
    def _new_database(self) -> Iterator[Database]:
        """It takes the place of the file only when it is complete."""
        with create(self.path, "wb", is_private=True) as file:
            with closing(Database.open(Path(file.name), is_new=True)) as database:
                yield database
            for suffix in ("wal", "shm", "journal"):  # of a database that was once here
                Path(f"{self.path}-{suffix}").unlink(missing_ok=True)

    def _set_aside(self) -> None:
        """A file that is no state, or is a damaged one, is kept beside the new one."""
        if self.path.is_file() and self.path.stat().st_size:
            shutil.copy(self.path, self.path.with_name(f"{self.path.name}.replaced"))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except FormatError as error:
            raise InputError(f"Cannot use {self.name}: {error}.") from None


def as_bytes(state: State) -> bytes:
    """The whole state, for a pickle."""
    with closing(Database.in_memory()) as database:
        state.fetch_all()
        add_run(database, state.to_save(), carries_on=False, undo=Undo.NOTHING)
        state.rules.publish(Inbox(database), is_its_own=True)
        return database.as_bytes()


def from_bytes(data: bytes, hash_key: str | None) -> State:
    """What `as_bytes` gave, in this release or an earlier one."""
    is_container = data.startswith(MAGIC)
    database = Database.in_memory(b"" if is_container else data)
    if is_container:
        migration.migrate(data, database)
    return loading.load(database, {"hash_key": hash_key})


def _write(state: State, database: Database, undo: Undo) -> None:
    current = Run.named(database, "current")
    is_its_own = current is not None and current.head.origin == state.origin
    is_up_to_date = current is not None and Source(current.token, current.journal_end()) == state.source
    if current and is_its_own and current.head.is_served and not is_up_to_date:
        raise InputError(
            f"{database.name} has been served since it was loaded. Saving would lose those answers."
        )
    carries_on = is_up_to_date and state.run is not None
    if not carries_on:
        state.fetch_all()
    saved = state.to_save()
    inbox = Inbox(database)
    with database.writing():
        add_run(database, saved, carries_on=carries_on, undo=undo)
        versions = state.rules.publish(inbox, is_its_own=is_its_own)
        if undo == Undo.THE_RUN_BEFORE:
            database.set_fact(_UNDOABLE, versions)
        inbox.forget_expected(state.expected_incidents)
        if not is_its_own:
            _forget_what_was_asked(database)
        tidy(database)
    state.expected_incidents = []
    if is_its_own:
        state.rules.give(None, {})


def _forget_what_was_asked(database: Database) -> None:
    """For when the file comes to hold other incidents and members, under the same numbers and names."""
    inbox = Inbox(database)
    inbox.forget_expected(inbox.expected_incidents())
    inbox.set_pin(None)
