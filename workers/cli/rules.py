"""The commands for rules."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamcs.errors import InputError

from ..errors import Failure
from ..settings import WorkerSettings
from .flags import AsJson, LabelFiles, ListFiles, OfState, connected, named_files, with_settings
from .terminal import say, show_table, terminal_progress, warn

if TYPE_CHECKING:
    from streamcs.reading.inference.sample import Sample

    from ..rules.change_log import ChangeLog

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
    state: OfState = None,
    as_json: AsJson = False,
) -> None:
    """Price a draft before it is published."""
    from streamcs.backtesting.warnings import about_idle_rules

    from .summary import show_rules

    if files:
        priced = _try_on_files(draft, files, labels, named_files(lists), settings)
    else:
        priced = _try_on_log(draft, labels, named_files(lists), settings, state)
        for warning in about_idle_rules(priced["rules"]):
            warn(warning)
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
def publish(settings: WorkerSettings, draft: Draft, state: OfState = None) -> None:
    """Check a file of rules, and put it in the place of those that the scorers use."""
    from streamcs.rules.facts import text_fields
    from streamcs.rules.rule_file import RuleFile

    file = RuleFile.read(draft)
    with editing(settings, state) as editor:
        version = editor.publish(file, text_fields(editor.settings, _latest_transactions(editor)))
    say(f"Published {draft} as version {version}.")


@app.command()
@with_settings("Kafka")
def show(settings: WorkerSettings, version: Version = None, state: OfState = None) -> None:
    """Print the rules in use, or those of a version, as they were written."""
    with editing(settings, state) as editor:
        published = editor.published if version is None else editor.as_of(version)
    print(published.text or "# There are no rules.\n", end="")


@app.command()
@with_settings("Kafka")
def history(
    settings: WorkerSettings,
    last: Annotated[int, typer.Option(min=1, help="How many.")] = 30,
    state: OfState = None,
) -> None:
    """List the latest changes to the rules and the lists."""
    from streamcs.columns.units import SECOND, iso

    with editing(settings, state) as editor:
        changes = list(editor.changes().items())[-last:]
    rows = [
        (
            version,
            iso(change.head.at // SECOND * SECOND),
            editor.description(version),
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
def rollback(settings: WorkerSettings, version: Version = None, state: OfState = None) -> None:
    """Go back to the rules before these, or to those of a version. Lists stay as they are."""
    with editing(settings, state) as editor:
        rolled_back = editor.roll_back(None, version)
    say(f"The rules of version {rolled_back.restored} are back, as version {rolled_back.version}.")


@contextmanager
def editing(settings: WorkerSettings, state: Path | None) -> Iterator["ChangeLog"]:
    if state:
        from streamcs.store.state_file import StateFile

        from ..rules.state_editor import StateEditor

        with closing(StateFile(state).open(to_write=True)) as database:
            yield StateEditor(database, settings.hash_key)
        return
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
    draft: Path,
    labels: list[Path] | None,
    lists: dict[str, list[Path]],
    settings: WorkerSettings,
    state: Path | None,
) -> dict[str, Any]:
    from streamcs.rules.list_file import read_values
    from streamcs.rules.lists import list_name
    from streamcs.rules.rule_file import RuleFile

    from ..operations.try_rules import try_on_log, try_on_state
    from ..rules.editor import Editor

    with terminal_progress() as progress, editing(settings, state) as editor:
        hasher = editor.schema.hasher
        entries = {
            list_name(name): read_values(files, settings).hashed(hasher) for name, files in lists.items()
        }
        rulebook = editor.rulebook_for_the_log(RuleFile.read(draft), entries)
        if isinstance(editor, Editor):
            return try_on_log(editor, rulebook, labels, progress)
        assert state
        return try_on_state(state, editor, rulebook, labels, progress)


def _latest_transactions(editor: "ChangeLog") -> "Sample | None":
    """None for a state, if there are none yet, or if whoever publishes the rules may not read them."""
    from ..kafka.errors import KafkaError
    from ..operations.latest_records import sample_topic
    from ..rules.editor import Editor

    with suppress(InputError, Failure, KafkaError):
        return sample_topic(editor.cluster) if isinstance(editor, Editor) else None
    return None
