"""An analyst's commands: score a day's file, and ask why."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamcs.errors import InputError, listed
from streamcs.output import create, money, percent, refuse_to_overwrite
from streamcs.settings import Settings

from ..errors import Failure
from ..settings import WorkerSettings
from ..settings.loading import of_the_library, workers_own
from .flags import (
    AsJson,
    Decisions,
    LabelFiles,
    ListFiles,
    Rules,
    connected,
    named_files,
    with_settings,
)
from .quick_start import start_quickly
from .terminal import say, say_json, show_table, terminal_progress, warn

if TYPE_CHECKING:
    from streamcs.ledger.ledger import StepUpRates

app = typer.Typer()
PANEL = "Use it on files"
_ALERT = "\n{id} at {time:%Y-%m-%d %H:%M}: {action} {amount:,.2f} at P {probability:.2f}, risk {risk:,.2f}"
_DECISION = (
    "{id} at {time}: {action} ({outcome}). "
    "P {probability:.4f} × {amount:,.2f}{fee} gives a risk of {risk:,.2f}.\n"
    "{why}\nScored at {scored_at} by {ensemble}, {bar}."
)


@app.command(rich_help_panel=PANEL)
@with_settings("Policy", "Labels", as_given=True)
def score(
    given: dict[str, Any],
    state: Annotated[Path, typer.Option(help="What was learned so far, which this brings up to date.")],
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE", help="The day's payments, if there are any.")
    ] = None,
    labels: LabelFiles = None,
    rules: Rules = None,
    lists: ListFiles = None,
    decisions: Decisions = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each alert as a line of JSON.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Accept payments dated over a week after the state's latest.")
    ] = False,
) -> None:
    """Score a day's payments, learn from its chargebacks, print the alerts, and save the state."""
    start_quickly()
    import pyarrow.compute as pc

    from streamcs.daily import score_files
    from streamcs.engine.decision_table import DecisionFile
    from streamcs.store.state_file import StateFile
    from streamcs.watching.wording import status_of, summary_of

    if not files and not labels:
        raise InputError("Name a file of payments, or of labels with --labels, or both.")
    refuse_to_overwrite([files, labels, rules], [state, decisions])
    state_file = StateFile(state)
    with state_file.locked():
        loaded = state_file.load(of_the_library(given), rules, named_files(lists))
        alerts = []
        scored = 0
        watcher = loaded.engine.watcher
        known_before = {incident.id for incident in watcher.book}
        with terminal_progress() as progress, ExitStack() as outputs:
            file = DecisionFile(outputs.enter_context(create(decisions, "wb"))) if decisions else None
            for table in score_files(loaded, files or [], labels, progress, force=force):
                alerts += table.filter(pc.field("outcome") == "alert").to_pylist()
                scored += len(table)
                if file:
                    file.write(table)
        alerts.sort(key=lambda alert: -alert["risk"])
        if as_json:
            for alert in alerts:
                say_json(alert)
        elif files:
            _show_alerts(alerts, scored, loaded.settings.pass_through)
        for incident in watcher.incidents():
            if incident.is_open or incident.id not in known_before:
                warn(f"Incident {incident.id}, {status_of(incident)}: {summary_of(incident)}")
        if not as_json and (rates := loaded.engine.labeller.ledger.step_up_rates):
            _show_step_ups(rates, loaded.settings)
        state_file.save(loaded)  # last, so that a run that dies can be repeated


@app.command(rich_help_panel=PANEL)
def undo(state: Annotated[Path, typer.Option(help="The state to take back.")]) -> None:
    """Take a state back to before the last run that saved it. A second undo brings that run back."""
    start_quickly()
    from streamcs.columns.units import iso
    from streamcs.store.state_file import StateFile

    state_file = StateFile(state)
    versions = state_file.undo()
    say(f"{state} now ends at {iso(state_file.latest_time())}.")
    if versions:
        say(f"The rules and lists that the run was given went with it, as version {versions[-1]}.")


