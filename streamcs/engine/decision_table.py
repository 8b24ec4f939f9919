"""Decisions as a table for people: a row for each, with its reasons and the pass-through fields."""

from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamcs.ensemble.ensemble import Ensemble
from streamcs.output import FORMULA, inert
from streamcs.reading.values.text import MASK, as_text
from streamcs.records.decisions import Decisions, Outcome
from streamcs.records.labels import Label
from streamcs.records.rule_hits import deciding_rules
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema, is_masked
from streamcs.scoring.narration import Narrator
from streamcs.settings import Settings

_OUTCOMES = pa.array([outcome.name.lower() for outcome in Outcome])


class DecisionTable:
    """There are reasons for all that was worth an alert, and for every known fraud."""

    def __init__(self, schema: Schema, settings: Settings, has_rules: bool) -> None:
        self._settings, self._has_rules, self._narrator = settings, has_rules, Narrator(schema)
        self.raw_fields = tuple(dict.fromkeys([*settings.pass_through, *self._narrator.raw_fields]))

    def of(self, transactions: Transactions, decisions: Decisions, ensemble: Ensemble) -> pa.Table:
        rows, settings = len(decisions), self._settings
        columns = {
            "id": decisions.id,
            "time": pa.array(decisions.time, pa.timestamp("us")),
            **{name: getattr(decisions, name) for name in ("amount", "probability", "risk", "threshold")},
            "alert": decisions.alert.astype("i1"),
            "outcome": _OUTCOMES.take(decisions.outcome),
            "ensemble": pa.repeat(ensemble.version, rows),
        }
        if self._has_rules:
            hit = pa.ListArray.from_arrays(decisions.hits.offsets, decisions.hits.values.field("rule"))
            columns |= {
                "rule": pa.array(deciding_rules(decisions), pa.string()),
                "rules_hit": pc.binary_join(hit, "; "),
            }
        if settings.hold_out:
            columns["chance"] = decisions.chance
        for name in settings.pass_through:
            field = (
                pa.repeat(MASK, rows)
                if is_masked(name, settings)
                else as_text(transactions.source.field(name))
            )
            columns[f"fields.{name}" if name in (*columns, "reasons") else name] = field
        is_notable = (decisions.outcome != Outcome.PASSED) | (transactions.label == Label.FRAUD)
        return pa.table(
            columns | {"reasons": self._narrator.of_rows(transactions, decisions, ensemble, is_notable)}
        )


class DecisionFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._has_header = file, False

    def write(self, table: pa.Table) -> None:
        columns = [
            pc.replace_substring_regex(column, f"(?s){FORMULA}", r"'\0")
            if column.type == pa.string()
            else column
            for column in table.columns
        ]
        options, self._has_header = pyarrow.csv.WriteOptions(include_header=not self._has_header), True
        pyarrow.csv.write_csv(pa.table(columns, [*map(inert, table.column_names)]), self._file, options)
