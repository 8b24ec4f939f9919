"""Decisions as a table for people: a row for each, with its reasons and the pass-through fields."""

from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamcs.engine.engine import Engine, Scored
from streamcs.intake.masks import Masks
from streamcs.output import FORMULA, inert
from streamcs.records.actions import ACTION_WORDS, OUTCOMES
from streamcs.records.labels import Label
from streamcs.scoring.narration import Narrator

_ACTIONS = np.array(ACTION_WORDS, object)
_OUTCOMES = np.array(OUTCOMES, object)
_FIRST_TITLES = ("id", "time", "amount", "probability", "risk", "threshold", "alert", "outcome", "ensemble")
_LAST_TITLES = ("reasons", "action", "incident")


class DecisionTable:
    """Makes the rows of `--decisions` and of a `Detector`'s result.

    It gives reasons for all that was worth an alert, and for every known fraud.
    """

    def __init__(self, engine: Engine) -> None:
        self._settings = engine.settings
        self._has_rules = engine.rulebook is not None
        self._narrator = Narrator(engine.schema, Masks(engine.settings))
        self._masks = Masks(engine.settings)
        self.raw_fields = tuple(dict.fromkeys([*self._settings.pass_through, *engine.words.raw_fields]))
        rule_fields = engine.rulebook.fields if engine.rulebook else ()
        self.raw_fields_with_rules = tuple(dict.fromkeys([*self.raw_fields, *rule_fields]))
        self.titles = list(_FIRST_TITLES)
        if self._has_rules:
            self.titles += ["rule", "rules_hit"]
        if self._settings.hold_out:
            self.titles.append("chance")
        self._passed_through: dict[str, str] = {}  # each field's name, by its title
        for name in self._settings.pass_through:
            title = f"fields.{name}" if name in (*self.titles, *_LAST_TITLES) else name
            self._passed_through[title] = name
            self.titles.append(title)
        self.titles += _LAST_TITLES

    def of(self, scored: Scored) -> pa.Table:
        return pa.table(self.columns_of(scored))

    def columns_of(self, scored: Scored) -> dict[str, Any]:
        """Each is NumPy's or Arrow's."""
        transactions, decisions, ensemble = scored
        rows = len(decisions)
        columns = {
            "id": decisions.id,
            "time": pa.array(decisions.time, pa.timestamp("us")),
            "amount": decisions.amount,
            "probability": decisions.probability,
            "risk": decisions.risk,
            "threshold": decisions.threshold,
            "alert": decisions.alert.astype("i1"),
            "outcome": _OUTCOMES.take(decisions.outcome),
            "ensemble": np.full(rows, ensemble.version, object),
        }
        if self._has_rules:
            rules_hit = pa.ListArray.from_arrays(decisions.hits.offsets, decisions.hits.values.field("rule"))
            columns["rule"] = pa.array(decisions.deciding_rules(), pa.string())
            columns["rules_hit"] = pc.binary_join(rules_hit, "; ")
        if self._settings.hold_out:
            columns["chance"] = decisions.chance
        for title, name in self._passed_through.items():
            columns[title] = self._masks.column(transactions.source, name)
        is_notable = decisions.was_worth_an_alert | (transactions.label == Label.FRAUD)
        columns["reasons"] = self._narrator.of_rows(transactions, decisions, ensemble, is_notable)
        columns["action"] = _ACTIONS.take(decisions.action)
        columns["incident"] = pa.array(decisions.incident.astype(np.int64), mask=decisions.incident == 0)
        return columns


class DecisionFile:
    """Writes such tables to one CSV file, in which no text can run as a spreadsheet's formula."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._has_header = False

    def write(self, table: pa.Table) -> None:
        columns = [_without_formulas(column) for column in table.columns]
        titles = [inert(title) for title in table.column_names]
        options = pyarrow.csv.WriteOptions(include_header=not self._has_header)
        pyarrow.csv.write_csv(pa.table(columns, titles), self._file, options)
        self._has_header = True


def _without_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type != pa.string():
        return column
    return pc.replace_substring_regex(column, f"(?s){FORMULA}", r"'\0")
