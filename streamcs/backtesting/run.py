"""A backtest from start to end: read the files, run the engine, price its decisions and write the outputs."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from streamcs.backtesting.accounts import Accounts
from streamcs.backtesting.replay import Replay
from streamcs.backtesting.rivals import Challenger, Rivals
from streamcs.backtesting.summary import Summary
from streamcs.backtesting.warnings import note_about_maturity, warnings_about
from streamcs.columns.units import NEVER, iso
from streamcs.engine.decision_table import DecisionFile, DecisionTable
from streamcs.engine.engine import Scored
from streamcs.errors import InputError
from streamcs.intake.history import History
from streamcs.intake.label_file import LabelFile
from streamcs.intake.label_settings import with_report_time
from streamcs.learning.trainer import Trained
from streamcs.output import create, refuse_to_overwrite
from streamcs.progress import Progress
from streamcs.reading.files.source import Data, can_be_read_again
from streamcs.reading.values import times
from streamcs.rules.list_file import ListData, files_of
from streamcs.rules.rule_file import rulebook_of
from streamcs.schema import Schema
from streamcs.settings import Settings, documents_settings
from streamcs.store.state import FilePath, State, with_live_maturity
from streamcs.store.state_file import StateFile
from streamcs.watching.wording import as_json

if TYPE_CHECKING:
    from streamcs.backtesting.report_writer import ReportWriter

Observer = Callable[[Scored, Schema], None]


@dataclass(frozen=True)
class BacktestInputs:
    """What a backtest runs on. `backtest` says what each is."""

    data: Data
    labels: "Data | None" = None
    rules: FilePath | None = None
    lists: Mapping[str, ListData] | None = None
    alerts_block: bool = False
    measure_from: object = None
    challenger: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class BacktestOutputs:
    """The files to write, and a function that is shown each batch as it is scored."""

    decisions: Path | None = None
    report: Path | None = None
    rejects: Path | None = None
    state: Path | None = None
    force: bool = False  # replace the state even if it has later days in it
    observer: Observer | None = None
    caveats: tuple[str, ...] = ()  # for the top of the report


@documents_settings
def backtest(
    data: Data,
    *,
    labels: "Data | None" = None,
    measure_from: object = None,
    decisions: FilePath | None = None,
    report: FilePath | None = None,
    rejects: FilePath | None = None,
    rules: FilePath | None = None,
    lists: Mapping[str, ListData] | None = None,
    challenger: Mapping[str, Any] | None = None,
    alerts_block: bool = False,
    state: FilePath | None = None,
    force: bool = False,
    **settings: Any,
) -> Summary:
    """Replay labelled transactions in time order, and price the alerts that they would have raised.

    Parameters
    ----------
    data : DataFrame, file, folder or list of files
        The past transactions.
    labels : as `data`, optional
        Labels that come apart from the transactions, such as chargebacks.
    measure_from : time, optional
        Earlier transactions are learned from, but not priced.
    decisions, report, rejects, state : file, optional
        Where to write each decision, the report, the rows that cannot be read, and what was learned.
    rules : file, optional
        The rules, in TOML.
    lists : mapping, optional
        A file, or the values, for each list that the rules name.
    challenger : mapping, optional
        The settings in which a second run differs, to be compared with this one.
    alerts_block : bool
        A reviewed payment gets no label, like a declined one.
    force : bool
        Replace a `state` even if it has later days in it.
    """
    inputs = BacktestInputs(data, labels, rules, lists, alerts_block, measure_from, challenger)
    outputs = BacktestOutputs(
        decisions=Path(decisions) if decisions else None,
        report=Path(report) if report else None,
        rejects=Path(rejects) if rejects else None,
        state=Path(state) if state else None,
        force=force,
    )
    return run_backtest(inputs, Settings.of(settings), Progress(), outputs)


def run_backtest(
    inputs: BacktestInputs, given: Settings, progress: Progress, outputs: BacktestOutputs
) -> Summary:
    """`given` is the settings as the user gave them. What they leave open is detected from the data."""
    list_files = files_of(inputs.lists)
    refuse_to_overwrite(
        [inputs.data, inputs.labels, inputs.rules, *list_files],
        [outputs.decisions, outputs.report, outputs.rejects, outputs.state],
    )
    if inputs.labels is not None:
        given = with_report_time(given, inputs.labels, progress)
    challenger = _backtest_of_challenger(inputs, given, progress)
    with History(
        inputs.data,
        given,
        progress,
        labelled=inputs.labels is None,
        stores_hashes=bool(outputs.state),
        chooses_entities=True,
    ) as history:
        return _Backtest(history, inputs, outputs, given, progress, challenger).run()


class _Backtest:
    """One run. Its files are opened first, so that a bad path fails early, and close with the history."""

    def __init__(
        self,
        history: History,
        inputs: BacktestInputs,
        outputs: BacktestOutputs,
        given: Settings,
        progress: Progress,
        challenger: Challenger | None,
    ) -> None:
        settings = with_live_maturity(history.settings) if outputs.state else history.settings
        self._history = history
        self._inputs = inputs
        self._outputs = outputs
        self._given = given
        self._progress = progress
        self._members = Counter[str]()
        self._measure_from = _start_of_measuring(inputs.measure_from, settings)

        self._replay = Replay(
            settings,
            rulebook_of(inputs.rules, inputs.lists, history.schema, settings, sample=history.sample),
            alerts_block=inputs.alerts_block,
            keeps_every_decision=outputs.state is not None,
        )
        self._engine = self._replay.engine
        self._engine.on_trained = self._count_member
        self._rivals = Rivals(settings, history.sample, self._measure_from, challenger)
        self._accounts = Accounts(self._replay, self._measure_from, self._rivals)
        self._table = DecisionTable(self._engine)

        self._decision_file = None
        if outputs.decisions:
            self._decision_file = DecisionFile(history.enter_context(create(outputs.decisions, "wb")))
        self._state_file = StateFile(outputs.state) if outputs.state else None
        if self._state_file:
            history.enter_context(self._state_file.locked())
        self._report: ReportWriter | None = None
        if outputs.report:
            from streamcs.backtesting import report_writer  # its libraries take a second to import

            page = history.enter_context(create(outputs.report))
            self._report = report_writer.ReportWriter(page, self._engine, self._measure_from)

    def run(self) -> Summary:
        history = self._history
        history.load(self._raw_fields(), self._outputs.rejects)
        label_file = None
        if self._inputs.labels is not None:
            label_file = LabelFile.beside(history, self._inputs.labels, self._given, self._progress)
        if note := note_about_maturity(history.settings, self._engine):
            self._progress.note(note)

        state = State(self._engine, self._replay.clock)
        limit = self._replay.clock.limit(history.times())
        if self._state_file and not self._outputs.force:
            _refuse_to_lose_days(self._state_file, limit)
        done = 0
        for batch in history:
            for scored in self._replay.run(label_file.applied_to(batch) if label_file else batch, limit):
                self._add(scored)
                if self._state_file:
                    state.past.add(scored)
                done += len(scored.decisions)
                self._progress.advance("Scoring", done, len(history))

        summary = self._summary()
        for warning in warnings_about(summary, self._engine):
            self._progress.warn(warning)
        if self._report:
            self._report.write(summary, self._accounts.statement, history, self._outputs.caveats)
        if self._state_file:
            self._replay.go_live()
            state.rows = history.rows_read
            state.first_live = state.past.decided
            self._state_file.save(state)
        return summary

    def _raw_fields(self) -> tuple[str, ...]:
        """The fields that must be kept as they came, for rules and for people."""
        names = [*self._table.raw_fields, *self._rivals.raw_fields]
        if self._engine.rulebook:
            names += self._engine.rulebook.fields
        if self._report:
            names += self._report.raw_fields
        return tuple(dict.fromkeys(names))

    def _add(self, scored: Scored) -> None:
        is_first = self._accounts.add(scored)
        if self._report:
            self._report.add(scored, is_first)
        if self._decision_file:
            self._decision_file.write(self._table.of(scored))
        if self._outputs.observer:
            self._outputs.observer(scored, self._engine.schema)

    def _count_member(self, trained: Trained) -> None:
        self._members["held back" if trained.held_back else "trained"] += 1
        if trained.held_back:
            self._progress.warn(
                f"The member due at {iso(trained.at)} was held back: {trained.held_back.detail}."
            )

    def _summary(self) -> Summary:
        settings = self._given.written()
        settings["payment_sign"] = self._history.settings.payment_sign or "positive"
        settings["blank_labels"] = self._history.settings.blank_labels or "unknown"
        if self._inputs.measure_from is not None:
            settings["measure_from"] = iso(self._measure_from)
        return Summary(
            **self._accounts.summary(),
            rejected=self._history.bad_rows.count,
            left_out=dict(+self._history.left_out) or None,
            members_trained=self._members["trained"],
            members_held_back=self._members["held back"],
            settings=settings,
            incidents=[as_json(incident) for incident in self._engine.watcher.incidents()],
        )


def _backtest_of_challenger(inputs: BacktestInputs, given: Settings, progress: Progress) -> Challenger | None:
    """If there is a challenger, backtest it, and return its alerts."""
    if inputs.challenger is None:
        return None
    if not can_be_read_again(inputs.data) or not can_be_read_again(inputs.labels):
        raise InputError("A challenger reads the transactions and labels again, so they must be in a file.")
    progress.note("First, the challenger.")
    # The same labels are hidden from it as from the champion, whatever its own settings.
    alerts_block = inputs.alerts_block or given.hold_out > 0
    its_inputs = BacktestInputs(inputs.data, inputs.labels, inputs.rules, inputs.lists, alerts_block)
    its_settings = type(given).of(vars(given) | dict(inputs.challenger))
    challenger = Challenger(its_settings, given)
    outputs = BacktestOutputs(observer=lambda scored, _: challenger.add(scored.decisions))
    run_backtest(its_inputs, its_settings, progress, outputs)
    return challenger


def _refuse_to_lose_days(file: StateFile, end_of_backtest: int) -> None:
    if not file.path.is_file():
        return
    advice = "Name another file, or add --force to replace it."
    try:
        latest = file.latest_time()
    except InputError as error:
        raise InputError(f"{file.name} exists, and cannot be read. {error} {advice}") from None
    if latest > end_of_backtest:
        raise InputError(
            f"{file.name} has transactions up to {iso(latest)}, and this backtest ends at "
            f"{iso(end_of_backtest)}, so the days between would be lost. {advice}"
        )


def _start_of_measuring(measure_from: object, settings: Settings) -> int:
    if measure_from is None:
        return -NEVER
    for time_format in (settings.time_format, None):
        start = int(times.read_times([pa.array([str(measure_from)])], time_format)[0])
        if start > times.UNREADABLE:
            return start
    raise InputError(
        f"--measure-from {measure_from} is not a time. Write it as 2024-06-01, or as the file does."
    )
