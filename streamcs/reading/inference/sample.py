"""An even, bounded sample of a source's rows, as text. Formats and types are judged from it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs import limits
from streamcs.errors import InputError, suggestion
from streamcs.reading.conditions.where import Where
from streamcs.reading.files.sheet import SKIPS, BadRow, Sheet
from streamcs.reading.values.text import as_text
from streamcs.settings import Settings

_MOST_ROWS = 60_000


class NoRows(InputError):
    def __init__(self, message: str, is_empty: bool = False) -> None:
        super().__init__(message)
        self.is_empty = is_empty


@dataclass(frozen=True)
class Sample:
    fields: dict[str, pa.StringArray]
    typed: frozenset[str]  # columns that were never text, and so have no format to find
    rows: int  # in the whole source

    @cached_property
    def events(self) -> int:
        """The distinct rows, since exports may overlap."""
        return len(pc.binary_join_element_wise(*self.fields.values(), "\0").unique())

    def distinct(self, name: str) -> list[str]:
        return [text for text in self.fields[name].unique().to_pylist() if text]


def chosen(sheets: Iterable[Sheet], settings: Settings) -> Iterator[Sheet]:
    """Without the rows that `where` leaves out."""
    if not settings.where:
        yield from sheets
        return
    where, columns = Where(settings.where, settings.decimal), set[str]()
    for sheet in sheets:
        rows = np.flatnonzero(where.holds(sheet.fields, len(sheet)))
        fields, skipped = (
            {name: one.take(rows) for name, one in sheet.fields.items()},
            Counter(where=len(sheet) - len(rows)),
        )
        yield replace(sheet, fields=fields, lines=sheet.lines[rows], skipped=sheet.skipped + skipped)
        columns.update(fields)
    for name in where.fields:
        if columns and name not in columns:
            hint = suggestion(name, columns) or " Text goes in quotes."
            raise InputError(f"There is no column {name!r}, which where names.{hint}")


def take_sample(sheets: Iterable[Sheet], what: str = "transactions") -> Sample:
    kept: list[tuple[pa.Table, np.ndarray]] = []
    rows, stride, textual = 0, 1, set[str]()
    first_bad: BadRow | None = None
    skipped = Counter[str]()
    for sheet in sheets:
        first_bad = first_bad or next(iter(sheet.bad_rows), None)
        skipped.update(sheet.skipped)
        if not len(sheet) or not sheet.fields:
            continue
        numbers = np.arange(rows, rows := rows + len(sheet))
        while rows > _MOST_ROWS * stride:
            stride *= 2
            kept = [(table.filter(at % stride == 0), at[at % stride == 0]) for table, at in kept]
        chosen = np.flatnonzero(numbers % stride == 0)
        table = pa.table({name: as_text(column.take(chosen)) for name, column in sheet.fields.items()})
        kept.append((table, numbers[chosen]))
        kinds = ((name, column.type) for name, column in sheet.fields.items())
        textual |= {name for name, kind in kinds if pa.types.is_string(kind) or pa.types.is_union(kind)}
    if not kept:
        cause = f" {first_bad.file}, line {first_bad.line}: {first_bad.reason}." if first_bad else ""
        cause += "".join(f" Each of {count:,} rows {SKIPS[reason]}." for reason, count in skipped.items())
        raise NoRows(f"There are no {what} to read.{cause}", is_empty=not cause)
    whole = pa.concat_tables([table for table, _ in kept], promote_options="default")
    if whole.num_columns > limits.FIELDS:
        raise InputError(f"There are {whole.num_columns:,} columns, and the limit is {limits.FIELDS:,}.")
    fields = {name: whole[name].combine_chunks().fill_null("") for name in whole.column_names}
    return Sample(fields, frozenset(fields) - textual, rows)
