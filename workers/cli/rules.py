"""The commands for rules."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamcs.errors import InputError

from ..errors import Failure
from ..settings import WorkerSettings
from .flags import AsJson, LabelFiles, ListFiles, connected, named_files, with_settings
from .terminal import say, show_table, terminal_progress

if TYPE_CHECKING:
    from streamcs.reading.inference.sample import Sample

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
    from .summary import show_rules

    if files:
        priced = _try_on_files(draft, files, labels, named_files(lists), settings)
    else:
        priced = _try_on_log(draft, labels, named_files(lists), settings)
    if as_json:
        print(json.dumps(priced))
        return
    say(
        f"Over {priced['transactions']:,} transactions, the benefit is {priced['benefit']:,.2f} with these "
        f"rules, and {priced['benefit_without_rules']:,.2f} with none."
    )
    show_rules(priced["rules"])


@app.command()
@with_settings("Kafka")
def publish(settings: WorkerSettings, draft: Draft) -> None:
    """Check a file of rules, and put it in the place of those that the scorers use."""
    from streamcs.rules.facts import text_fields
    from streamcs.rules.rule_file import RuleFile

    file = RuleFile.read(draft)
    with editing(settings) as editor:
        version = editor.publish(file, text_fields(settings, _latest_transactions(editor)))
    say(f"Published {draft} as version {version}.")


@app.command()
@with_settings("Kafka")
def show(settings: WorkerSettings, version: Version = None) -> None:
    """Print the rules in use, or those of a version, as they were written."""
    with editing(settings) as editor:
        published = editor.published if version is None else editor.as_of(version)
    print(published.text or "# There are no rules.\n", end="")


@app.command()
@with_settings("Kafka")
def history(
    settings: WorkerSettings, last: Annotated[int, typer.Option(min=1, help="How many.")] = 30
) -> None:
    """List the latest changes to the rules and the lists."""
    from streamcs.columns.units import SECOND, iso

    with editing(settings) as editor:
        changes = list(editor.changes().items())[-last:]
    rows = [
        (
            version,
            iso(change.head.at // SECOND * SECOND),
            change.description,
            change.head.author,
            change.head.reason,
        )
        for version, change in changes
    ]
    if rows:
        show_table(("Version", "At", "Changed", "By", "Why"), rows, left=5)
    else:
        say("Nothing has been published.")


@app.command()
@with_settings("Kafka")
def rollback(settings: WorkerSettings, version: Version = None) -> None:
    """Go back to the rules before these, or to those of a version. Lists stay as they are."""
    with editing(settings) as editor:
        rolled_back = editor.roll_back(None, version)
    say(f"The rules of version {rolled_back.restored} are back, as version {rolled_back.version}.")


@contextmanager
def editing(settings: WorkerSettings) -> Iterator["Editor"]:
    from ..rules.editor import Editor

    with connected(settings) as cluster:
        yield Editor(cluster)


def _try_on_files(
    draft: Path,
    files: list[Path],
    labels: list[Path] | None,
    lists: dict[str, list[Path]],
    settings: WorkerSettings,
) -> dict[str, Any]:
    from streamcs.backtesting.run import BacktestInputs, BacktestOutputs, run_backtest

    with terminal_progress() as progress:
        summary = run_backtest(
            BacktestInputs(files, labels, rules=draft, lists=lists), settings, progress, BacktestOutputs()
        )
    return {
        name: getattr(summary, name) for name in ("transactions", "benefit", "benefit_without_rules", "rules")
    }


def _try_on_log(
    draft: Path, labels: list[Path] | None, lists: dict[str, list[Path]], settings: WorkerSettings
) -> dict[str, Any]:
    from streamcs.rules.list_file import read_values
    from streamcs.rules.lists import list_name
    from streamcs.rules.rule_file import RuleFile

    from ..feature_sets import FeatureSets
    from ..operations.try_rules import try_on_log

    with terminal_progress() as progress, connected(settings) as cluster:
        hasher = FeatureSets(cluster).schema.hasher
        entries = {
            list_name(name): read_values(files, settings).hashed(hasher) for name, files in lists.items()
        }
        return try_on_log(cluster, RuleFile.read(draft), entries, labels, progress)


def _latest_transactions(editor: "Editor") -> "Sample | None":
    """None if there are none yet, or if whoever publishes the rules may not read them."""
    from ..kafka.errors import KafkaError
    from ..operations.latest_records import sample_topic

    with suppress(InputError, Failure, KafkaError):
        return sample_topic(editor.cluster)
    return None
