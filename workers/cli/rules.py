"""The commands for rules."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..settings import WorkerSettings
from .flags import AsJson, LabelFiles, ListFiles, connected, named_files, with_settings
from .terminal import say, show_table, terminal_progress

if TYPE_CHECKING:
    from ..rules.editor import Editor

app = typer.Typer(help="Price, publish and roll back rules.", no_args_is_help=True)
Draft = Annotated[Path, typer.Argument(metavar="RULES", help="A TOML file of rules.")]
Version = Annotated[int | None, typer.Argument(help="As `rules history` shows it.")]


@app.command("try")
@with_settings("Columns", "Policy", "Labels", "Kafka")
def try_(
    settings: WorkerSettings,
    draft: Draft,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE", help="Past transactions. Default: the decision log."),
    ] = None,
    labels: LabelFiles = None,
    lists: ListFiles = None,
    as_json: AsJson = False,
) -> None:
    """Price a draft before it is published."""
    from streamcs.backtesting.run import Inputs, Outputs, run_backtest
    from streamcs.rules.list_file import read_list
    from streamcs.rules.lists import list_name
    from streamcs.rules.rule_file import RuleFile

    from ..operations.try_rules import try_on_log
    from .summary import show_rules

    priced: dict[str, Any]
    with terminal_progress() as progress:
        if files:
            inputs = Inputs(files, labels, rules=draft, lists=named_files(lists))
            summary = run_backtest(inputs, settings, progress, Outputs())
            priced = {
                key: getattr(summary, key)
                for key in ("transactions", "benefit", "benefit_without_rules", "rules")
            }
        else:
            read = {list_name(name): read_list(file, settings) for name, file in named_files(lists).items()}
            with connected(settings) as cluster:
                priced = try_on_log(cluster, RuleFile.read(draft), read, labels, progress)
    if as_json:
        print(json.dumps(priced))
        return
    say(
        "Over {transactions:,} transactions, the benefit is {benefit:,.2f} with these rules, "
        "and {benefit_without_rules:,.2f} with none.".format_map(priced)
    )
    show_rules(priced["rules"])


@app.command()
@with_settings("Kafka")
def publish(settings: WorkerSettings, draft: Draft) -> None:
    """Check a file of rules, and put it in the place of those that the scorers use."""
    from streamcs.rules.rule_file import RuleFile

    file = RuleFile.read(draft)
    with editing(settings) as editor:
        say(f"Published {draft} as version {editor.publish(file)}.")


@app.command()
@with_settings("Kafka")
def show(settings: WorkerSettings, version: Version = None) -> None:
    """Print the rules in use, or those of a version, as they were written."""
    with editing(settings) as editor:
        text = (editor.published if version is None else editor.as_of(version)).text
    print(text or "# There are no rules.\n", end="")


@app.command()
@with_settings("Kafka")
def history(
    settings: WorkerSettings, last: Annotated[int, typer.Option(min=1, help="How many.")] = 30
) -> None:
    """List the latest changes to the rules and the lists."""
    from streamcs.columns.units import SECOND, iso

    with editing(settings) as editor:
        changes = list(editor.changes().items())[-last:]
    rows = []
    for version, (head, entries) in changes:
        added = int((entries.until > entries.since).sum()) if entries else 0
        what = (
            f"@{head.list}: {added:,} added, {len(entries or ()) - added:,} removed"
            if head.list
            else "the rules"
        )
        back = "" if head.restores is None else f", back to version {head.restores}"
        rows.append((version, iso(head.at // SECOND * SECOND), what + back))
    show_table(("Version", "At", "Changed"), rows, left=3) if rows else say("Nothing has been published.")


@app.command()
@with_settings("Kafka")
def rollback(settings: WorkerSettings, version: Version = None) -> None:
    """Go back to the rules before these, or to those of a version. Lists stay as they are."""
    with editing(settings) as editor:
        say("The rules of version {} are back, as version {}.".format(*editor.roll_back(None, version)))


@contextmanager
def editing(settings: WorkerSettings) -> Iterator["Editor"]:
    from ..rules.editor import Editor

    with connected(settings) as cluster:
        yield Editor(cluster)
