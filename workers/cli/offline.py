"""The commands that need no broker."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from streamcs.errors import InputError

from ..memory import keep_freed_memory
from ..settings import WorkerSettings
from ..settings.loading import DEFAULT_FILE, read_file
from .flags import (
    AsJson,
    Decisions,
    Files,
    LabelFiles,
    ListFiles,
    Rules,
    connected,
    named_files,
    with_settings,
)
from .quick_start import start_quickly
from .terminal import say, terminal_progress

app = typer.Typer()
PANEL = "Try it"
Report = Annotated[Path | None, typer.Option(help="Write a self-contained HTML page here.")]


@app.command(rich_help_panel=PANEL)
@with_settings("Monitoring", "Console")
def demo(
    settings: WorkerSettings,
    report: Report = Path("streamcs-demo.html"),
    console: Annotated[
        bool, typer.Option("--console", help="Serve the console on live traffic instead.")
    ] = False,
) -> None:
    """Watch the ensemble follow a shift in simulated fraud. Needs no broker and no download."""
    from .demo import run_console_demo, run_demo

    if console:
        run_console_demo(settings)
    else:
        run_demo(settings, report)


@app.command(rich_help_panel=PANEL)
@with_settings("Columns", "Formats", "Policy", "Learning", "Labels")
def backtest(
    settings: WorkerSettings,
    files: Files,
    labels: LabelFiles = None,
    rules: Rules = None,
    lists: ListFiles = None,
    challenger: Annotated[
        Path | None, typer.Option(help="Compare with a run under the settings in this file, over these.")
    ] = None,
    alerts_block: Annotated[
        bool, typer.Option("--alerts-block", help="An alerted payment is declined, and so gets no label.")
    ] = False,
    measure_from: Annotated[
        str | None, typer.Option(help="Count only transactions from this time on.")
    ] = None,
    decisions: Decisions = None,
    state: Annotated[
        Path | None, typer.Option(help="Save what was learned here, for `streamcs score`.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a state that has later days in it.")
    ] = False,
    report: Report = None,
    rejects: Annotated[
        Path | None, typer.Option(help="Write the rows that cannot be read to this CSV file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Replay labelled transactions in time order, and price the alerts that they would have raised."""
    start_quickly()
    from streamcs.backtesting.run import BacktestInputs, BacktestOutputs, run_backtest

    from .summary import show_summary

    inputs = BacktestInputs(
        data=files,
        labels=labels,
        rules=rules,
        lists=named_files(lists),
        alerts_block=alerts_block,
        measure_from=measure_from,
        challenger=read_file(challenger) if challenger else None,
    )
    outputs = BacktestOutputs(decisions=decisions, report=report, rejects=rejects, state=state, force=force)
    keep_freed_memory()
    with terminal_progress() as progress:
        summary = run_backtest(inputs, settings, progress, outputs)
    if as_json:
        print(json.dumps(summary.as_json()))
    else:
        show_summary(summary, settings.cost)


