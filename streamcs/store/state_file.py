"""Keeps a state's file safe: one run uses it at a time, and the state before the last run stays beside it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from streamcs.errors import InputError
from streamcs.output import create


class StateFile:
    """It goes by the file's real path, so that two names for one file share a lock and a history."""

    def __init__(self, path: Path) -> None:
        self.name = path
        self.path = path.resolve()
        self.previous = self.path.with_name(f"{self.path.name}.previous")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold this from reading to saving. Of two runs at once, the first to save would be forgotten."""
        lock = FileLock(self.path.with_name(f".{self.path.name}.lock"), blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"Another run is using {self.name}. Wait for it to end.") from None
        except OSError as error:
            raise InputError(f"Cannot write {self.name}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def write(self, packed: bytes) -> None:
        """Replace the state, whole or not at all, and keep the one that it replaces."""
        if not self.path.is_file():
            with create(self.path, "wb") as file:
                file.write(packed)
            return
        with create(self.previous, "wb") as copy:  # it appears last, so a failed save changes neither
            shutil.copymode(self.path, copy.name)
            copy.write(self.path.read_bytes())
            with create(self.path, "wb") as file:
                file.write(packed)

    def undo(self) -> None:
        """Swap the state with the previous one, so that a second undo brings it back."""
        if not self.previous.is_file():
            raise InputError(f"There is nothing to undo: {self.name} has no earlier state beside it.")
        self.write(self.previous.read_bytes())
