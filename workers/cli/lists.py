"""The commands for lists."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamcs.errors import InputError

from ..settings import WorkerSettings
from .flags import OfState, with_settings
from .rules import Version, editing
from .terminal import say, show_table, warn

if TYPE_CHECKING:
    from ..rules.change_log import ChangeLog

app = typer.Typer(help="Change the lists that rules use.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(metavar="LIST")]
Values = Annotated[list[str] | None, typer.Argument(metavar="VALUE")]
Files = Annotated[
    list[Path] | None, typer.Option("--file", help="Take values from this file too. Repeatable.")
]
Expires = Annotated[
    str | None, typer.Option(help="After a duration, such as 7d, or at a time. Default: never.")
]
IsNew = Annotated[bool, typer.Option("--new", help="Make the list, though another has nearly its name.")]


@app.command()
@with_settings("Kafka")
def add(
    settings: WorkerSettings,
    name: Name,
    values: Values = None,
    files: Files = None,
    expires: Expires = None,
    is_new: IsNew = False,
    state: OfState = None,
) -> None:
    """Add values to a list, which is made if need be."""
    from streamcs.rules.list_file import read_values

    listed = read_values([*(values or ()), *(files or ())], settings)
    with editing(settings, state) as editor:
        name = _name_to_write(name, editor, is_new)
        entries = editor.entries_for(name, listed, _expiry(expires, editor.now()))
        say(f"Added {len(entries):,} to @{name}, as version {editor.change(name, entries, listed.value)}.")
        _warn_if_unused(name, editor)


@app.command()
@with_settings("Kafka")
def remove(
    settings: WorkerSettings, name: Name, values: Values = None, files: Files = None, state: OfState = None
) -> None:
    """Take values off a list."""
    from streamcs.rules.list_file import read_values
    from streamcs.rules.lists import ListEntries, list_name

    listed = read_values([*(values or ()), *(files or ())], settings)
    with editing(settings, state) as editor:
        name = editor.existing(list_name(name))
        hasher = editor.schema.hasher
        removal = ListEntries.removing(listed.value, hasher)
        was_held = editor.published.lists.windows(name, removal.key)["until"] > editor.now()
        version = editor.change(name, removal, listed.value)
    say(f"Removed {was_held.sum():,} of {len(listed.hashed(hasher)):,} from @{name}, as version {version}.")


@app.command()
@with_settings("Kafka")
def load(
    settings: WorkerSettings,
    name: Name,
    file: Path,
    expires: Expires = None,
    is_new: IsNew = False,
    state: OfState = None,
) -> None:
    """Make a list hold just what a file does."""
    from streamcs.rules.list_file import read_values

    listed = read_values(file, settings)
    with editing(settings, state) as editor:
        name = _name_to_write(name, editor, is_new)
        entries = editor.entries_for(name, listed, _expiry(expires, editor.now()))
        if not len(entries):
            raise InputError(
                f"{file} has no entry, so it would empty the list. For that: streamcs lists rollback {name} 0"
            )
        version = editor.replace(name, entries)
        count = len(editor.published.lists.entries(name, editor.now()))
        say(f"@{name} has {count:,} entries, as version {version}.")
        _warn_if_unused(name, editor)


@app.command()
@with_settings("Kafka")
def show(
    settings: WorkerSettings,
    value: Annotated[str | None, typer.Argument(help="Say which lists hold it.")] = None,
    state: OfState = None,
) -> None:
    """Count each list's entries. They are hashes, so they can be looked up but not shown."""
    rows = []
    with editing(settings, state) as editor:
        for name in sorted(editor.published.lists):
            count = len(editor.published.lists.entries(name, editor.now()))
            holds = "" if value is None else _whether_it_holds(name, value, editor)
            rows.append((f"@{name}", f"{count:,}", holds))
    if rows:
        show_table(("List", "Entries", "" if value is None else "Holds it"), rows)
    else:
        say("There is no list.")


@app.command()
@with_settings("Kafka")
def rollback(settings: WorkerSettings, name: Name, version: Version = None, state: OfState = None) -> None:
    """Undo a list's last change, or go back to what it held at a version."""
    with editing(settings, state) as editor:
        name = editor.existing(name.removeprefix("@"))
        rolled_back = editor.roll_back(name, version)
    say(f"@{name} is as it was at version {rolled_back.restored}, as version {rolled_back.version}.")


def _expiry(expires: str | None, now: int) -> int:
    from ..messages.list_changes import expiry

    until = expiry(expires, now)
    if until <= now:
        raise InputError(f"--expires {expires} is not in the future.")
    return until


def _name_to_write(given: str, editor: "ChangeLog", is_new: bool) -> str:
    from streamcs.rules.lists import list_name, refuse_misspelt_name

    name = list_name(given)
    if not is_new:
        refuse_misspelt_name(name, editor.published.lists)
    return name


def _warn_if_unused(name: str, editor: "ChangeLog") -> None:
    if not editor.rules_that_use(name):
        warn(f"No published rule uses @{name} yet, so it has no effect.")


def _whether_it_holds(name: str, value: str, editor: "ChangeLog") -> str:
    from streamcs.columns.units import NEVER, SECOND, iso

    until = editor.held_until(name, value)
    if until <= editor.now():
        return "no"
    return "yes" if until == NEVER else f"until {iso(until // SECOND * SECOND)}"
