"""Finds the table in a delimited file: its delimiter, its header below titles, and its end above totals."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import NamedTuple

from streamcs.errors import InputError
from streamcs.reading.files.sheet import check_width
from streamcs.schema import WORD_START, plain

_DELIMITERS = ",;\t|"
_MOST_LINES = 200
_MOST_BYTES = 1 << 20
_NUMBER_OR_DATE = re.compile(r"[-+$\d.,:/ T]*\d")
_PUNCTUATED_NUMBER = re.compile(r"\d[.,:/]\d")
_UNNAMED_BY_PANDAS = re.compile(r"Unnamed: \d+")
_NAME_OF_A_KEY = re.compile(rf"{WORD_START}(?i:id|time|timestamp|date|datetime|created)(?![a-z])")
_NAME_OF_AN_AMOUNT = re.compile(rf"{WORD_START}(?i:amount|amt|currency)(?![a-z])")
_MOST_WORDS_IN_A_NAME = 3
_MOST_HEADINGS = 3  # rows as wide as the table, of which one has the names and the others describe them
_MOST_FOOTERS = 20
_WORD = re.compile(r"(?<!\S)[^\W\d]{2,}:?(?!\S)")
_SUM = re.compile(r"\W*[\d.,\s]+\W*|[A-Z]{3}")  # or its currency
_TOTAL = re.compile(
    r"(?i)\W*((grand |sub ?)?totals?|totale|totaal|sum|summe|gesamt|count|итого|合计|合計)(?![^\s:(])"
)


class TableHeader(NamedTuple):
    delimiter: str
    names: list[str]  # with a blank for a column that has no name
    last_line: int
    end: int  # in bytes from the start of the file


class _Row(NamedTuple):
    last_line: int
    cells: list[str]

    @property
    def filled_cells(self) -> list[str]:
        return [cell for cell in self.cells if cell]


class TableEnd(NamedTuple):
    end: int  # in bytes from the start of the file
    footers: int  # the rows below it


def find_header(path: Path, name: str, named: Collection[str]) -> TableHeader:
    """The row that names the columns. `named` are those that the settings expect."""
    with path.open(encoding="utf-8", newline="") as file:
        lines = file.readlines(_MOST_BYTES)[:_MOST_LINES]
    delimiter = max(_DELIMITERS, key=lambda candidate: _fit(_rows(lines, candidate)))
    rows = _rows(lines, delimiter)
    if not rows:
        raise InputError(f"{name} is empty.")
    width = _usual_width(rows)
    # A title above the table has fewer cells than the table's rows.
    fullest = max(len(row.filled_cells) for row in rows if len(row.cells) == width)
    fewest_names = max(min(2, width), fullest - 1, (width + 1) // 2)
    wide_rows = [row for row in rows if len(row.filled_cells) >= fewest_names]
    from_headings = dropwhile(lambda row: _is_data(row.filled_cells), wide_rows)
    headings = list(takewhile(lambda row: not _is_data(row.filled_cells), from_headings))
    if not headings:
        raise InputError(f"{name} has no header: expected a row of column names, parted by , ; | or tabs.")
    header = _row_of_names(headings[:_MOST_HEADINGS], named)
    check_width(len(header.filled_cells), name)
    _refuse_repeated_names(header, name)
    end = len("".join(lines[: header.last_line]).encode())
    return TableHeader(delimiter, _names(header.cells, width), header.last_line, end)


def find_end(path: Path, header: TableHeader, keys: Collection[str]) -> TableEnd:
    """Where the rows end, and totals and footers begin. `keys` are columns of ids or times."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(header.end, size - _MOST_BYTES))
        lines = file.read().splitlines(keepends=True)
    plain_keys = {plain(key) for key in keys}
    is_key = [plain(name) in plain_keys or bool(_NAME_OF_A_KEY.search(name)) for name in header.names]
    found = TableEnd(size, footers=0)
    start = size
    rows_below = 0
    for line in reversed(lines):
        start -= len(line)
        rows = _rows([line.decode(errors="replace")], header.delimiter)
        if not rows:
            continue
        rows_below += 1
        if line.count(b'"') % 2 or rows_below > _MOST_FOOTERS:
            break
        if _is_footer(rows[0], is_key, is_whole=line.endswith((b"\n", b"\r"))):
            found = TableEnd(start, rows_below)
        elif len(rows[0].cells) == len(is_key):
            break
    return found


