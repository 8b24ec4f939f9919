"""The `streamcs` command. Each command imports what it needs when it runs, so that help is quick."""

import gc
import os
import sys
from copy import copy

import typer
from typer.models import TyperInfo

from streamcs.errors import FormatError, InputError

from ..errors import Failure
from . import challenges, console, daily, incidents, lists, models, offline, operations, rules, services
from .terminal import complain

app = typer.Typer(
    name="streamcs",
    help="Streaming, cost-sensitive fraud detection: alert when P(fraud) × amount exceeds an alert's cost.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can show local variables, and so secrets and payloads
)
for commands in (offline.app, daily.app, services.app, console.app, operations.app, incidents.app):
    app.add_typer(commands)
models.app.add_typer(challenges.app)
app.add_typer(models.app, name="models", rich_help_panel=operations.PANEL)
app.add_typer(rules.app, name="rules", rich_help_panel=operations.PANEL)
app.add_typer(lists.app, name="lists", rich_help_panel=operations.PANEL)
app.add_typer(operations.topics, name="topics", rich_help_panel=operations.PANEL)
app.add_typer(operations.dead_letters, name="dead-letters", rich_help_panel=operations.PANEL)


def _commands_for(arguments: list[str]) -> typer.Typer:
    """Only the group of commands that these arguments call for, since Typer builds every flag of each."""
    narrowed = copy(app)
    narrowed.registered_groups = [
        group for group in app.registered_groups if _names(group) & {*arguments[:1]}
    ]
    return narrowed if narrowed.registered_groups else app


def _names(group: TyperInfo) -> set[str]:
    """The words after `streamcs` that lead into a group."""
    if isinstance(group.name, str):
        return {group.name}
    commands = group.typer_instance.registered_commands if group.typer_instance else []
    return {command.callback.__name__ for command in commands if command.callback}


def main() -> None:
    # Nothing here gains from BLAS threads, and idle ones spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        _commands_for(sys.argv[1:])(prog_name="streamcs")
    except (InputError, FormatError, Failure) as error:
        complain(str(error))
        sys.exit(1 if isinstance(error, Failure) else 2)
    except OSError as error:
        cause = error.strerror or str(error)
        complain(f"{cause}: {error.filename}." if error.filename else f"{cause}.")
        sys.exit(1)
    finally:
        gc.freeze()  # or the interpreter would go through every module's objects as it ends