@app.command(rich_help_panel=PANEL)
@with_settings("Console", as_given=True)
def backup(
    given: dict[str, Any],
    copy: Annotated[Path, typer.Argument(help="The file to write.")],
    state: Annotated[Path, typer.Option(help="The state to copy, which may be in use.")],
) -> None:
    """Copy a state, with its rules, lists and verdicts, and its console's database."""
    from ..local.backup import back_up

    settings = workers_own(given)
    written = back_up(state, copy, settings)
    say(f"Wrote {' and '.join(map(str, written))}. Keep the hash key too, apart from them.")
    if "://" in (settings.console_database or ""):
        warn("The console's database is in PostgreSQL, so back that up with pg_dump.")


def _show_alerts(alerts: list[dict[str, Any]], scored: int, pass_through: tuple[str, ...]) -> None:
    say(f"{len(alerts):,} alerts on {scored:,} transactions{', the riskiest first:' if alerts else '.'}")
    for alert in alerts:
        fields = [f"{name} {alert.get(f'fields.{name}', alert.get(name))}" for name in pass_through]
        say(", ".join([_ALERT.format_map(alert), *fields]))
        say(f"  {alert['reasons']}")


def _show_step_ups(rates: "StepUpRates", settings: Settings) -> None:
    say(
        f"\nOf the step-ups so far, {rates.passed:,} were passed, "
        f"{rates.failed:,} failed and {rates.abandoned:,} abandoned."
    )
    rows = [
        ("step_up_stops", percent(settings.step_up_stops), percent(rates.stops)),
        ("step_up_abandons", percent(settings.step_up_abandons), percent(rates.abandons)),
    ]
    show_table(("Rate", "As set", "Measured on the mature ones"), rows)


@app.command(rich_help_panel=PANEL)
@with_settings("Kafka", as_given=True)
def explain(
    given: dict[str, Any],
    transaction: Annotated[str, typer.Argument(metavar="ID", help="The transaction's id.")],
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE", help="Find it by a backtest of these files.")
    ] = None,
    labels: LabelFiles = None,
    rules: Rules = None,
    lists: ListFiles = None,
    state: Annotated[Path | None, typer.Option(help="Find it in this saved state.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a past decision, its reasons and the members that made it: from a state, a file, or else Kafka."""
    start_quickly()
    from ..operations import explain

    if state and files:
        raise InputError("Name either a file or --state.")
    if state:
        source = str(state)
        found = list(explain.in_state(state, of_the_library(given), transaction))
    elif files:
        source = "The file"
        settings = WorkerSettings.of(given)
        with terminal_progress() as progress:
            found = explain.in_files(
                files, settings, transaction, progress, labels=labels, rules=rules, lists=named_files(lists)
            )
    else:
        with connected(WorkerSettings.of(given)) as cluster:
            source = cluster.topics.decisions
            found = list(explain.in_log(cluster, transaction))
    if not found:
        raise Failure(f"{source} holds no decision with that id.")
    show = say_json if as_json else _show_decision
    for decision in found:
        show(decision)


def _show_decision(decision: dict[str, Any]) -> None:
    fee = f", with a fee of {money(decision['fee'])}," if decision["fee"] else ""
    threshold = decision["threshold"]
    bar = "with the budget spent" if threshold == math.inf else f"against a threshold of {threshold:,.2f}"
    say(_DECISION.format_map(decision | {"fee": fee, "bar": bar}))
    if decision["fields"]:
        say(", ".join(f"{name} {value}" for name, value in decision["fields"].items() if value))
    say(f"Its label is {decision['label']}." if decision["label"] else "It has no label.")
    if decision["step_up_result"]:
        say(f"The result of its step-up is {decision['step_up_result']}.")
    if decision["rules_hit"]:
        version = f"Of version {decision['rules_version']}, it" if "rules_version" in decision else "It"
        by = f"the rule {decision['rule']!r}" if "rule" in decision else "the model"
        say(f"Decided by {by}. {version} hit {listed(decision['rules_hit'])}.")
    if decision["members"]:
        show_table(("Member", "P"), ((name, f"{p:.4f}") for name, p in decision["members"].items()))
        shares = [
            (reason["text"], reason["contribution"])
            for reason in (*decision["reasons"], *decision["held_down_by"])
        ]
        rest = decision["probability"] - decision["baseline"] - sum(share for _, share in shares)
        shares = [("baseline", decision["baseline"]), *shares, ("everything else", rest)]
        show_table(("Reason", "Share of P"), ((text, f"{share:+.4f}") for text, share in shares))
