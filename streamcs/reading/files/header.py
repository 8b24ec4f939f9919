"""Finds a delimited file's delimiter and its header, which may stand below a title."""

import csv
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from streamcs.errors import InputError

_DELIMITERS = ",;\t|"
_MOST_LINES = 200
_MOST_BYTES = 1 << 20
_NUMBER_OR_DATE = re.compile(r"[-+$\d.,:/ T]*\d")
_PUNCTUATED_NUMBER = re.compile(r"\d[.,:/]\d")
_UNNAMED_BY_PANDAS = re.compile(r"Unnamed: \d+")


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


def find_header(path: Path, name: str) -> TableHeader:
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
    for row in rows:
        if len(row.filled_cells) >= fewest_names and not _is_data(row.filled_cells):
            _refuse_repeated_names(row, name)
            end = len("".join(lines[: row.last_line]).encode())
            return TableHeader(delimiter, _names(row.cells, width), row.last_line, end)
    raise InputError(f"{name} has no header: expected a row of column names, parted by , ; | or tabs.")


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
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (width > 1, counts[width], width), default=0)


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
