"""Writing files for people to open."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from streamcs.errors import InputError

FORMULA = r"^(?:[=@\t\r]|[-+].*[^0-9.].*)"
_TEXT: dict[str, Any] = {"encoding": "utf-8", "newline": ""}


def inert(text: str) -> str:
    """Text that a spreadsheet shows rather than runs. A signed number is left as it is."""
    return f"'{text}" if re.match(FORMULA, text, re.DOTALL) else text


@contextmanager
def create(path: Path, mode: str = "w") -> Iterator[IO[Any]]:
    """The file appears whole when the block ends well. Otherwise an earlier one stays as it was."""
    is_stream = path.exists() and not path.is_file()  # such as /dev/stdout
    target = path if is_stream else path.resolve()
    partial = target if is_stream else target.with_name(f".{target.name}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        file = partial.open(mode, **({} if "b" in mode else _TEXT))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    if is_stream:
        with file:
            yield file
        return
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
    named = [path for item in inputs for path in (item if isinstance(item, list | tuple) else [item])]
    taken = {Path(path).resolve() for path in named if isinstance(path, str | os.PathLike)}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise InputError(
                f"{path} is named twice, and would be overwritten. Choose another name for the output."
            )
        taken.add(path.resolve())


def money(amount: float) -> str:
    return f"{amount + 0:,.2f}"


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"
