"""The workers, and the commands that feed them."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from streamcs.errors import InputError

from ..settings import WorkerSettings
from ..settings.loading import workers_own
from .console import has_the_extra, require_the_extra, works_without_pages
from .flags import PANELS, Files, LabelFiles, connected, with_settings
from .quick_start import start_quickly
from .terminal import say, terminal_progress, warn

app = typer.Typer()
PANEL = "Run it"
SCALING_PANEL = "Run one worker at a time"


class SendLabels(StrEnum):
    ALL = "all"
    FRAUDS = "frauds"
    LABELLED = "labelled"
    NONE = "none"


@app.command(rich_help_panel=PANEL)
@with_settings(*PANELS.values(), as_given=True)
def run(
    given: dict[str, Any],
    state: Annotated[
        Path | None, typer.Option(help="Serve this state on this machine, with no broker.")
    ] = None,
    console: Annotated[bool, typer.Option("--console", help="Serve the analysts' console too.")] = False,
) -> None:
    """Go live: score, watch, join labels and train, all under this one command.

    On Kafka, it creates the topics that are missing. It starts the rekeyer too if source_topic is set, and
    the gateway if STREAMCS_GATEWAY_TOKEN is.
    """
    start_quickly()
    if console:
        require_the_extra()
    if state:
        _run_locally(state, given, console)
    settings = WorkerSettings.of(given)
    from ..services.run.together import run_together

    if not console and not works_without_pages(settings):
        run_together(settings)
    from ..console.process import console_process

    run_together(settings, start_console=partial(console_process, settings, has_pages=console))


@app.command(rich_help_panel=SCALING_PANEL)
@with_settings(*PANELS.values())
def scorer(settings: WorkerSettings) -> None:
    """Score live transactions, and emit alerts."""
    _run_alone("scorer", settings)


@app.command(rich_help_panel=SCALING_PANEL)
@with_settings(*PANELS.values())
def labeller(settings: WorkerSettings) -> None:
    """Join labels to decisions, keep the ledger, and feed the trainer."""
    _run_alone("labeller", settings)


@app.command(rich_help_panel=SCALING_PANEL)
@with_settings(*PANELS.values())
def trainer(settings: WorkerSettings) -> None:
    """Train a member on each full chunk, and publish the ensemble."""
    _run_alone("trainer", settings)


@app.command(rich_help_panel=SCALING_PANEL)
@with_settings(*PANELS.values())
def watcher(settings: WorkerSettings) -> None:
    """Find surges and broken feeds, and raise P where a segment's reports call for it."""
    _run_alone("watcher", settings)


@app.command(rich_help_panel=SCALING_PANEL)
@with_settings(*PANELS.values())
def rekeyer(settings: WorkerSettings) -> None:
    """Copy source_topic, which may have any key, to the scorers' topic, keyed by the first entity."""
    _run_alone("rekeyer", settings)


@app.command(rich_help_panel=SCALING_PANEL)
@with_settings("Kafka", "Security", "Gateway", "Events", "Monitoring")
def gateway(settings: WorkerSettings) -> None:
    """Answer over HTTP at checkout, with the scorers' decision. It takes labels too."""
    _run_alone("gateway", settings)


def _run_locally(state: Path, given: dict[str, Any], with_console: bool) -> None:
    from ..local.server import run_locally

    if not with_console and not works_without_pages(workers_own(given)):
        run_locally(state, given, start_console=None)
    from ..console.server import start_beside_server

    run_locally(state, given, partial(start_beside_server, state=state, has_pages=with_console))


def _run_alone(role: str, settings: WorkerSettings) -> None:
    start_quickly()
    from ..services.loop.supervision import run_alone

    run_alone(role, settings)


@app.command(rich_help_panel=PANEL)
@with_settings("Kafka", "Labels")
def seed(
    settings: WorkerSettings,
    files: Annotated[list[Path] | None, typer.Argument(metavar="FILE", help="Past transactions.")] = None,
    labels: LabelFiles = None,
    state: Annotated[Path | None, typer.Option(help="Start from this saved state instead.")] = None,
    after_group: Annotated[
        str | None, typer.Option(help="Score from where this consumer group stopped.")
    ] = None,
    start_over: Annotated[
        bool, typer.Option("--start-over", help="First delete what this prefix has learned and booked.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Start over without asking.")] = False,
) -> None:
    """Start a new deployment from past transactions: trained members, warm entities, and no alerts."""
    from ..local.backup import console_database_of
    from ..operations.seed import Past, seed

    if bool(files) == bool(state):
        raise InputError("Name either a file or --state.")
    if start_over and not yes:
        _confirm_starting_over(settings.prefix)
    past = Past(files or [], labels, state)
    with connected(settings) as cluster, terminal_progress() as progress:
        seeded = seed(cluster, past, progress, after_group=after_group, starts_over=start_over)
    say(
        f"Learned from {seeded.transactions:,} transactions and published {seeded.members} member(s). "
        f"The labeller will mature the last {seeded.pending:,}. Next: streamcs run"
    )
    if state and console_database_of(state).is_file() and has_the_extra():
        from ..console.server import hand_over_database

        if moved_to := hand_over_database(settings, state):
            say(f"The console's people, verdicts and audit trail are now in {moved_to} too.")


def _confirm_starting_over(prefix: str) -> None:
    warn(
        f"This deletes the members, the ledger, the decision log and the histories under {prefix!r}. "
        "If the hash key changes, it deletes the rules and lists too. Transactions, labels, alerts and "
        "dead letters stay."
    )
    if typer.prompt("Type the prefix to go on", err=True) != prefix:
        raise InputError("That is not the prefix, so nothing was deleted.")


@app.command(rich_help_panel=PANEL)
@with_settings("Columns", "Kafka", "Labels")
def replay(
    settings: WorkerSettings,
    files: Files,
    labels: LabelFiles = None,
    rate: Annotated[float, typer.Option(min=0, help="Transactions a second; 0 is no limit.")] = 1000,
    send_labels: Annotated[
        SendLabels,
        typer.Option(
            help="To the labels topic: all, or frauds only. Or whole labelled transactions, to the trainer."
        ),
    ] = SendLabels.ALL,
) -> None:
    """Feed a file to the topics in time order. Each label follows at its label_time, or after label_delay."""
    from ..operations.replay import replay

    with connected(settings) as cluster, terminal_progress() as progress:
        feeder = replay(cluster, files, labels, rate, send_labels.value, progress)
    say(f"Sent {feeder.transactions:,} transactions and {feeder.labels:,} labels.")
