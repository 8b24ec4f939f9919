"""A source of past transactions, surveyed, checked and put in time order."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa

from streamcs.columns.batches import Transactions
from streamcs.output import create
from streamcs.progress import Progress
from streamcs.reading.files.bad_rows import BadRows
from streamcs.reading.files.sheet import BadRow, Sheet
from streamcs.reading.files.source import Data, Source
from streamcs.reading.files.time_order import TimeOrder
from streamcs.reading.inference.complete_settings import complete_settings
from streamcs.reading.inference.sample import take_sample
from streamcs.reading.inference.value_formats import mixed_currencies
from streamcs.reading.parser import Parser
from streamcs.reading.values.numbers import read_numbers
from streamcs.reading.values.text import MASK, as_key, as_text
from streamcs.schema import Schema
from streamcs.settings import Settings


class History(ExitStack):
    """Iterate over it for transactions in time order. Close it to delete its temporary files."""

    def __init__(self, data: Data, settings: Settings, progress: Progress, *, labelled: bool = True) -> None:
        super().__init__()
        self._progress = progress
        with ExitStack() as on_failure:
            self.scratch = Path(on_failure.enter_context(tempfile.TemporaryDirectory(prefix="streamcs-")))
            self._source = Source(data, self.scratch, settings.encoding)
            self.sample = take_sample(self._source.sheets())
            found = complete_settings(self.sample, settings, needs_label=labelled)
            self._order = TimeOrder(on_failure.enter_context((self.scratch / "spool").open("w+b")))
            self.push(on_failure.pop_all())
        self.findings, self.settings, self.schema = found, found.settings, Schema.of(found.settings)
        self.bad_rows, self._labelled = BadRows(), labelled
        found.tell(progress)

    def load(
        self, shown: tuple[str, ...] = (), rejects: Path | None = None, numeric: tuple[str, ...] = ()
    ) -> Self:
        """Parse every row. The `shown` columns are also kept: as text, or as numbers if `numeric`."""
        self.bad_rows = BadRows(self.enter_context(create(rejects)) if rejects else None)
        parser, done, currencies = Parser(self.schema, self.settings, shown=shown), 0, set[str]()
        for sheet in self._source.sheets():
            ragged = np.array([row.line for row in sheet.bad_rows], np.int64)
            numbers = done + 1 + np.arange(len(sheet)) + np.searchsorted(ragged, sheet.lines)
            done += len(sheet) + len(ragged)
            fields = dict(sheet.fields)
            if not self.settings.id:
                fields[self.schema.id] = pa.array(numbers)
            if self._labelled and self.schema.label not in fields:
                fields[self.schema.label] = pa.nulls(len(sheet))
            self._check_currency(sheet, currencies)
            transactions, faults = parser.transactions(fields, numbers, labelled=self._labelled)
            bad_rows = [self._bad_row(sheet, fault.row, fault.detail) for fault in faults]
            hidden = [row._replace(record="") if self.settings.sensitive else row for row in sheet.bad_rows]
            self.bad_rows.add(sorted(hidden + bad_rows))
            if shown:
                texts = [
                    read_numbers(column, self.settings.decimal) if name in numeric else as_text(column)
                    for name, column in zip(shown, transactions.source.flatten(), strict=True)
                ]
                transactions = transactions.having(source=pa.StructArray.from_arrays(texts, shown))
            self._order.add(transactions)
            self._progress.advance("Reading", done, self.sample.rows)
        self.bad_rows.check(self._order.rows, self.settings.max_bad_share, self._progress)
        return self

    def __len__(self) -> int:
        return self._order.rows

    def __iter__(self) -> Iterator[Transactions]:
        return iter(self._order)

    def _check_currency(self, sheet: Sheet, seen: set[str]) -> None:
        """The sample may have missed a rare one."""
        column = self.settings.currency
        if column in sheet.fields and column and not self.settings.rates:
            seen |= {code.upper() for code in as_key(sheet.fields[column]).unique().to_pylist() if code}
            if len(seen) > 1:
                raise mixed_currencies(column, seen)

    def _bad_row(self, sheet: Sheet, row: int, reason: str) -> BadRow:
        record = {
            name: MASK if name in self.settings.sensitive else as_text(column[row : row + 1])[0].as_py()
            for name, column in (sheet.fields.items() if self.bad_rows.is_written else ())
        }
        return BadRow(sheet.file, int(sheet.lines[row]), reason, msgspec.json.encode(record).decode())
