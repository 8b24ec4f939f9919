"""The three stages in one object, for a program that has its own loop."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from streamcs.backtesting.driver import Driver
from streamcs.columns.batches import Decisions, Labels, Transactions, Verdict
from streamcs.columns.units import NEVER
from streamcs.errors import InputError
from streamcs.reading.files.sheet import Sheet
from streamcs.reading.files.source import flat_fields, table_of
from streamcs.reading.inference.complete_settings import complete_settings
from streamcs.reading.inference.sample import take_sample
from streamcs.reading.parser import Parser
from streamcs.reading.values.text import as_key, column_of
from streamcs.rules.hits import deciding_rules
from streamcs.rules.list_file import ListData
from streamcs.rules.rule_file import rulebook_of
from streamcs.rules.rulebook import Rulebook
from streamcs.schema import Schema
from streamcs.settings import Settings

_COLUMNS = ("id", "probability", "amount", "risk", "alert")


class Detector:
    """Scores DataFrames of transactions as they come, and learns from labels as they fall due.

    `rules` and `lists` are as in `backtest`, and other keywords are settings. Columns that they leave
    open are detected from the first DataFrame.
    """

    def __init__(
        self,
        *,
        rules: str | PathLike[str] | None = None,
        lists: Mapping[str, ListData] | None = None,
        **settings: Any,
    ) -> None:
        self._settings, self._rules, self._lists = Settings.of(settings), rules, lists
        self._rows, self._latest = 0, -NEVER

    @property
    def members(self) -> tuple[str, ...]:
        """The names of the members that are being averaged, oldest first."""
        return tuple(self._driver.ensemble.members) if self._rows else ()

    def score(self, transactions: pd.DataFrame) -> pd.DataFrame:
        """A decision for each row, under the same index: id, probability, amount, risk, alert and ensemble.

        With rules, `rule` names the one that decided. If there is a label column, each label is learned
        `label_delay` after its transaction. A row with no label counts as legitimate once it is mature.
        """
        if transactions.empty:
            return pd.DataFrame(columns=[*_COLUMNS, "ensemble", *["rule"] * bool(self._rules)])
        rows = self._parse(transactions)
        order = np.argsort(rows.time, kind="stable")
        if rows.time[order[0]] < self._latest:
            raise InputError(
                "These transactions begin before the end of the last ones. Pass them in time order."
            )
        self._rows, self._latest = self._rows + len(rows), int(rows.time[order[-1]])
        frames = [self._frame(decisions) for _, decisions in self._driver.run(rows[order])]
        return pd.concat(frames).iloc[np.argsort(order)].set_axis(transactions.index)

    def label(self, ids: Iterable[object], *, fraud: bool = True) -> None:
        """Report the verdict on transactions that have been scored."""
        if not self._rows:
            raise InputError("Nothing has been scored yet, so there is nothing to label.")
        hashes = self._schema.hasher(as_key(column_of(list(ids))))
        if len(hashes := hashes[hashes != 0]):
            verdict = np.full(len(hashes), Verdict.FRAUD if fraud else Verdict.LEGITIMATE, np.int8)
            at = np.full(len(hashes), self._latest)
            self._driver.receive(Labels(hashes, verdict, at, at))

    @cached_property
    def _schema(self) -> Schema:
        return Schema.of(self._settings)

    @cached_property
    def _rulebook(self) -> Rulebook | None:
        return rulebook_of(self._rules, self._lists, self._schema, self._settings)

    @cached_property
    def _driver(self) -> Driver:
        return Driver(self._schema, self._settings, is_open_ended=True, rulebook=self._rulebook)

    def _frame(self, decisions: Decisions) -> pd.DataFrame:
        frame = pd.DataFrame({name: np.asarray(getattr(decisions, name)) for name in _COLUMNS})
        frame["ensemble"] = self._driver.ensemble.version
        return frame.assign(rule=pd.Series(deciding_rules(decisions), dtype=object)) if self._rules else frame

    def _parse(self, frame: pd.DataFrame) -> Transactions:
        fields = flat_fields(table_of(frame).combine_chunks().to_batches()[0])
        numbers = np.arange(len(frame)) + self._rows + 1
        if "_schema" not in vars(self):
            sample = take_sample([Sheet("the DataFrame", fields, numbers)])
            self._settings = complete_settings(sample, self._settings, needs_label=False).settings
        labelled = self._settings.label is not None
        if not self._settings.id:
            fields[self._schema.id] = pa.array(numbers)
        parser = Parser(self._schema, self._settings, shown=self._rulebook.fields if self._rulebook else ())
        rows, faults = parser.transactions(fields, numbers, labelled=labelled)
        if faults:
            row, _, detail = min(faults)
            raise InputError(f"Row {frame.index[row]}: {detail}. None of these transactions was scored.")
        return rows
