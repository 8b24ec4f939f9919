"""The `streamcs` command. Each command imports what it needs when it runs, so that help is quick."""

import os
import sys

import typer

from streamcs.errors import FormatError, InputError

from ..errors import Failure
from . import challenges, console, daily, lists, models, offline, operations, rules, services
from .terminal import complain

app = typer.Typer(
    name="streamcs",
    help="Streaming, cost-sensitive fraud detection: alert when P(fraud) × amount exceeds an alert's cost.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can show local variables, and so secrets and payloads
)
for commands in (offline.app, daily.app, services.app, console.app, operations.app):
    app.add_typer(commands)
models.app.add_typer(challenges.app)
app.add_typer(models.app, name="models", rich_help_panel=operations.PANEL)
app.add_typer(rules.app, name="rules", rich_help_panel=operations.PANEL)
app.add_typer(lists.app, name="lists", rich_help_panel=operations.PANEL)
app.add_typer(operations.topics, name="topics", rich_help_panel=operations.PANEL)
app.add_typer(operations.dead_letters, name="dead-letters", rich_help_panel=operations.PANEL)


def main() -> None:
    # Nothing here gains from BLAS threads, and idle ones spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="streamcs")
    except (InputError, FormatError, Failure) as error:
        complain(str(error))
        sys.exit(1 if isinstance(error, Failure) else 2)
    except OSError as error:
        cause = error.strerror or str(error)
        complain(f"{cause}: {error.filename}." if error.filename else f"{cause}.")
        sys.exit(1)
