"""A backtest from start to end."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamcs.backtesting.decision_file import DecisionFile
from streamcs.backtesting.driver import Driver, with_maturity
from streamcs.backtesting.rule_prices import RulePrices
from streamcs.backtesting.tally import Summary, Tally
from streamcs.columns.batches import Decisions, Transactions
from streamcs.columns.units import NEVER, iso
from streamcs.ensemble.ensemble import Ensemble
from streamcs.errors import InputError
from streamcs.learning.trainer import Trained
from streamcs.output import create
from streamcs.progress import Progress
from streamcs.reading.files.source import Data
from streamcs.reading.history import History
from streamcs.reading.label_file import LabelFile
from streamcs.reading.values import times
from streamcs.rules.list_file import ListData
from streamcs.rules.rule_file import rulebook_of
from streamcs.settings import Settings
from streamcs.settings.readers import spelled

Watcher = Callable[[Transactions, Decisions, Ensemble], None]
OutputPath = str | PathLike[str] | None
_FEW_CHUNKS = 6


def backtest(
    data: Data,
    *,
    labels: "Data | None" = None,
    measure_from: object = None,
    decisions: OutputPath = None,
    report: OutputPath = None,
    rejects: OutputPath = None,
    rules: OutputPath = None,
    lists: Mapping[str, ListData] | None = None,
    **settings: Any,
) -> Summary:
    """Replay labelled transactions in time order, and price the alerts that they would have raised.

    `data` and `labels` are a DataFrame, a file, a folder or a list of files. `decisions`, `report`
    and `rejects` are files to write. `rules` is a TOML file, and `lists` maps each list that it names
    to a file or to the values. Other keywords are settings, such as `cost` or `entity`.
    """
    outputs = [Path(path) if path else None for path in (decisions, report, rejects)]
    return run_backtest(
        data, Settings.of(settings), Progress(), labels, measure_from, *outputs, rules=rules, lists=lists
    )


def run_backtest(
    data: Data,
    given: Settings,
    progress: Progress,
    labels: "Data | None" = None,
    measure_from: object = None,
    decisions: Path | None = None,
    report: Path | None = None,
    rejects: Path | None = None,
    *,
    rules: OutputPath = None,
    lists: Mapping[str, ListData] | None = None,
    watcher: Watcher | None = None,
    caveats: tuple[str, ...] = (),
) -> Summary:
    _refuse_to_overwrite(
        [data, labels, rules, *(one for one in (lists or {}).values() if isinstance(one, str | PathLike))],
        [decisions, report, rejects],
    )
    with History(data, given, progress, labelled=labels is None) as history:
        settings, schema = history.settings, history.schema
        label_file = None if labels is None else LabelFile.beside(history, labels, given, progress)
        start = _start(measure_from, settings)
        tally = Tally(settings, start)
        rulebook = rulebook_of(rules, lists, schema, settings)
        prices = RulePrices(rulebook, settings, start) if rulebook else None
        watchers = [watcher] if watcher else []
        shown = settings.pass_through
        if report:
            from streamcs.report.figures import Figures

            page = history.enter_context(create(report))
            figures = Figures(schema, settings)
            shown = figures.shown
        if decisions:
            watchers.append(
                history.enter_context(closing(DecisionFile(decisions, settings, bool(rulebook)))).write
            )
        history.load(tuple(dict.fromkeys([*shown, *(rulebook.fields if rulebook else ())])), rejects)

        members = Counter[str]()

        def on_trained(trained: Trained) -> None:
            members["held" if trained.hold else "trained"] += 1
            if trained.hold:
                progress.warn(f"The member due at {iso(trained.at)} was held back: {trained.hold.detail}.")

        driver, done = Driver(schema, settings, on_trained, rulebook=rulebook), 0
        if (maturity := with_maturity(settings).maturity) != settings.time_to_mature:
            progress.note(
                f"Here a transaction is mature after {spelled(maturity)}, and in the workers after "
                f"{spelled(settings.time_to_mature)}. With --maturity {spelled(maturity)} they agree."
            )
        for batch in history:
            for transactions, decided in driver.run(label_file.applied_to(batch) if label_file else batch):
                is_first = tally.add(decided, transactions.verdict, is_cold=not driver.ensemble.members)
                if report and (measured := decided.time >= start).any():
                    figures.add(
                        transactions[measured], decided[measured], driver.ensemble, is_first[measured]
                    )
                if prices:
                    prices.add(decided, transactions.source, transactions.verdict)
                for watch in watchers:
                    watch(transactions, decided, driver.ensemble)
                progress.advance("Scoring", done := done + len(decided), len(history))

        summary = tally.summary(history.bad_rows.count, members["trained"], members["held"])
        delays = driver.trainer.delays_so_far
        summary = replace(
            summary, reported_by_day=delays.by_day, unreported_fraud_amount=round(delays.unreported, 2)
        )
        if prices:
            summary = replace(summary, rules=prices.summary(), benefit_without_rules=prices.benefits[0])
        for warning in _warnings(summary, driver, settings, label_file):
            progress.warn(warning)
        if report:
            from streamcs.report.page import render

            page.write(
                render(
                    summary, figures, delays, with_maturity(settings), [*caveats, *history.findings.warnings]
                )
            )
        return summary


def _refuse_to_overwrite(inputs: list[Any], outputs: list[Path | None]) -> None:
    named = [path for item in inputs for path in (item if isinstance(item, list | tuple) else [item])]
    taken = {Path(path).resolve() for path in named if isinstance(path, str | PathLike)}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise InputError(
                f"{path} is named twice, and would be overwritten. Choose another name for the output."
            )
        taken.add(path.resolve())


def _start(measure_from: object, settings: Settings) -> int:
    if measure_from is None:
        return -NEVER
    for time_format in (settings.time_format, None):
        start = int(times.read_times([pa.array([str(measure_from)])], time_format)[0])
        if start > times.UNREADABLE:
            return start
    raise InputError(
        f"--measure-from {measure_from} is not a time. Write it as 2024-06-01, or as the file does."
    )


def _warnings(
    summary: Summary, driver: Driver, settings: Settings, label_file: LabelFile | None
) -> list[str]:
    counts, fill = driver.labeller.counts, driver.trainer.fill
    warnings = []
    if not driver.trainer.chunks:
        instead = (
            "a provisional member" if summary.members_trained else f"the base rate of {settings.base_rate:g}"
        )
        advice = (
            f"a smaller --chunk-size, such as {max(10, fill // 4)}"
            if fill >= 40 and summary.members_trained
            else "a shorter --label-delay"
        )
        warnings.append(
            f"No chunk filled: {fill:,} transactions reached the trainer, and a chunk is "
            f"{settings.rows_per_chunk:,}. Decisions came from {instead}. Set {advice}."
        )
    elif driver.trainer.chunks < _FEW_CHUNKS and not (settings.chunk_size or settings.is_paper):
        warnings.append(
            "So few chunks filled that members grew stale. On a stream this slow, "
            f"set a smaller --chunk-size, such as {settings.rows_per_chunk // 4}."
        )
    if not summary.transactions:
        warnings.append("No transaction is at or after --measure-from.")
    elif not summary.frauds:
        warnings.append("No measured transaction is labelled as fraud.")
    if counts["duplicate_transaction"]:
        warnings.append(
            f"{counts['duplicate_transaction']:,} transactions repeat an id, and were not trained on."
        )
    if counts["late"] and settings.is_paper:
        warnings.append(
            f"{counts['late']:,} labels came after maturity, too late for training. See --maturity."
        )
    if too_late := driver.labeller.waiting + counts["unclaimed"]:
        warnings.append(f"{too_late:,} labels came too late to be learned from. See --label-window.")
    if label_file and label_file.unmatched:
        warnings.append(f"{label_file.unmatched:,} labels name an id that no transaction has.")
    return warnings
