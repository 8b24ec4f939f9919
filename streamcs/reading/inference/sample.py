"""An even, bounded sample of a source's rows, as text. Formats and types are judged from it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamcs import limits
from streamcs.errors import InputError
from streamcs.reading.files.sheet import BadRow, Sheet
from streamcs.reading.values.text import as_text

_MOST_ROWS = 60_000


@dataclass(frozen=True)
class Sample:
    fields: dict[str, pa.StringArray]
    typed: frozenset[str]  # columns that were never text, and so have no format to find
    rows: int  # in the whole source

    def distinct(self, name: str) -> list[str]:
        return [text for text in self.fields[name].unique().to_pylist() if text]


def take_sample(sheets: Iterable[Sheet], what: str = "transactions") -> Sample:
    kept: list[tuple[pa.Table, np.ndarray]] = []
    rows, stride, textual = 0, 1, set[str]()
    first_bad: BadRow | None = None
    for sheet in sheets:
        first_bad = first_bad or next(iter(sheet.bad_rows), None)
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
        raise InputError(f"There are no {what} to read.{cause}")
    whole = pa.concat_tables([table for table, _ in kept], promote_options="default")
    if whole.num_columns > limits.FIELDS:
        raise InputError(f"There are {whole.num_columns:,} columns, and the limit is {limits.FIELDS:,}.")
    fields = {name: whole[name].combine_chunks().fill_null("") for name in whole.column_names}
    return Sample(fields, frozenset(fields) - textual, rows)
