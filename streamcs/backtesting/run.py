"""A backtest from start to end."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamcs.backtesting.decision_file import DecisionFile
from streamcs.backtesting.driver import Driver, with_maturity
from streamcs.backtesting.rivals import Rivals
from streamcs.backtesting.rule_prices import RulePrices
from streamcs.backtesting.tally import Summary, Tally
from streamcs.backtesting.warnings import warnings_about
from streamcs.columns.batches import Decisions, Transactions
from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER, iso
from streamcs.ensemble.ensemble import Ensemble
from streamcs.errors import InputError
from streamcs.labelling.comparison import INCUMBENT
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
    challenger: Mapping[str, Any] | None = None,
    alerts_block: bool = False,
    **settings: Any,
) -> Summary:
    """Replay labelled transactions in time order, and price the alerts that they would have raised.

    `data` and `labels` are a DataFrame, a file, a folder or a list of files. `decisions`, `report`
    and `rejects` are files to write. `rules` is a TOML file, and `lists` maps each list that it names
    to a file or to the values. `challenger` has the settings in which a second run differs, to be
    compared with this one. With `alerts_block`, an alerted payment gets no label. Other keywords are
    settings, such as `cost` or `entity`.
    """
    outputs = [Path(path) if path else None for path in (decisions, report, rejects)]
    return run_backtest(
        data,
        Settings.of(settings),
        Progress(),
        labels,
        measure_from,
        *outputs,
        rules=rules,
        lists=lists,
        challenger=challenger,
        alerts_block=alerts_block,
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
    challenger: Mapping[str, Any] | None = None,
    alerts_block: bool = False,
    watcher: Watcher | None = None,
    caveats: tuple[str, ...] = (),
) -> Summary:
    _refuse_to_overwrite(
        [data, labels, rules, *(one for one in (lists or {}).values() if isinstance(one, str | PathLike))],
        [decisions, report, rejects],
    )
    alerts_block, challenged = alerts_block or given.hold_out > 0, None
    if challenger is not None:
        challenged = _challengers_alerts(
            data,
            given,
            challenger,
            progress,
            labels=labels,
            rules=rules,
            lists=lists,
            alerts_block=alerts_block,
        )
    with History(data, given, progress, labelled=labels is None) as history:
        settings, schema = history.settings, history.schema
        label_file = None if labels is None else LabelFile.beside(history, labels, given, progress)
        start = _start(measure_from, settings)
        tally = Tally(settings, start)
        books = Tally(settings, start, is_blind=True) if alerts_block else None
        rivals = Rivals(settings, history.sample, start, challenged)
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
        history.load(
            tuple(dict.fromkeys([*shown, *rivals.fields, *(rulebook.fields if rulebook else ())])), rejects
        )

        members = Counter[str]()

        def on_trained(trained: Trained) -> None:
            members["held" if trained.hold else "trained"] += 1
            if trained.hold:
                progress.warn(f"The member due at {iso(trained.at)} was held back: {trained.hold.detail}.")

        driver, done = Driver(schema, settings, on_trained, rulebook=rulebook, alerts_block=alerts_block), 0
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
                rivals.add(transactions, decided, is_first)
                if books:
                    books.add(decided, driver.labels_given(transactions, decided), is_cold=False)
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
        if figures_of := rivals.summary():
            incumbent = figures_of.get(INCUMBENT, {}).get("rival_benefit")
            summary = replace(summary, comparisons=figures_of, incumbent_benefit=incumbent)
        if books:
            booked, margin = books.ledger.benefit, books.ledger.margin
            interval = [round(booked - margin, 2), round(booked + margin, 2)] if settings.hold_out else None
            summary = replace(summary, ledger_benefit=round(booked, 2), ledger_interval=interval)
        for warning in warnings_about(summary, driver, settings, label_file):
            progress.warn(warning)
        if report:
            from streamcs.report.page import render

            page.write(
                render(
                    summary, figures, delays, with_maturity(settings), [*caveats, *history.findings.warnings]
                )
            )
        return summary


def _challengers_alerts(
    data: Data, given: Settings, changes: Mapping[str, Any], progress: Progress, **alike: Any
) -> Array:
    """Their origins."""
    if isinstance(data, list) and Path("-") in data:
        raise InputError("A challenger reads the transactions again, so they must be in a file.")
    progress.note("First, the challenger.")
    origins, settings = [np.empty(0, np.int64)], type(given).of(vars(given) | dict(changes))
    run_backtest(
        data, settings, progress, watcher=lambda _, some, __: origins.append(some.origin[some.alert]), **alike
    )
    return np.concatenate(origins)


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
