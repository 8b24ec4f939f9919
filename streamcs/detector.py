"""The engine for a program that has its own loop, and gives it payments as dicts or DataFrames."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, Self, overload

import numpy as np
import pyarrow as pa
import scipy.special  # noqa: F401  (or some payment would wait while a stage imports it)

from streamcs.columns.compiled import Array
from streamcs.columns.occurrences import last_of_each
from streamcs.columns.units import micros
from streamcs.engine.decision_table import DecisionTable
from streamcs.engine.engine import Engine
from streamcs.errors import InputError
from streamcs.intake.frame import Frame
from streamcs.intake.hash_key import with_new_key
from streamcs.intake.intake import Intake
from streamcs.progress import Progress
from streamcs.reading.files.sheet import Reject
from streamcs.reading.values.text import as_key, column_of
from streamcs.records.labels import STEP_UP_RESULTS, Label, StepUp
from streamcs.rules.list_file import ListData
from streamcs.rules.rule_file import rulebook_of
from streamcs.schema import Schema
from streamcs.settings import Settings, documents_settings
from streamcs.store.state import FilePath, State, with_live_maturity, with_only_frauds
from streamcs.store.state_file import StateFile, as_bytes, from_bytes
from streamcs.watching.wording import as_json

if TYPE_CHECKING:
    import pandas as pd

Payment = Mapping[str, Any]
Decision = dict[str, Any]

_COLUMNS = (
    "id",
    "probability",
    "amount",
    "risk",
    "alert",
    "ensemble",
    "outcome",
    "reasons",
    "action",
    "incident",
)
_ONLY_IN_FILES = ("time", "threshold", "rules_hit")
_WHAT_CAN_BE_SCORED = "Give a dict of a payment's fields, a list of such dicts, or a DataFrame."
_progress = Progress()


class _Part(NamedTuple):
    """Some decisions, and the positions of their rows among those that were given."""

    positions: Array
    columns: dict[str, Any]  # NumPy's or Arrow's


@documents_settings
class Detector:
    """Scores transactions as they come, and learns from labels as they fall due.

    Columns that the settings leave open are detected from the first call. Warnings go to the
    `streamcs` logger.

    Parameters
    ----------
    rules : file, optional
        The rules, in TOML.
    lists : mapping, optional
        A file, or the values, for each list that the rules name.
    """

    # An unpickled detector has only some of these.
    _state: State | None = None
    _readers: tuple[Intake, DecisionTable] | None = None
    _cannot_save: str | None = None  # why its key, which a later load would need, is kept nowhere
    _rules: FilePath | None = None
    _lists: Mapping[str, ListData] | None = None

    def __init__(
        self, *, rules: FilePath | None = None, lists: Mapping[str, ListData] | None = None, **settings: Any
    ) -> None:
        self._settings = Settings.of(settings)
        self._rules = rules
        self._lists = lists

    @property
    def members(self) -> tuple[str, ...]:
        """The names of the members that are being averaged, oldest first."""
        return tuple(self._state.engine.ensemble.members) if self._state else ()

    @property
    def incidents(self) -> list[dict[str, Any]]:
        """The surges and broken feeds so far, oldest first, as `streamcs incidents --json` has them."""
        return list(map(as_json, self._state.engine.watcher.incidents())) if self._state else []

    @overload
    def score(self, transactions: Payment, *, force: bool = False) -> Decision: ...

    @overload
    def score(self, transactions: Sequence[Payment], *, force: bool = False) -> list[Decision]: ...

    @overload
    def score(self, transactions: "pd.DataFrame", *, force: bool = False) -> "pd.DataFrame": ...

    def score(
        self, transactions: "Payment | Sequence[Payment] | pd.DataFrame", *, force: bool = False
    ) -> "Decision | list[Decision] | pd.DataFrame":
        """A decision for each row: a dict for a dict, a list for a list of dicts, and a DataFrame with the
        same index for a DataFrame.

        The columns are id, probability, amount, risk, alert, ensemble, outcome, reasons, action, incident,
        the pass-through fields and, with rules, rule. A row that cannot be read has the outcome "rejected",
        no alert and no action.

        A row that is identical to an earlier one gets that one's decision, and changes nothing.

        If a label column says that a row is a fraud, that is learned `label_delay` later. Any other row
        counts as legitimate once it is mature, unless a label has come.

        Rows that are dated so far ahead that every earlier decision would be forgotten need `force`.
        """
        if isinstance(transactions, Mapping):
            return self._score_dicts([transactions], force)[0]
        if isinstance(transactions, Sequence):
            return self._score_dicts(transactions, force)
        return self._score_dataframe(transactions, force)

    def label(self, ids: Iterable[object] | str | int, *, fraud: bool = True) -> int:
        """Give one id, or several, a label. Returns how many of them it has no decision for."""
        return self._receive(ids, Label.FRAUD if fraud else Label.LEGITIMATE)

    def step_up_result(self, ids: Iterable[object] | str | int, result: str) -> int:
        """Say that these step-ups were "passed", "failed" or "abandoned". It returns what `label` does."""
        results = {known.word: known for known in STEP_UP_RESULTS}
        if result not in results:
            raise InputError(f"A step-up's result is passed, failed or abandoned, not {result!r}.")
        return self._receive(ids, results[result])

    def train(self) -> bool:
        """Make a member now, of all that is known. Returns whether there was enough new for one."""
        return self._started("train on").engine.train_now()

    def _score_dicts(self, payments: Sequence[Payment], force: bool) -> list[Decision]:
        if not all(isinstance(payment, Mapping) and payment for payment in payments):
            raise InputError(_WHAT_CAN_BE_SCORED)
        if not payments:
            return []
        return _as_dicts(self._decide(Frame.of_dicts(payments), force))

    def _score_dataframe(self, transactions: "pd.DataFrame", force: bool) -> "pd.DataFrame":
        import pandas as pd  # which a program that gives only dicts has no need of

        if not isinstance(transactions, pd.DataFrame):
            raise InputError(_WHAT_CAN_BE_SCORED)
        if transactions.empty:
            return pd.DataFrame(columns=[*_COLUMNS, "rule"] if self._rules else _COLUMNS)
        parts = self._decide(Frame.of_dataframe(transactions), force)
        return _as_dataframe(parts).set_axis(transactions.index)

    def _decide(self, frame: Frame, force: bool) -> list[_Part]:
        """The decisions on the frame's rows. Where two parts have one for a row, the later stands."""
        if self._state is None:
            self._state = self._first_state(frame)
        state = self._state
        if self._readers is None:
            self._readers = _readers_for(state)
        intake, table = self._readers
        rows, rejects = frame.checked(intake, state.rows)
        rows = state.with_former_ids(with_only_frauds(rows.in_order_of(rows.time)))
        is_retry = state.are_retries(rows)
        new = rows.subset(np.flatnonzero(~is_retry))

        leap = state.clock.leap_in(new.time, longer_than=micros(state.settings.label_horizon))
        if leap and not force:
            raise InputError(f"{leap} If the dates are right, add force=True. Nothing was changed.")
        if warning := state.clock.warning_about(new.time):
            _progress.warn(warning)

        first_row_number = state.rows + 1
        state.rows += len(frame)
        answers = state.score(new)
        if is_retry.any():
            retries = rows[is_retry]
            state.expect_labels_of(retries, retries.time)
            answers = chain(answers, state.first_decisions(retries))
        parts = [_Part(one.decisions.offset - first_row_number, table.columns_of(one)) for one in answers]
        if rejects:
            _warn_of(rejects, frame)
            ids = frame.ids(intake, [reject.row for reject in rejects])
            parts.append(_unscored(rejects, ids, table.titles))
        return parts

    def _receive(self, ids: Iterable[object] | str | int, label: Label | StepUp) -> int:
        state = self._started("label")
        is_several = isinstance(ids, Iterable) and not isinstance(ids, str | bytes)
        given = list(ids) if is_several else [ids]  # type: ignore[arg-type]
        hashes = state.schema.hasher(as_key(column_of(given)))
        unknown = int((~state.are_decided(hashes)).sum())
        if unknown:
            _progress.warn(f"{unknown:,} of the {len(given):,} ids were not scored, or too long ago.")
        hashes = hashes[hashes != 0]  # a blank names nothing
        state.receive(hashes, np.full(len(hashes), label, np.int8))
        return unknown

    def save(self, path: FilePath) -> None:
        """Write the state, but for the `hash_key`. `streamcs undo` brings back what the file had before."""
        if self._cannot_save:
            raise InputError(self._cannot_save)
        StateFile(path).save(self._started("save"))

    @classmethod
    def load(
        cls,
        path: FilePath,
        *,
        rules: FilePath | None = None,
        lists: Mapping[str, ListData] | None = None,
        **settings: Any,
    ) -> Self:
        """Carry on from `save`, or from a backtest's `state`. What is given replaces what was stored."""
        detector = cls()
        detector._state = StateFile(path).load(settings, rules, lists)
        return detector

    def __getstate__(self) -> dict[str, Any]:
        if self._state is None:
            return vars(self)
        return {
            "packed": as_bytes(self._state),
            "hash_key": self._state.settings.hash_key,
            "_cannot_save": self._cannot_save,
        }

    def __setstate__(self, stored: dict[str, Any]) -> None:
        if "packed" in stored:
            self._state = from_bytes(stored.pop("packed"), stored.pop("hash_key"))
        vars(self).update(stored)

    def _started(self, verb: str) -> State:
        if not self._state:
            raise InputError(f"Nothing has been scored yet, so there is nothing to {verb}.")
        return self._state

    def _first_state(self, frame: Frame) -> State:
        settings = frame.completed_settings(self._settings, _progress)
        try:
            settings = with_new_key(settings, _progress)
        except InputError as error:  # a program that never saves needs no home for a key
            settings = replace(settings, hash_key=secrets.token_hex(32))
            self._cannot_save = str(error)
        rulebook = rulebook_of(
            self._rules, self._lists, Schema.of(settings), settings, sample=frame.sample(settings)
        )
        return State(Engine(with_live_maturity(settings), rulebook))


