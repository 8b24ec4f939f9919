"""A state's files: its own, the one from before the last run, and the console's verdicts."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from streamcs.columns.container import Format
from streamcs.errors import FormatError, InputError
from streamcs.output import create
from streamcs.records.standing_label import Verdict

VERDICTS = Format("file of verdicts", 1, type(None))


class StateFile:
    """Keeps a state's file safe: one run uses it at a time, and the state before the last run stays by it.

    It goes by the file's real path, so that two names for one file share a lock and a history.
    """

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
            self.amend(packed)
            return
        with create(
            self.previous, "wb", is_private=True
        ) as copy:  # it appears last, so a failed save changes neither
            shutil.copymode(self.path, copy.name)
            copy.write(self.path.read_bytes())
            self.amend(packed)

    def amend(self, packed: bytes) -> None:
        """Replace the state, and leave the previous one, so that `undo` still takes back the last run."""
        with create(self.path, "wb", is_private=True) as file:
            file.write(packed)

    def undo(self) -> None:
        """Swap the state with the previous one, so that a second undo brings it back."""
        if not self.previous.is_file():
            raise InputError(f"There is nothing to undo: {self.name} has no earlier state beside it.")
        self.write(self.previous.read_bytes())


class VerdictFile:
    """Where the console leaves its verdicts, for whoever loads the state next.

    It has the latest verdict on each id, and a load applies those that the state's cases lack. So each counts
    once, however often the state is loaded, and also after `streamcs undo` or a new backtest.
    """

    def __init__(self, state: Path) -> None:
        real_path = state.resolve()
        self.path = real_path.with_name(f"{real_path.name}.verdicts")

    def read(self) -> dict[int, int]:
        """Each `Verdict`, by the hash of its id."""
        try:
            _, arrays = VERDICTS.unpack(self.path.read_bytes())
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None
        except FormatError as error:
            raise InputError(f"Cannot use {self.path}: {error}.") from None
        return dict(zip(arrays["id_hash"].tolist(), arrays["verdict"].tolist(), strict=True))

    def update(self, verdicts: Mapping[int, Verdict]) -> None:
        """The file is replaced whole or not at all."""
        latest = self.read() | dict(verdicts)
        arrays = {
            "id_hash": np.fromiter(latest, np.uint64),
            "verdict": np.fromiter(latest.values(), np.int8),
        }
        with create(self.path, "wb", is_private=True) as file:
            file.write(VERDICTS.pack(None, arrays))
