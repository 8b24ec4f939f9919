"""Reads CSV and its kin as text, keeping each row's line number."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import buffers
from streamcs.errors import InputError
from streamcs.reading.files.sheet import BadRow, Sheet

_DELIMITERS = ",;\t|"
_ROWS_SNIFFED = 200
_BLOCK_BYTES = 1 << 21


class _Dialect(NamedTuple):
    delimiter: str
    names: list[str]
    lines: int  # to the end of the header
    bytes: int


def read_delimited(path: Path, name: str) -> Iterator[Sheet]:
    dialect = _sniff(path, name)
    numbering = _Numbering(name, dialect)
    columns = [str(at) for at in range(len(dialect.names))]
    with path.open("rb") as file:
        file.seek(dialect.bytes)
        if not file.peek(1):
            return
        try:
            batches = pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(column_names=columns, use_threads=False, block_size=_BLOCK_BYTES),
                pyarrow.csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=numbering.skip,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(columns, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            for batch in batches:
                lines, bad_rows = numbering.advance(batch.columns)
                filled = _filled(batch.columns)
                if not filled.all():
                    batch, lines = batch.filter(filled), lines[filled]
                fields = {
                    title: _unguarded(column)
                    for title, column in zip(dialect.names, batch, strict=True)
                    if title
                }
                yield Sheet(name, fields, lines, bad_rows)
        except pa.ArrowInvalid:
            raise InputError(
                f"{name} has a row, after line {numbering.line}, that never ends: check its quotes."
            ) from None
    yield Sheet(name, {}, np.empty(0, np.int64), numbering.rest())


class _Numbering:
    """Arrow numbers rows, not lines, and reports ragged rows ahead of the batch that they fall in."""

    def __init__(self, name: str, dialect: _Dialect) -> None:
        self._name, self._dialect = name, dialect
        self._ragged: dict[int, tuple[str, int]] = {}
        self._row, self.line = 0, dialect.lines

    def skip(self, row: Any) -> str:
        self._ragged[row.number] = (row.text, row.actual_columns)
        return "skip"

    def advance(self, columns: list[pa.Array]) -> tuple[Array, list[BadRow]]:
        breaks = np.zeros(len(columns[0]), np.int64)
        for column in columns:
            if (buffers(column)[1] == ord("\n")).any():
                breaks += pc.count_substring(column, "\n").fill_null(0).to_numpy()
        if not self._ragged and not breaks.any():
            self._row, self.line = self._row + len(breaks), self.line + len(breaks)
            return np.arange(self.line - len(breaks), self.line) + 1, []
        lines, bad_rows = [], []
        for extra in breaks.tolist():
            bad_rows += self.rest()
            lines.append(self.line + 1)
            self._row, self.line = self._row + 1, self.line + 1 + extra
        return np.array(lines, np.int64), bad_rows

    def rest(self) -> list[BadRow]:
        """The ragged rows that come next."""
        bad_rows = []
        while self._row + 1 in self._ragged:
            text, width = self._ragged.pop(self._row + 1)
            if "\n" in text.strip():
                raise InputError(
                    f"{self._name}, line {self.line + 1}: a quote opens here and swallows later rows."
                )
            if text.strip(self._dialect.delimiter + ' \t\r"\x1a'):
                reason = f"the row has {width} fields, and the header has {len(self._dialect.names)}"
                bad_rows.append(BadRow(self._name, self.line + 1, reason, text))
            self._row, self.line = self._row + 1, self.line + 1
        return bad_rows


def _unguarded(column: pa.Array) -> pa.Array:
    """Exports write ="123" or '123 to keep a spreadsheet from rounding an id."""
    if pc.starts_with(column, '="').true_count or pc.starts_with(column, "'").true_count:
        return pc.replace_substring_regex(column, r"""^(?:="([^"]*)"|'(\d+))$""", r"\1\2")
    return column


def _filled(columns: list[pa.Array]) -> Array:
    filled = np.zeros(len(columns[0]), bool)
    for column in columns:
        if filled.all():
            break
        filled |= pc.not_equal(pc.utf8_trim_whitespace(column), "").fill_null(False).to_numpy(False)
    return filled


def _sniff(path: Path, name: str) -> _Dialect:
    with path.open(encoding="utf-8", newline="") as file:
        lines = file.readlines(1 << 20)[:_ROWS_SNIFFED]
    delimiter = max(_DELIMITERS, key=lambda candidate: _fit(_rows(lines, candidate)))
    rows = _rows(lines, delimiter)
    if not rows:
        raise InputError(f"{name} is empty.")
    width = _usual_width(rows)
    fullest = max(sum(map(bool, cells)) for _, cells in rows if len(cells) == width)
    for line, cells in rows:
        titles = [cell for cell in cells if cell]
        numeric = sum(bool(re.fullmatch(r"[-+$\d.,:/ T]*\d", title)) for title in titles)
        # A title above the table has fewer cells than its rows, and data has numbers.
        if len(titles) >= max(min(2, width), fullest - 1, (width + 1) // 2) and numeric <= len(titles) // 2:
            if numeric and any(re.search(r"\d[.,:/]\d", title) for title in titles):
                continue
            if repeated := [title for title, count in Counter(titles).items() if count > 1]:
                raise InputError(f"{name}, line {line}: two columns are named {repeated[0]!r}. Rename one.")
            if not any(cells[width:]):
                cells = cells[:width] + [""] * (width - len(cells))
            names = ["" if re.fullmatch(r"Unnamed: \d+", cell) else cell for cell in cells]
            return _Dialect(delimiter, names, line, len("".join(lines[:line]).encode()))
    raise InputError(f"{name} has no header: expected a row of column names, parted by , ; | or tabs.")


def _rows(lines: list[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that are not empty, each with the line on which it ends."""
    reader, rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), []
    try:
        for cells in reader:
            if any(cells := [" ".join(cell.split()) for cell in cells]):
                rows.append((reader.line_num, cells))
    except csv.Error:
        pass
    return rows


def _usual_width(rows: list[tuple[int, list[str]]]) -> int:
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (width > 1, counts[width], width), default=0)


def _fit(rows: list[tuple[int, list[str]]]) -> int:
    """The right delimiter cuts most rows, the header too, into the same number of cells."""
    width = _usual_width(rows)
    return sum(len(cells) == width for _, cells in rows) * (width - 1)