def _row_of_names(headings: list[_Row], named: Collection[str]) -> _Row:
    """The first, unless a later one has at least as much in it that reads as columns' names."""
    plain_names = {plain(name) for name in named}

    def likeness(row: _Row) -> int:
        short = [cell for cell in row.filled_cells if len(cell.split()) <= _MOST_WORDS_IN_A_NAME]
        usual = [name for name in short if _NAME_OF_A_KEY.search(name) or _NAME_OF_AN_AMOUNT.search(name)]
        return len(usual) + 2 * len(plain_names.intersection(map(plain, row.cells)))

    later = [row for row in headings[1:] if likeness(row) >= max(2, likeness(headings[0]))]
    return max(later, key=likeness, default=headings[0])


def _is_footer(row: _Row, is_key: list[bool], *, is_whole: bool) -> bool:
    """Whether a last row sums the table up. One that is only damaged, or cut short, does not."""
    first = row.cells[0]
    is_sentence = len(_WORD.findall(first)) > 1
    if len(row.cells) != len(is_key):
        has_a_caption = is_sentence or (is_whole and not re.search(r"\d", first))
        return bool(_TOTAL.match(first)) or (has_a_caption and len(row.cells) < len(is_key))
    keys = [cell for cell, is_a_key in zip(row.cells, is_key, strict=True) if is_a_key]
    if any(cell and not _TOTAL.match(cell) for cell in keys if not (is_sentence and cell == first)):
        return False
    if _TOTAL.match(row.filled_cells[0]):
        return bool(keys) or len(row.filled_cells) < len(row.cells)
    if is_sentence:
        return len(row.filled_cells) == 1 < len(row.cells)
    return bool(keys) and not first and all(map(_SUM.fullmatch, row.filled_cells))


def _rows(lines: list[str], delimiter: str) -> list[_Row]:
    """The rows that are not empty."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):
        for cells in reader:
            row = _Row(reader.line_num, [" ".join(cell.split()) for cell in cells])
            if row.filled_cells:
                rows.append(row)
    return rows


def _usual_width(rows: list[_Row]) -> int:
    """The width of the rows that hold most of the cells, which titles and footers do not."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (width > 1, counts[width] * width, width), default=0)


def _fit(rows: list[_Row]) -> int:
    """How well a delimiter suits the rows.

    The right delimiter cuts most rows, the header too, into the same number of cells.
    """
    width = _usual_width(rows)
    return sum(len(row.cells) == width for row in rows) * (width - 1)


def _is_data(cells: list[str]) -> bool:
    """Whether a row is data, and so no header.

    A header may have a few plain numbers, such as years, but no amount or date.
    """
    numbers = [cell for cell in cells if _NUMBER_OR_DATE.fullmatch(cell)]
    if len(numbers) > len(cells) // 2:
        return True
    return bool(numbers) and any(_PUNCTUATED_NUMBER.search(cell) for cell in cells)


def _refuse_repeated_names(header: _Row, file_name: str) -> None:
    for name, count in Counter(header.filled_cells).items():
        if count > 1:
            raise InputError(
                f"{file_name}, line {header.last_line}: two columns are named {name!r}. Rename one."
            )


def _names(cells: list[str], width: int) -> list[str]:
    if not any(cells[width:]):
        cells = cells[:width] + [""] * (width - len(cells))
    return ["" if _UNNAMED_BY_PANDAS.fullmatch(cell) else cell for cell in cells]
