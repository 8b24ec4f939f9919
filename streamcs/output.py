"""Writing files for people to open."""

import re
from pathlib import Path
from typing import IO

from streamcs.errors import InputError

FORMULA = r"^(?:[=@\t\r]|[-+].*[^0-9.].*)"


def inert(text: str) -> str:
    """Text that a spreadsheet shows rather than runs. A signed number is left as it is."""
    return f"'{text}" if re.match(FORMULA, text, re.DOTALL) else text


def create(path: Path) -> IO[str]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("w", encoding="utf-8", newline="")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def money(amount: float) -> str:
    return f"{amount + 0:,.2f}"


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"
