"""Checks a local state, which may be in use, and says what to fix."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from streamcs.columns.units import SECOND, iso
from streamcs.errors import FormatError, InputError
from streamcs.store.state import State
from streamcs.store.state_file import StateFile

from ..rules.state_editor import StateEditor
from .doctor import check_incidents, check_rules
from .findings import Finding, fix, note, ok

_LEAST_ROOM = 500_000_000  # bytes, or as many as the state has, if that is more


def examine_state(path: Path, hash_key: str | None) -> Iterator[Finding]:
    """Each finding as soon as it is made."""
    file = StateFile(path)
    try:
        state = file.load({"hash_key": hash_key})
        assert state.run
        database = state.run.database
        if database.value("PRAGMA quick_check(1)") != "ok":
            raise FormatError(f"{path} is damaged. Put a backup in its place.")
    except (FormatError, InputError) as error:
        yield fix(str(error))
        return
    until = iso(max(0, state.clock.now) // SECOND * SECOND)
    yield ok(f"{path} is sound, and has {len(state.engine.log):,} decisions, up to {until}.")
    yield _check_room(path)
    if file.is_in_use():
        yield ok("A server has it." if state.is_served else "A run is using it.")
    elif state.is_served:
        yield fix(f"No server has it. Start one with: streamcs run --state {path}")
    yield from _check_members(state)
    yield from check_rules(StateEditor(database, hash_key))
    yield from check_incidents(state.engine.watcher.incidents())


def _check_room(path: Path) -> Finding:
    size = path.stat().st_size
    free = shutil.disk_usage(path).free
    text = f"It takes {size / 1e6:,.0f} MB, and its disk has {free / 1e6:,.0f} MB free."
    return ok(text) if free > max(size, _LEAST_ROOM) else fix(f"{text} A full disk gives the fallback.")


def _check_members(state: State) -> Iterator[Finding]:
    ensemble = state.engine.ensemble
    if not ensemble.members:
        yield note("It has no member yet, so P is the base rate. Members come with the first labels.")
        return
    yield ok(f"The ensemble {ensemble.version} loads.")
    if state.engine.pinned:
        yield note(f"{ensemble.version} is pinned. To follow the trainer again: streamcs models resume")
