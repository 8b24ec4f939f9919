"""A backtest from start to end."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamcs.backtesting.accounts import Accounts
from streamcs.backtesting.rivals import Rivals
from streamcs.backtesting.summary import Summary
from streamcs.backtesting.variants import Variants, thresholds
from streamcs.backtesting.warnings import warnings_about
from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER, iso
from streamcs.engine.decision_table import DecisionFile, DecisionTable
from streamcs.engine.engine import Engine, with_maturity
from streamcs.engine.state import State
from streamcs.ensemble.ensemble import Ensemble
from streamcs.errors import InputError
from streamcs.intake.history import History
from streamcs.intake.label_file import LabelFile
from streamcs.learning.trainer import Trained
from streamcs.output import create, refuse_to_overwrite
from streamcs.progress import Progress
from streamcs.reading.files.source import Data
from streamcs.reading.values import times
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Transactions
from streamcs.rules.list_file import ListData
from streamcs.rules.rule_file import rulebook_of
from streamcs.schema import Schema
from streamcs.settings import Settings
from streamcs.settings.readers import spelled

Watcher = Callable[[Transactions, Decisions, Ensemble, Schema], None]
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
    state: OutputPath = None,
    **settings: Any,
) -> Summary:
    """Replay labelled transactions in time order, and price the alerts that they would have raised.

    `data` and `labels` are a DataFrame, a file, a folder or a list of files. `decisions`, `report`,
    `rejects` and `state` are files to write. `rules` is a TOML file, and `lists` maps each list that it names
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
        state=Path(state) if state else None,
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
    state: Path | None = None,
    watcher: Watcher | None = None,
    caveats: tuple[str, ...] = (),
) -> Summary:
    refuse_to_overwrite(
        [data, labels, rules, *(one for one in (lists or {}).values() if isinstance(one, str | PathLike))],
        [decisions, report, rejects, state],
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
        settings, schema, members = history.settings, history.schema, Counter[str]()

        def on_trained(trained: Trained) -> None:
            members["held" if trained.hold else "trained"] += 1
            if trained.hold:
                progress.warn(f"The member due at {iso(trained.at)} was held back: {trained.hold.detail}.")

        rulebook, start = rulebook_of(rules, lists, schema, settings), _start(measure_from, settings)
        engine = Engine(
            schema,
            settings,
            on_trained,
            is_open_ended=bool(state),
            rulebook=rulebook,
            alerts_block=alerts_block,
        )
        rivals, table = (
            Rivals(settings, history.sample, start, challenged),
            DecisionTable(schema, settings, bool(rulebook)),
        )
        accounts, kept = Accounts(settings, engine, start, rivals, alerts_block), State(settings, engine)
        raw_fields = [*settings.pass_through, *rivals.fields, *(rulebook.fields if rulebook else ())]
        raw_fields += table.raw_fields if decisions or watcher else ()
        file = DecisionFile(history.enter_context(create(decisions, "wb"))) if decisions else None
        saved = history.enter_context(create(state, "wb")) if state else None
        if report:
            from streamcs.report.figures import Figures
            from streamcs.report.page import render

            page, figures = history.enter_context(create(report)), Figures(schema, settings)
            curve = Variants(thresholds(settings), settings, start)
            raw_fields += figures.raw_fields
        history.load(tuple(dict.fromkeys(raw_fields)), rejects)
        label_file = None if labels is None else LabelFile.beside(history, labels, given, progress)
        if (maturity := with_maturity(settings).maturity) != settings.time_to_mature:
            progress.note(
                f"Here a transaction is mature after {spelled(maturity)}, and in the workers after "
                f"{spelled(settings.time_to_mature)}. With --maturity {spelled(maturity)} they agree."
            )
        run = partial(kept.run, limit=kept.clock.limit(history.times())) if state else engine.run
        done = 0
        for batch in history:
            for transactions, decided in run(label_file.applied_to(batch) if label_file else batch):
                is_first = accounts.add(transactions, decided)
                if report:
                    figures.add(
                        transactions,
                        decided,
                        engine.ensemble,
                        is_first | (decided.alert & (decided.time >= start)),
                    )
                    curve.add(decided, transactions.label)
                if file:
                    file.write(table.of(transactions, decided, engine.ensemble))
                if watcher:
                    watcher(transactions, decided, engine.ensemble, schema)
                progress.advance("Scoring", done := done + len(decided), len(history))

        summary = Summary(
            **accounts.summary(),
            rejected=history.bad_rows.count,
            left_out=dict(+history.left_out) or None,
            members_trained=members["trained"],
            members_held_back=members["held"],
            settings=given.written() | ({} if measure_from is None else {"measure_from": iso(start)}),
        )
        for warning in warnings_about(summary, engine, settings):
            progress.warn(warning)
        if report:
            about = {"sources": history.source.names, "currency": history.findings.currency}
            warnings, delays = [*caveats, *history.findings.warnings], engine.trainer.delays_so_far
            page.write(
                render(
                    summary,
                    figures,
                    accounts.statement.by_day,
                    curve.points,
                    delays,
                    kept.settings,
                    warnings=warnings,
                    **about,
                )
            )
        if saved:
            kept.rows = history.rows_read
            saved.write(kept.packed())
        return summary


def _challengers_alerts(
    data: Data, given: Settings, changes: Mapping[str, Any], progress: Progress, **alike: Any
) -> Array:
    """Their origins."""
    if isinstance(data, list) and Path("-") in data:
        raise InputError("A challenger reads the transactions again, so they must be in a file.")
    progress.note("First, the challenger.")
    offsets, settings = [np.empty(0, np.int64)], type(given).of(vars(given) | dict(changes))
    run_backtest(
        data,
        settings,
        progress,
        watcher=lambda _, some, *__: offsets.append(some.offset[some.alert]),
        **alike,
    )
    return np.concatenate(offsets)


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
