"""Reads CSV and its kin as text, keeping each row's line number."""

from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamcs import limits
from streamcs.columns.compiled import Array
from streamcs.columns.hashing import buffers
from streamcs.errors import InputError
from streamcs.reading.files.sheet import BadRow, Sheet
from streamcs.reading.files.table_bounds import TableHeader, find_end, find_header

# An apostrophe that begins a Dutch word, as in 's-Hertogenbosch, is no guard.
_GUARDED = r"""(?s)^(?:="([^"]*)"|'([^']*)'|`([^`]*)`?|'([^st].*|[st](?:[^ -].*)?))$"""


def read_delimited(
    path: Path, name: str, named: Collection[str], keys: Collection[str] | None
) -> Iterator[Sheet]:
    """The rows of a file's table.

    `named` are the columns that the settings expect, and `keys` those of ids and times, which no total has.
    With None for the keys, the table goes on to the end of the file.
    """
    header = find_header(path, name, named)
    end, footers = (path.stat().st_size, 0) if keys is None else find_end(path, header, keys)
    counter = _LineCounter(name, header)
    if end == header.end:
        return
    with pa.OSFile(str(path)) as whole_file:
        file = whole_file.get_stream(header.end, end - header.end)
        try:
            for batch in _batches(file, header, counter):
                lines, bad_rows = counter.advance(batch.columns)
                is_filled = _is_filled(batch.columns)
                if not is_filled.all():
                    batch = batch.filter(is_filled)
                    lines = lines[is_filled]
                columns = zip(header.names, batch.columns, strict=True)
                fields = {title: _unguarded(column) for title, column in columns if title}
                yield Sheet(name, fields, lines, bad_rows)
        except pa.ArrowInvalid:
            raise InputError(
                f"{name} has a row, after line {counter.line}, that never ends: check its quotes."
            ) from None
    yield Sheet(name, {}, np.empty(0, np.int64), counter.pass_ragged_rows(), +Counter(footer=footers))


class _LineCounter:
    """Finds each row's line. Arrow numbers rows, and reports a ragged one ahead of its batch."""

    def __init__(self, name: str, header: TableHeader) -> None:
        self._name = name
        self._header = header
        self._ragged_rows: dict[int, Any] = {}  # Arrow's reports, by row number
        self._rows = 0
        self.line = header.last_line

    def note_ragged_row(self, report: Any) -> str:
        self._ragged_rows[report.number] = report
        return "skip"

    def advance(self, columns: list[pa.Array]) -> tuple[Array, list[BadRow]]:
        """The first line of each row of a batch, and the ragged rows that were among them."""
        line_breaks = np.zeros(len(columns[0]), np.int64)
        for column in columns:
            if (buffers(column).content == ord("\n")).any():
                line_breaks += pc.count_substring(column, "\n").fill_null(0).to_numpy()
        if not self._ragged_rows and not line_breaks.any():
            first_line = self.line + 1
            self._count(rows=len(line_breaks), lines=len(line_breaks))
            return np.arange(first_line, self.line + 1), []
        lines = []
        bad_rows = []
        for extra_lines in line_breaks.tolist():
            bad_rows += self.pass_ragged_rows()
            lines.append(self.line + 1)
            self._count(rows=1, lines=1 + extra_lines)
        return np.array(lines, np.int64), bad_rows

    def pass_ragged_rows(self) -> list[BadRow]:
        """Move past the ragged rows that come next, and return those that are not empty."""
        bad_rows = []
        while self._rows + 1 in self._ragged_rows:
            report = self._ragged_rows.pop(self._rows + 1)
            self._count(rows=1, lines=1)
            if "\n" in report.text.strip():
                raise InputError(
                    f"{self._name}, line {self.line}: a quote opens here and swallows later rows."
                )
            if report.text.strip(self._header.delimiter + ' \t\r"\x1a'):
                width = len(self._header.names)
                reason = f"the row has {report.actual_columns} fields, and the header has {width}"
                bad_rows.append(BadRow(self._name, self.line, reason, report.text))
        return bad_rows

    def _count(self, *, rows: int, lines: int) -> None:
        self._rows += rows
        self.line += lines


def _batches(file: IO[bytes], header: TableHeader, counter: _LineCounter) -> Iterator[pa.RecordBatch]:
    columns = [str(number) for number in range(len(header.names))]
    reading = pyarrow.csv.ReadOptions(column_names=columns, use_threads=False, block_size=limits.LINE_BYTES)
    parsing = pyarrow.csv.ParseOptions(
        delimiter=header.delimiter,
        newlines_in_values=True,
        ignore_empty_lines=False,
        invalid_row_handler=counter.note_ragged_row,
    )
    converting = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(columns, pa.string()), null_values=[""], strings_can_be_null=True
    )
    yield from pyarrow.csv.open_csv(file, reading, parsing, converting)


def _unguarded(column: pa.Array) -> pa.Array:
    """Take off what keeps a spreadsheet from rounding a cell or running it: ="123", '123, '123' or `123."""
    if any(pc.starts_with(column, guard).true_count for guard in ('="', "'", "`")):
        return pc.replace_substring_regex(column, _GUARDED, r"\1\2\3\4")
    return column


def _is_filled(columns: list[pa.Array]) -> Array:
    """Whether each row has anything in it but spaces."""
    is_filled = np.zeros(len(columns[0]), bool)
    for column in columns:
        if is_filled.all():
            break
        has_text = pc.not_equal(pc.utf8_trim_whitespace(column), "").fill_null(False)
        is_filled |= has_text.to_numpy(zero_copy_only=False)
    return is_filled
