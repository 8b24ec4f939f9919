"""A source of past transactions, surveyed, checked and put in time order."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.intake.parser import Parser
from streamcs.intake.repeats import Once
from streamcs.output import create
from streamcs.progress import Progress
from streamcs.reading.files.bad_rows import BadRows
from streamcs.reading.files.sheet import SKIPS, BadRow, Sheet
from streamcs.reading.files.source import Data, Source
from streamcs.reading.files.time_order import TimeOrder
from streamcs.reading.inference.column_roles import check_columns
from streamcs.reading.inference.complete_settings import Findings, complete_settings
from streamcs.reading.inference.sample import chosen, take_sample
from streamcs.reading.inference.value_formats import mixed_currencies
from streamcs.reading.values.numbers import read_numbers
from streamcs.reading.values.text import MASK, as_key, as_text
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema
from streamcs.settings import Settings


class History(ExitStack):
    """Iterate over it for transactions in time order. Close it to delete its temporary files."""

    def __init__(
        self,
        data: Data,
        settings: Settings,
        progress: Progress,
        *,
        labelled: bool = True,
        rows_before: int | None = None,
    ) -> None:
        """If there were `rows_before`, this carries on from them, and nothing more is detected."""
        super().__init__()
        self._progress, self._done, self._labelled = progress, rows_before or 0, labelled
        with ExitStack() as on_failure:
            self.scratch = Path(on_failure.enter_context(tempfile.TemporaryDirectory(prefix="streamcs-")))
            self.source = Source(data, self.scratch, settings)
            found, self._expected = Findings(settings, [], []), 0
            if rows_before is None:
                self.sample = take_sample(chosen(self.source.sheets(), settings))
                found, self._expected = (
                    complete_settings(self.sample, settings, needs_label=labelled),
                    self.sample.rows,
                )
            self._order = TimeOrder(on_failure.enter_context((self.scratch / "spool").open("w+b")))
            self.push(on_failure.pop_all())
        self.findings, self.settings, self.schema = found, found.settings, Schema.of(found.settings)
        self.bad_rows, self.left_out, self._file_ends = BadRows(), Counter[str](), dict[str, int]()
        found.tell(progress)

    def load(
        self, raw_fields: tuple[str, ...] = (), rejects: Path | None = None, numeric: tuple[str, ...] = ()
    ) -> Self:
        """Parse every row. The `shown` columns are also kept: as text, or as numbers if `numeric`."""
        parser, columns = (
            Parser(self.schema, self.settings, raw_fields=raw_fields),
            dict[str, tuple[set[str], bool]](),
        )
        with create(rejects) if rejects else nullcontext() as file:
            self.bad_rows, currencies = BadRows(file), set[str]()
            for sheet in self.source.sheets([*parser.fields, self.schema.label]):
                if len(sheet):
                    columns.setdefault(sheet.file, (set(), sheet.is_sparse))[0].update(sheet.fields)
                transactions = self._parse(sheet, parser)
                self._check_currency(sheet, currencies)
                if raw_fields:
                    texts = [
                        read_numbers(column, self.settings.decimal) if name in numeric else as_text(column)
                        for name, column in zip(raw_fields, transactions.source.flatten(), strict=True)
                    ]
                    transactions = transactions.having(source=pa.StructArray.from_arrays(texts, raw_fields))
                self._order.add(transactions)
                self._progress.advance("Reading", len(self), self._expected)
        check_columns(parser.required, sum(self.schema.entities, ()), columns)
        self.bad_rows.check(self._order.rows, self.settings.max_bad_share, self._progress)
        for reason, count in self.left_out.items():
            self._progress.note(f"Left out {count:,} rows, each of which {SKIPS[reason]}.")
        return self

    @property
    def rows_read(self) -> int:
        return self._done

    def times(self) -> Array:
        return np.concatenate([batch.time for batch in self._order])

    def __len__(self) -> int:
        return self._order.rows

    def __iter__(self) -> Iterator[Transactions]:
        yield from (once := Once(bool(self.settings.id), [*self._file_ends.values()]))(self._order)
        if once.repeats and not self.left_out["repeated"]:
            self.left_out["repeated"] = once.repeats
            self._progress.warn(
                f"{once.repeats:,} rows repeat earlier ones, as where exports overlap. Each counts once."
            )

    def _parse(self, sheet: Sheet, parser: Parser) -> Transactions:
        ragged = np.array([row.line for row in sheet.bad_rows], np.int64)
        numbers = self._done + 1 + np.arange(len(sheet)) + np.searchsorted(ragged, sheet.lines)
        self._file_ends[sheet.file] = self._done = self._done + len(sheet) + len(ragged)
        fields = dict(sheet.fields)
        if not self.settings.id:
            fields[self.schema.id] = pa.array(numbers)
        if self._labelled and self._expected and self.schema.label not in fields:
            fields[self.schema.label] = pa.nulls(len(sheet))
        transactions, faults = parser.transactions(fields, numbers, labelled=self._labelled)
        self.left_out += sheet.skipped + Counter(one.reason for one in faults if one.reason in SKIPS)
        bad_rows = [self._bad_row(sheet, one.row, one.detail) for one in faults if one.reason not in SKIPS]
        hidden = [row._replace(record="") if self.settings.sensitive else row for row in sheet.bad_rows]
        self.bad_rows.add(sorted(hidden + bad_rows))
        return transactions

    def _check_currency(self, sheet: Sheet, seen: set[str]) -> None:
        """The sample may have missed a rare one."""
        column = self.settings.currency
        if column in sheet.fields and column and not self.settings.rates:
            for some in chosen([sheet], self.settings):
                seen |= {code.upper() for code in as_key(some.fields[column]).unique().to_pylist() if code}
            if len(seen) > 1:
                raise mixed_currencies(column, seen)

    def _bad_row(self, sheet: Sheet, row: int, reason: str) -> BadRow:
        record = {
            name: MASK if name in self.settings.sensitive else as_text(column[row : row + 1])[0].as_py()
            for name, column in (sheet.fields.items() if self.bad_rows.is_written else ())
        }
        return BadRow(sheet.file, int(sheet.lines[row]), reason, msgspec.json.encode(record).decode())
