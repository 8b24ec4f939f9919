"""An even, bounded sample of a source's rows, as text. Formats and types are judged from it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.errors import InputError, suggestion
from streamcs.reading.conditions.where import Where
from streamcs.reading.files.sheet import SKIPS, BadRow, Sheet, check_width
from streamcs.reading.values.numbers import read_numbers
from streamcs.reading.values.text import as_text
from streamcs.settings import Settings

_MOST_ROWS = 60_000
_MOST_CELLS = 500 * _MOST_ROWS


class NoRows(InputError):
    """A source has no row that can be used. It `is_empty` if it has no bad or skipped ones either."""

    def __init__(self, message: str, is_empty: bool = False) -> None:
        super().__init__(message)
        self.is_empty = is_empty


@dataclass(frozen=True)
class Sample:
    fields: dict[str, pa.StringArray]
    typed: frozenset[str]  # the columns that were never text, and so have no format to find
    rows: int  # in the whole source

    def __len__(self) -> int:
        return len(next(iter(self.fields.values()), ()))

    @cached_property
    def distinct_rows(self) -> int:
        """How many of the sample's rows differ, since exports may overlap."""
        return self.count_distinct(*self.fields)

    def count_distinct(self, *names: str) -> int:
        """How many combinations of these columns' values there are."""
        columns = [self.fields[name] for name in names]
        return len(pc.binary_join_element_wise(*columns, "\0").unique())

    def distinct(self, name: str, most: int | None = None) -> list[str]:
        """A column's values but for the blank, each once, in the order in which they first appear."""
        values = self.fields[name].unique()
        return list(values.filter(pc.not_equal(values, ""))[:most].to_pylist())

    def as_sheet(self) -> Sheet:
        return Sheet("the sample", dict(self.fields), np.arange(len(self)))

    def decimal_in(self, name: str, settings: Settings) -> str | None:
        """The decimal mark of a column. One that was typed has been turned into text with a point."""
        return "." if name in self.typed else settings.decimal

    def numbers(self, name: str, settings: Settings) -> Array:
        return read_numbers(self.fields[name], self.decimal_in(name, settings) or ".")


class _Kept(NamedTuple):
    table: pa.Table
    row_numbers: Array

    def every(self, stride: int) -> "_Kept":
        is_kept = self.row_numbers % stride == 0
        return _Kept(self.table.filter(is_kept), self.row_numbers[is_kept])


def chosen(sheets: Iterable[Sheet], settings: Settings) -> Iterator[Sheet]:
    """The sheets without the rows that the `where` setting leaves out."""
    if not settings.where:
        yield from sheets
        return
    where = Where(settings.where, settings.decimal)
    columns = set[str]()
    for sheet in sheets:
        columns.update(sheet.fields)
        where = Where(settings.where, settings.decimal, columns)
        rows = np.flatnonzero(where.holds(sheet.fields, len(sheet)))
        fields = {name: column.take(rows) for name, column in sheet.fields.items()}
        skipped = sheet.skipped + Counter(where=len(sheet) - len(rows))
        yield replace(sheet, fields=fields, lines=sheet.lines[rows], skipped=skipped)
    for name in where.fields:
        if columns and name not in columns:
            hint = suggestion(name, columns) or " Text goes in quotes."
            raise InputError(f"There is no column {name!r}, which where names.{hint}")


def take_sample(sheets: Iterable[Sheet], what: str = "transactions") -> Sample:
    """Sample the rows evenly.

    Every row at first. Whenever that would be too many, every second one is dropped.
    """
    kept: list[_Kept] = []
    stride = 1
    rows = 0
    columns = set[str]()
    text_columns = set[str]()
    bad_rows: list[BadRow] = []
    skipped = Counter[str]()
    for sheet in sheets:
        bad_rows = bad_rows or sheet.bad_rows
        skipped.update(sheet.skipped)
        if not len(sheet) or not sheet.fields:
            continue
        columns.update(sheet.fields)
        check_width(len(columns), f"the {what}")
        row_numbers = np.arange(rows, rows + len(sheet))
        rows += len(sheet)
        while rows > min(_MOST_ROWS, _MOST_CELLS // len(columns)) * stride:
            stride *= 2
            kept = [part.every(stride) for part in kept]
        taken = np.flatnonzero(row_numbers % stride == 0)
        table = pa.table({name: as_text(column.take(taken)) for name, column in sheet.fields.items()})
        kept.append(_Kept(table, row_numbers[taken]))
        text_columns.update(name for name, column in sheet.fields.items() if _has_text(column))
    if not kept:
        raise _no_rows(what, bad_rows, skipped)

    whole = pa.concat_tables([part.table for part in kept], promote_options="default")
    fields = {name: whole[name].combine_chunks().fill_null("") for name in whole.column_names}
    return Sample(fields, frozenset(fields) - text_columns, rows)


def _has_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_union(column.type))


def _no_rows(what: str, bad_rows: list[BadRow], skipped: Counter[str]) -> NoRows:
    causes = [f" {row.file}, line {row.line}: {row.reason}." for row in bad_rows[:1]]
    causes += [
        f" Each of {count:,} rows {SKIPS[reason]}." for reason, count in skipped.items() if reason != "footer"
    ]
    return NoRows(f"There are no {what} to read.{''.join(causes)}", is_empty=not causes)