def _readers_for(state: State) -> tuple[Intake, DecisionTable]:
    table = DecisionTable(state.engine)
    return Intake(state.schema, state.settings, table.raw_fields_with_rules), table


def _warn_of(rejects: list[Reject], frame: Frame) -> None:
    faults = [reject for reject in rejects if not reject.is_skip]
    if faults:
        first = min(faults)
        row = frame.index[first.row]
        _progress.warn(f"{len(faults):,} rows were not scored. In row {row}, {first.detail}.")


def _unscored(rejects: list[Reject], ids: list[str | None], titles: list[str]) -> _Part:
    columns = dict.fromkeys(titles, pa.nulls(len(rejects))) | {
        "id": pa.array(ids, pa.string()),
        **dict.fromkeys(("probability", "amount", "risk"), pa.nulls(len(rejects), pa.float64())),
        "alert": np.zeros(len(rejects), np.int8),
        "outcome": pa.array(["skipped" if reject.is_skip else "rejected" for reject in rejects]),
        "reasons": pa.array([reject.detail for reject in rejects]),
    }
    return _Part(np.array([reject.row for reject in rejects]), columns)


def _titles(found: Iterable[str]) -> list[str]:
    """A result's columns, with the usual ones first."""
    return [title for title in dict.fromkeys([*_COLUMNS, *found]) if title not in _ONLY_IN_FILES]


def _as_dicts(parts: list[_Part]) -> list[Decision]:
    by_position = {}
    for positions, columns in parts:
        titles = _titles(columns)
        values = [columns[title].tolist() for title in titles]
        for position, *row in zip(positions.tolist(), *values, strict=True):
            decision = dict(zip(titles, row, strict=True))
            by_position[position] = decision | {"alert": bool(decision["alert"])}
    return [by_position[position] for position in sorted(by_position)]


def _as_dataframe(parts: list[_Part]) -> "pd.DataFrame":
    """With `alert` as a boolean, and None where no rule decided."""
    table = pa.concat_tables([pa.table(part.columns) for part in parts], promote_options="default")
    table = table.take(last_of_each(np.concatenate([part.positions for part in parts])))
    decisions: pd.DataFrame = table.select(_titles(table.column_names)).to_pandas()
    decisions = decisions.astype({"alert": bool, "incident": "Int64"})
    if "rule" in decisions:
        decisions["rule"] = decisions["rule"].astype(object).where(decisions["rule"].notna(), None)
    return decisions
