"""The commands for lists."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamcs.errors import InputError

from ..settings import WorkerSettings
from ..timing import wall_time
from .flags import with_settings
from .rules import Version, editing
from .terminal import say, show_table

if TYPE_CHECKING:
    from streamcs.rules.lists import Entries

app = typer.Typer(help="Change the lists that rules use.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(metavar="LIST")]
Values = Annotated[list[str] | None, typer.Argument(metavar="VALUE")]
File = Annotated[Path | None, typer.Option(help="Take values from this file too.")]
Expires = Annotated[
    str | None, typer.Option(help="After a duration, such as 7d, or at a time. Default: never.")
]


@app.command()
@with_settings("Kafka")
def add(
    settings: WorkerSettings, name: Name, values: Values = None, file: File = None, expires: Expires = None
) -> None:
    """Add values to a list, which is made if need be."""
    name, entries = _read(settings, name, values, file, expires)
    with editing(settings) as editor:
        say(f"Added {len(entries):,} to @{name}, as version {editor.change(name, entries)}.")


@app.command()
@with_settings("Kafka")
def remove(settings: WorkerSettings, name: Name, values: Values = None, file: File = None) -> None:
    """Take values off a list."""
    name, entries = _read(settings, name, values, file)
    with editing(settings) as editor:
        held = editor.published.lists.windows(editor.existing(name), entries.key)["until"] > wall_time()
        version = editor.change(name, entries.removed())
    say(f"Removed {held.sum():,} of {len(entries):,} from @{name}, as version {version}.")


@app.command()
@with_settings("Kafka")
def load(settings: WorkerSettings, name: Name, file: Path, expires: Expires = None) -> None:
    """Make a list hold just what a file does."""
    name, entries = _read(settings, name, None, file, expires)
    if not len(entries):
        raise InputError(
            f"{file} has no entry, so it would empty the list. For that: streamcs lists rollback {name} 0"
        )
    with editing(settings) as editor:
        version, count = editor.replace(name, entries), len(editor.published.lists.entries(name, wall_time()))
    say(f"@{name} has {count:,} entries, as version {version}.")


@app.command()
@with_settings("Kafka")
def show(
    settings: WorkerSettings,
    value: Annotated[str | None, typer.Argument(help="Say which lists hold it.")] = None,
) -> None:
    """Count each list's entries. They are hashes, so they can be looked up but not shown."""
    from streamcs.columns.units import NEVER, SECOND, iso
    from streamcs.rules.list_file import read_list

    with editing(settings) as editor:
        lists, rows = editor.published.lists, []
    for name in sorted(lists):
        entries, found = lists.entries(name, wall_time()), ""
        if value is not None:
            untils = entries.until[entries.key == read_list([value], settings).key.sum()].tolist()
            found = (
                "".join("yes" if at == NEVER else f"until {iso(at // SECOND * SECOND)}" for at in untils)
                or "no"
            )
        rows.append((f"@{name}", f"{len(entries):,}", found))
    show_table(("List", "Entries", "" if value is None else "Holds it"), rows) if rows else say(
        "There is no list."
    )


@app.command()
@with_settings("Kafka")
def rollback(settings: WorkerSettings, name: Name, version: Version = None) -> None:
    """Undo a list's last change, or go back to what it held at a version."""
    with editing(settings) as editor:
        name = editor.existing(name.removeprefix("@"))
        earlier, now = editor.roll_back(name, version)
    say(f"@{name} is as it was at version {earlier}, as version {now}.")


def _read(
    settings: WorkerSettings,
    name: str,
    values: list[str] | None,
    file: Path | None,
    expires: str | None = None,
) -> tuple[str, "Entries"]:
    from streamcs.rules.list_file import read_list
    from streamcs.rules.lists import Entries, list_name

    from ..messages.list_changes import expiry

    if (until := expiry(expires, now := wall_time())) <= now:
        raise InputError(f"--expires {expires} is not in the future.")
    return list_name(name), Entries.concat(
        [read_list(data, settings, until) for data in (values or [], file or [])]
    )
