"""Applies new settings to those of a saved state, and refuses the ones that what it has learned rests on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from streamcs.errors import InputError
from streamcs.schema import plain
from streamcs.settings import Settings
from streamcs.settings.readers import spelled

_FEATURE_LISTS = ("numbers", "categories", "ages")
_FIXED = ("id", "time", "amount", "entity", *_FEATURE_LISTS, "preset")


def changed_settings(stored: Settings, changes: Mapping[str, Any]) -> Settings:
    """A fixed setting may be given again, so that one settings file can serve every run."""
    free_changes = {name: value for name, value in changes.items() if name not in _FIXED}
    settings = Settings.of(stored.written() | free_changes)
    for name in sorted(changes.keys() & _FIXED):
        given = getattr(Settings.of({name: changes[name]}), name)
        if not _agrees(stored, name, given):
            value = spelled(getattr(stored, name)) or "none"
            raise InputError(
                f"The state was made with {name} = {value}, which cannot change. "
                "Make a new one with a backtest."
            )
    return replace(settings, ignore=tuple(dict.fromkeys(stored.ignore + settings.ignore)))


def _agrees(stored: Settings, name: str, given: Any) -> bool:
    if name not in _FEATURE_LISTS:
        return plain(spelled(given)) == plain(spelled(getattr(stored, name)))
    # The settings that made the state may have named fewer features than were then found.
    known = {plain(column) for column in (*getattr(stored, name), *stored.ignore, *stored.sensitive)}
    return {plain(column) for column in given} <= known
