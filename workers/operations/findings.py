"""What `streamcs doctor` reports."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """One line of what `doctor` has found. Only a finding at the level `fix` makes the command fail."""

    level: Literal["ok", "note", "fix"]
    text: str


def ok(text: str) -> Finding:
    return Finding("ok", text)


def note(text: str) -> Finding:
    return Finding("note", text)


def fix(text: str) -> Finding:
    return Finding("fix", text)
