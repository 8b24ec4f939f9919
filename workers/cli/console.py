"""The command that serves the analysts' console."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from streamcs.errors import InputError

from ..settings import WorkerSettings
from .flags import with_settings
from .terminal import say

app = typer.Typer()
_MODULES_OF_THE_EXTRA = (
    "alembic",
    "argon2",
    "authlib",
    "httpx2",
    "itsdangerous",
    "python_multipart",
    "standardwebhooks",
)


@app.command(rich_help_panel="Run it")
@with_settings("Console", "Events", "Kafka", "Security", "Monitoring")
def console(
    settings: WorkerSettings,
    state: Annotated[Path | None, typer.Option(help="Follow this local state, and not Kafka.")] = None,
    invite: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Only print a link at which NAME, as an admin, chooses a password."
        ),
    ] = None,
) -> None:
    """Serve the analysts' web console: the queue, verdicts, search, rules and money."""
    require_the_extra()
    from ..console import server
    from ..monitoring.log_lines import start_logging
    from ..services.loop.supervision import end_process

    if invite:
        say(server.invitation_for_admin(settings, server.open_database(settings, state), invite))
        return
    start_logging("console", settings.log_format)
    server.run_console(settings, state, expose=partial(server.serve_metrics, settings))
    end_process(0)


def has_the_extra() -> bool:
    return all(map(find_spec, _MODULES_OF_THE_EXTRA))


def works_without_pages(settings: WorkerSettings) -> bool:
    """Whether `run` needs the console's background: for what goes out, or for the card networks' ratios."""
    if settings.webhook_url or settings.notify:
        if not has_the_extra():
            raise InputError("Webhooks and notices need the console's extra: pip install '.[console]'")
        return True
    return settings.has_a_processor and has_the_extra()


def require_the_extra() -> None:
    if not has_the_extra():
        raise InputError("The console needs its extra. Install it with: pip install '.[console]'")
