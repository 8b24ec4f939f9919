"""Writing files for people to open."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from streamcs.errors import InputError

FORMULA = r"^(?:[=@\t\r]|[-+].*[^0-9.].*)"  # text that a spreadsheet would run


def inert(text: str) -> str:
    """Text that a spreadsheet shows rather than runs. A signed number is left as it is."""
    return f"'{text}" if re.match(FORMULA, text, re.DOTALL) else text


@contextmanager
def create(path: Path, mode: str = "w", *, is_private: bool = False) -> Iterator[IO[Any]]:
    """The file appears whole when the block ends well. Otherwise an earlier one stays as it was.

    It keeps the permissions of that one. If there is none and it `is_private`, only its owner can read it.
    """
    if path.exists() and not path.is_file():  # such as /dev/stdout, which cannot be replaced
        with _opened(path, mode, shown_as=path) as stream:
            yield stream
        return
    target = path.resolve()
    partial = target.with_name(f".{target.name}.partial")
    file = _opened(partial, mode, shown_as=path, permissions=0o600 if is_private else 0o666)
    try:
        with file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def refuse_to_overwrite(inputs: list[Any], outputs: list[Path | None]) -> None:
    """No output may be an input or another output. An input is a path, a list of paths, or something else."""
    taken = set[Path]()
    for given in inputs:
        items = given if isinstance(given, list | tuple) else [given]
        taken.update(Path(item).resolve() for item in items if isinstance(item, str | os.PathLike))
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise InputError(
                f"{path} is named twice, and would be overwritten. Choose another name for the output."
            )
        taken.add(path.resolve())


def money(amount: float) -> str:
    return f"{amount + 0:,.2f}"  # adding zero turns -0.0 into 0.0


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def _opened(path: Path, mode: str, shown_as: Path, permissions: int = 0o666) -> IO[Any]:
    def opener(name: str, flags: int) -> int:
        return os.open(name, flags, permissions)

    as_text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return open(path, mode, opener=opener, **as_text)
    except OSError as error:
        raise InputError(f"Cannot write {shown_as}: {error.strerror}.") from None