@app.command(rich_help_panel=PANEL)
@with_settings("Columns", "Formats")
def init(
    settings: WorkerSettings,
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE", help="An export to learn from.")
    ] = None,
    labels: LabelFiles = None,
    topic: Annotated[str | None, typer.Option(help="Learn from this topic's latest records instead.")] = None,
    state: Annotated[Path | None, typer.Option(help="Or take the settings of this saved state.")] = None,
    output: Annotated[Path, typer.Option(help="The file to write.")] = DEFAULT_FILE,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a commented streamcs.toml that fits your data."""
    start_quickly()
    from streamcs.output import create

    if [bool(files), bool(topic), bool(state)].count(True) != 1:
        raise InputError("Name either a file or --topic or --state.")
    if labels and not files:
        raise InputError("--labels needs the file of the transactions that they name.")
    if output.exists() and not force:
        raise InputError(f"{output} exists. Add --force to replace it.")
    advice = " Check the entities and the sensitive fields in it, which are guesses."
    if files:
        text = _settings_from_files(settings, files, labels)
    elif state:
        text = _settings_from_state(settings, state)
        advice = ""
    else:
        text = _settings_from_topic(replace(settings, transactions_topic=topic))
    with create(output) as file:
        file.write(text)
    say(f"Wrote {output}.{advice}")


def _settings_from_files(settings: WorkerSettings, files: list[Path], labels: list[Path] | None) -> str:
    from streamcs.intake.history import History
    from streamcs.intake.label_settings import with_label_settings

    from ..settings.starter_toml import first_settings

    with (
        terminal_progress() as progress,
        History(files, settings, progress, labelled=False, chooses_entities=True) as history,
    ):
        findings = history.findings
        if labels:
            findings = replace(findings, settings=with_label_settings(history.load(), labels, progress))
        elif not history.settings.label:
            progress.warn(
                "No column looks like the label. If one is, name it with --label: it is a feature now."
            )
        return first_settings(history.sample, findings)


def _settings_from_topic(settings: WorkerSettings) -> str:
    from streamcs.reading.inference.complete_settings import complete_settings

    from ..operations.latest_records import sample_topic
    from ..settings.starter_toml import first_settings

    with terminal_progress() as progress, connected(settings) as cluster:
        sample = sample_topic(cluster)
        findings = complete_settings(sample, settings, needs_label=False, sheets=[sample.as_sheet()])
        findings.tell(progress)
    return first_settings(sample, findings)


def _settings_from_state(settings: WorkerSettings, state: Path) -> str:
    from streamcs.store.state_file import StateFile

    from ..settings.starter_toml import as_toml

    stored = StateFile(state).load({"hash_key": settings.hash_key}).settings
    return as_toml(replace(settings, **vars(stored)))


@app.command(rich_help_panel=PANEL)
@with_settings("Kafka")
def simulate(
    settings: WorkerSettings,
    output: Annotated[
        Path | None, typer.Argument(help="A .csv, .jsonl or .parquet file. Default: Kafka.")
    ] = None,
    days: Annotated[int, typer.Option(min=1, max=2400, help="Simulated days.")] = 60,
    per_day: Annotated[int, typer.Option(min=10, max=5_000_000, help="Transactions a day.")] = 2_000,
    rate: Annotated[float, typer.Option(min=0, help="Transactions a second to Kafka; 0 is no limit.")] = 200,
    card_testing: Annotated[
        bool, typer.Option("--card-testing", help="Add IP addresses, and attacks from them.")
    ] = False,
    online_shop: Annotated[
        bool,
        typer.Option("--online-shop", help="Orders with emails and addresses, and rings that respell them."),
    ] = False,
) -> None:
    """Make simulated card payments, with a shift in tactics after 30 days or half-way."""
    from ..operations.simulate import simulate_to_file, simulate_to_kafka

    if online_shop and (card_testing or not output):
        raise InputError(
            "--online-shop needs a file, and no --card-testing. `streamcs replay` sends it to Kafka."
        )
    if output:
        rows = simulate_to_file(output, days, per_day, settings.seed, card_testing, online_shop)
        say(f"Wrote {rows:,} simulated transactions to {output}.")
        return
    with connected(settings) as cluster:
        say(f"Sent {simulate_to_kafka(cluster, days, per_day, rate, card_testing):,} simulated transactions.")


@app.command(rich_help_panel=PANEL)
@with_settings("Columns")
def study(
    settings: WorkerSettings,
    data: Annotated[
        list[str], typer.Argument(metavar="FILE | adult DIR", help="Your file, or the UCI Adult folder.")
    ],
    gift: Annotated[
        str | None, typer.Option(help="Column of an amount that is known only afterwards.")
    ] = None,
    class_benefits: Annotated[str | None, typer.Option(help="A benefit per class, as TP,TN: 2,1.")] = None,
    true_rate: Annotated[
        float | None, typer.Option(min=1e-6, max=0.999, help="Real share of positives.")
    ] = None,
    partitions: Annotated[str, typer.Option(help="The values of k.")] = "8,16,32,64,128,256",
    report: Report = None,
    as_json: AsJson = False,
) -> None:
    """Run the papers' experiments: one model against k partitions, for each estimator and combiner."""
    from .study import run_study

    run_study(settings, data, gift, class_benefits, true_rate, partitions, report, as_json)
