"""The three stages in one object, for a program that has its own loop."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd

from streamcs.engine.decision_table import DecisionTable
from streamcs.engine.engine import Engine
from streamcs.engine.state import State
from streamcs.errors import InputError
from streamcs.intake.frame import Frame
from streamcs.intake.intake import Intake
from streamcs.labelling.cases import Stage
from streamcs.progress import Progress
from streamcs.reading.files.sheet import SKIPS, Reject
from streamcs.reading.values.text import as_key, column_of
from streamcs.records.labels import Label, Labels
from streamcs.rules.list_file import ListData
from streamcs.rules.rule_file import rulebook_of
from streamcs.schema import Schema
from streamcs.settings import Settings

_COLUMNS = ("id", "probability", "amount", "risk", "alert", "ensemble", "outcome", "reasons")
_ONLY_IN_FILES = ["time", "threshold", "rules_hit"]
_progress = Progress()


class Detector:
    """Scores DataFrames of transactions as they come, and learns from labels as they fall due.

    `rules` and `lists` are as in `backtest`, and other keywords are settings. Columns that they leave
    open are detected from the first DataFrame. Warnings go to the `streamcs` logger.
    """

    _state: State | None = None
    _rules: str | PathLike[str] | None = None
    _lists: Mapping[str, ListData] | None = None

    def __init__(
        self,
        *,
        rules: str | PathLike[str] | None = None,
        lists: Mapping[str, ListData] | None = None,
        **settings: Any,
    ) -> None:
        self._settings, self._rules, self._lists = Settings.of(settings), rules, lists

    @property
    def members(self) -> tuple[str, ...]:
        """The names of the members that are being averaged, oldest first."""
        return tuple(self._state.engine.ensemble.members) if self._state else ()

    def score(self, transactions: pd.DataFrame) -> pd.DataFrame:
        """A decision for each row, under the same index.

        The columns are id, probability, amount, risk, alert, ensemble, outcome, reasons, the pass-through
        fields and, with rules, rule. A row that cannot be read has the outcome "rejected", and no alert.

        If there is a label column, each label is learned `label_delay` after its transaction. A row with no
        label counts as legitimate once it is mature.
        """
        if transactions.empty:
            return pd.DataFrame(columns=[*_COLUMNS, *["rule"] * bool(self._rules)])
        given = Frame(transactions)
        state = self._state = self._state or self._first_state(given)
        table, first = (
            DecisionTable(state.engine),
            state.rows + 1,
        )
        rulebook = state.engine.rulebook
        intake = Intake(
            state.schema, state.settings, (*table.raw_fields, *(rulebook.fields if rulebook else ()))
        )
        rows, rejects = given.checked(intake, state.rows)
        state.rows += len(transactions)
        rows, frames = rows[np.argsort(rows.time, kind="stable")], []
        if doubt := state.engine.clock.warning_about(rows.time):
            _progress.warn(doubt)
        for scored in state.run(rows):
            some = table.of(scored).to_pandas()
            frames.append(
                some.drop(columns=_ONLY_IN_FILES, errors="ignore").set_axis(scored.decisions.offset - first)
            )
        if rejects:
            ids = given.ids(intake, [reject.row for reject in rejects])
            frames.append(_unscored(rejects, ids, transactions.index))
        frame: pd.DataFrame = (
            pd.concat(frames).sort_index().astype({"alert": bool}).set_axis(transactions.index)
        )
        if "rule" in frame:
            frame["rule"] = frame["rule"].astype(object).where(frame["rule"].notna(), None)
        return frame.reindex(columns=[*dict.fromkeys([*_COLUMNS, *frame])])

    def label(self, ids: Iterable[object] | str | int, *, fraud: bool = True) -> int:
        """Report the verdict on one id, or on several. Returns how many of them it has no decision for."""
        state = self._started("label")
        given = list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else [ids]
        hashes = state.schema.hasher(as_key(column_of(given)))
        if unknown := int((state.engine.labeller.cases.get(hashes)["stage"] == Stage.WAITING).sum()):
            _progress.warn(f"{unknown:,} of the {len(given):,} ids were not scored, or too long ago.")
        if len(hashes := hashes[hashes != 0]):
            verdict = np.full(len(hashes), Label.FRAUD if fraud else Label.LEGITIMATE, np.int8)
            at = np.full(len(hashes), state.engine.clock.now)
            state.engine.receive(Labels(hashes, verdict, at, at))
        return unknown

    def save(self, path: str | PathLike[str]) -> None:
        """Write the whole state, all at once or not at all. It holds no `hash_key`."""
        self._started("save").save(path)

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        *,
        rules: str | PathLike[str] | None = None,
        lists: Mapping[str, ListData] | None = None,
        **settings: Any,
    ) -> Self:
        """Carry on from `save`, or from a backtest's `state`. What is given replaces what was stored."""
        detector = cls()
        detector._state = State.load(path, settings, rules=rules, lists=lists)
        return detector

    def __getstate__(self) -> dict[str, Any]:
        return (
            {"packed": self._state.packed(), "hash_key": self._state.settings.hash_key}
            if self._state
            else vars(self)
        )

    def __setstate__(self, stored: dict[str, Any]) -> None:
        if "packed" in stored:
            self._state = State.unpack(stored["packed"], {"hash_key": stored["hash_key"]})
        else:
            vars(self).update(stored)

    def _started(self, verb: str) -> State:
        if not self._state:
            raise InputError(f"Nothing has been scored yet, so there is nothing to {verb}.")
        return self._state

    def _first_state(self, frame: Frame) -> State:
        settings = frame.completed_settings(self._settings, _progress)
        rulebook = rulebook_of(
            self._rules, self._lists, Schema.of(settings), settings, sample=frame.sample(settings)
        )
        return State(Engine(settings, rulebook=rulebook))


def _unscored(rejects: list[Reject], ids: list[str | None], index: pd.Index) -> pd.DataFrame:
    if faults := sorted(reject for reject in rejects if reject.reason not in SKIPS):
        _progress.warn(
            f"{len(faults):,} rows were not scored. In row {index[faults[0].row]}, {faults[0].detail}."
        )
    rows, reasons, details = map(list, zip(*rejects, strict=True))
    outcomes = ["skipped" if reason in SKIPS else "rejected" for reason in reasons]
    return pd.DataFrame({"id": ids, "alert": 0, "outcome": outcomes, "reasons": details}, rows)
