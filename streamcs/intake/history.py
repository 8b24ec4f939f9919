"""Files of past transactions, or a DataFrame of them: surveyed, checked and put in time order."""

import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.intake.hash_key import with_new_key
from streamcs.intake.intake import Intake
from streamcs.intake.repeats import RepeatFilter
from streamcs.output import create
from streamcs.progress import Progress
from streamcs.reading.derived import Derivations
from streamcs.reading.files.sheet import SKIPS, BadRow, BadRows, Reject, Sheet
from streamcs.reading.files.source import Data, Source
from streamcs.reading.files.time_order import TimeOrder
from streamcs.reading.inference import money_formats
from streamcs.reading.inference.column_roles import FileColumns
from streamcs.reading.inference.complete_settings import Findings, complete_settings
from streamcs.reading.inference.label_formats import check_incumbents_direction
from streamcs.reading.inference.sample import NoRows, Sample, chosen, take_sample
from streamcs.reading.inference.time_formats import refuse_swapped_dates
from streamcs.reading.values.numbers import read_numbers
from streamcs.reading.values.text import MASK, as_key, as_text
from streamcs.reading.values.times import joined
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema
from streamcs.settings import Settings


class History(ExitStack):
    """Past transactions, from files or a DataFrame.

    Call `load`, and then iterate for transactions in time order. Closing deletes its temporary files.
    """

    def __init__(
        self,
        data: Data,
        settings: Settings,
        progress: Progress,
        *,
        labelled: bool = True,
        rows_before: int | None = None,
        stores_hashes: bool = False,
        chooses_entities: bool = False,
    ) -> None:
        """Open the data and complete the settings.

        The settings that were left open are detected from a sample of the data.

        With `rows_before`, the data carries on from that many earlier rows, whose settings are complete.
        With `stores_hashes`, the settings get a `hash_key` if they have none.
        With `chooses_entities`, they get entities if the user has left those open.
        """
        super().__init__()
        self._given = settings
        self._progress = progress
        self._labelled = labelled
        self._is_first = rows_before is None
        self._file_ends: dict[str, int] = {}  # the number of each file's last row
        self.rows_read = rows_before or 0
        self.bad_rows = BadRows()
        self.left_out = Counter[str]()
        with ExitStack() as on_failure:
            self.scratch = Path(on_failure.enter_context(tempfile.TemporaryDirectory(prefix="streamcs-")))
            self.source = Source(data, self.scratch, settings)
            if self._is_first:
                sheets = chosen(self.source.sheets(), settings) if chooses_entities else None
                self.findings = complete_settings(self.sample, settings, needs_label=labelled, sheets=sheets)
            else:
                self.findings = Findings(settings)
                self._check_later_dates()
            self.findings.tell(progress)
            self.settings = self.findings.settings
            if stores_hashes:
                self.settings = with_new_key(self.settings, progress)
            self.schema = Schema.of(self.settings)
            spool = on_failure.enter_context((self.scratch / "spool").open("w+b"))
            self._in_order = TimeOrder(spool)
            self.push(on_failure.pop_all())

    @cached_property
    def sample(self) -> Sample:
        """Some of the rows that meet the `where` setting. Raises `NoRows` if there are none."""
        known = () if self._is_first else Intake(Schema.of(self._given), self._given).fields
        return take_sample(chosen(self.source.sheets(known), self._given))

    def load(
        self, raw_fields: tuple[str, ...] = (), rejects: Path | None = None, numeric: tuple[str, ...] = ()
    ) -> Self:
        """Check every row, and write those that are bad to the file `rejects`.

        The `raw_fields` are kept in each transaction's source: as text, or as numbers if they are `numeric`.
        """
        intake = Intake(self.schema, self.settings, raw_fields)
        expected_rows = self.sample.rows if self._is_first else 0
        columns: dict[str, FileColumns] = {}
        with ExitStack() as outputs:
            if rejects:
                self.bad_rows = BadRows(outputs.enter_context(create(rejects)))
            for sheet in self.source.sheets([*intake.fields, self.schema.label]):
                if len(sheet):
                    columns.setdefault(sheet.file, FileColumns(set(), sheet.is_sparse))
                    columns[sheet.file].names.update(sheet.fields)
                transactions = self._check(sheet, intake)
                self._in_order.add(self._with_one_type_for_each_raw_field(transactions, numeric))
                self._progress.advance("Reading", len(self), expected_rows)
        intake.check_columns(columns)
        self.bad_rows.check(len(self), self.settings.max_bad_share, self._progress)
        for reason, count in self.left_out.items():
            self._progress.note(f"Left out {count:,} rows, each of which {SKIPS[reason]}.")
        return self

    def check_incumbent(self, frauds: Array) -> None:
        """Ask which way the incumbent's score runs, if these frauds, by their ids' hashes, cast doubt."""
        if self._is_first and self.settings.incumbent:
            id_hashes = self.schema.hasher(as_key(self.sample.fields[self.schema.id]))
            check_incumbents_direction(self.sample, np.isin(id_hashes, frauds), self.settings)

    def ignore(self, columns: Collection[str]) -> None:
        """Before `load`, make no features of these columns."""
        self.settings = replace(self.settings, ignore=(*self.settings.ignore, *columns))
        self.schema = Schema.of(self.settings)

    def times(self) -> Array:
        return np.concatenate([batch.time for batch in self._in_order])

    def __len__(self) -> int:
        return self._in_order.rows

    def __iter__(self) -> Iterator[Transactions]:
        repeats = RepeatFilter(has_id=bool(self.settings.id), file_ends=list(self._file_ends.values()))
        yield from repeats.without_repeats(self._in_order)
        if repeats.count and not self.left_out["repeated"]:
            self.left_out["repeated"] = repeats.count
            self._progress.warn(
                f"{repeats.count:,} rows repeat earlier ones, as where exports overlap. Each counts once."
            )

    def _check_later_dates(self) -> None:
        """Refuse a later file whose dates are damaged.

        A later file is not surveyed again, but a spreadsheet may have damaged any one of them.
        """
        try:
            fields = self.sample.fields
        except NoRows:
            return
        names = Schema.of(self._given).time
        if all(name in fields for name in names):
            refuse_swapped_dates(joined([fields[name] for name in names]), "+".join(names))

    def _check(self, sheet: Sheet, intake: Intake) -> Transactions:
        fields = dict(sheet.fields)
        if not self.settings.id:
            fields.pop(self.schema.id, None)
        if self._labelled and self._is_first:  # JSON may leave a blank label out
            fields.setdefault(self.schema.label, pa.nulls(len(sheet)))
        transactions, rejects = intake.transactions(fields, self._number_rows(sheet), labelled=self._labelled)
        self._refuse_mixed_currencies(sheet, rejects)

        self.left_out += sheet.skipped
        self.left_out.update(reject.reason for reject in rejects if reject.is_skip)
        bad_rows = [self._bad_row(sheet, reject) for reject in rejects if not reject.is_skip]
        for undecoded in sheet.bad_rows:  # in which there is no telling where the sensitive fields are
            bad_rows.append(undecoded._replace(record="") if self.settings.sensitive else undecoded)
        self.bad_rows.add(sorted(bad_rows))
        return transactions

    def _number_rows(self, sheet: Sheet) -> Array:
        """Each row's offset.

        Rows are numbered through all the files, and those that could not be decoded count too.
        """
        undecoded_lines = np.array([row.line for row in sheet.bad_rows], np.int64)
        undecoded_before = np.searchsorted(undecoded_lines, sheet.lines)
        numbers: Array = self.rows_read + 1 + np.arange(len(sheet)) + undecoded_before
        self.rows_read += len(sheet) + len(undecoded_lines)
        self._file_ends[sheet.file] = self.rows_read
        return numbers

    def _refuse_mixed_currencies(self, sheet: Sheet, rejects: list[Reject]) -> None:
        """Refuse a second currency that has no rate.

        The sample may have missed a rare currency. The user should hear of it as if it had not.
        """
        rows = [reject.row for reject in rejects if reject.reason == "unknown_currency"]
        if rows and self._is_first and not self._given.rates:
            fields = {name: column.take(rows) for name, column in sheet.fields.items()}
            found = money_formats.currencies_in(fields, self.settings).union(self.settings.rates or ())
            if len(found) > 1:
                raise money_formats.mixed_currencies(found, self.settings)

    def _bad_row(self, sheet: Sheet, reject: Reject) -> BadRow:
        record = {}
        if self.bad_rows.is_written:
            for name, column in sheet.fields.items():
                value = as_text(column[reject.row : reject.row + 1])[0].as_py()
                record[name] = MASK if name in self.settings.sensitive else value
        line = int(sheet.lines[reject.row])
        return BadRow(sheet.file, line, reject.detail, msgspec.json.encode(record).decode())

    def _with_one_type_for_each_raw_field(self, rows: Transactions, numeric: tuple[str, ...]) -> Transactions:
        """Make each raw field text or a number.

        Batches are joined when they are sorted, and a field's type may differ from file to file.
        """
        if not pa.types.is_struct(rows.source.type):
            return rows
        columns = {}
        derivations = Derivations(self.settings)
        for field, column in zip(rows.source.type, rows.source.flatten(), strict=True):
            if field.name in numeric or (field.name in derivations and derivations.is_number(field.name)):
                columns[field.name] = read_numbers(column, self.settings.decimal)
            else:
                columns[field.name] = as_text(column)
        return rows.having(source=pa.StructArray.from_arrays(columns.values(), list(columns)))
