"""Copies a state, and its console's database, while they are in use."""

import sqlite3
from contextlib import closing
from pathlib import Path

from streamcs.errors import InputError
from streamcs.output import create
from streamcs.store.state_file import StateFile

from ..settings import WorkerSettings


def console_database_of(state: Path) -> Path:
    """Where it is unless the settings say otherwise."""
    return Path(f"{state.resolve()}.console")


def back_up(state: Path, copy: Path, settings: WorkerSettings) -> list[Path]:
    """Returns the files that it wrote. Each appears whole, and can be used under its new name.

    The state goes first. A verdict that comes between the two is then in the console's copy, which gives it
    to the state's again.
    """
    if copy.resolve() == state.resolve() or Path(f"{copy.resolve()}-wal").exists():
        raise InputError(f"{copy} is in use. Name another file for the copy.")
    with closing(StateFile(state).open()) as database, create(copy, "wb", is_private=True) as file:
        database.copy_to(Path(file.name))
    console = Path(settings.console_database or console_database_of(state))
    if not console.is_file():  # there is none, or it is in PostgreSQL
        return [copy]
    copy_database(console, console_database_of(copy))
    return [copy, console_database_of(copy)]


def copy_database(path: Path, copy: Path) -> None:
    with (
        create(copy, "wb", is_private=True) as file,
        closing(sqlite3.connect(path)) as source,
        closing(sqlite3.connect(file.name)) as target,
    ):
        source.backup(target)
