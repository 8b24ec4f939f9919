"""Turns one sheet of an xlsx workbook into CSV."""

import csv
from pathlib import Path
from typing import IO, Any

from streamcs.errors import InputError, listed

_ROWS_JUDGED = 50


def write_as_csv(path: Path, name: str, title: str | None, output: IO[str]) -> None:
    """With no `title`, it is the one sheet that has a table. A blank title means one can be asked for."""
    import openpyxl  # which is slow to import

    with path.open("rb") as file:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheet = _sheet_titled(book, name, title) if title else _only_table(book, name, title is not None)
        writer = csv.writer(output)
        width = sheet.max_column or 0
        for row in sheet.iter_rows(values_only=True):
            width = max(width, len(row))
            padding = [""] * (width - len(row))
            writer.writerow([*map(_unambiguous, row), *padding])


def _sheet_titled(book: Any, name: str, title: str) -> Any:
    for sheet in book.worksheets:
        if sheet.title.casefold() == title.casefold():
            return sheet
    raise InputError(f"{name} has no sheet {title!r}. Its sheets are {listed(book.sheetnames)}.")


def _only_table(book: Any, name: str, can_choose: bool) -> Any:
    tables = [sheet for sheet in book.worksheets if _has_table(sheet)]
    if len(tables) > 1:
        advice = "Choose with --sheet" if can_choose else "Save the one that you want as a file"
        titles = listed([sheet.title for sheet in tables])
        raise InputError(f"{name} has several sheets of data: {titles}. {advice}.")
    return tables[0] if tables else book.worksheets[0]


def _has_table(sheet: Any) -> bool:
    """Notes and cover pages have only a cell or two to a row."""
    rows = sheet.iter_rows(max_row=_ROWS_JUDGED, values_only=True)
    return any(len(row) - row.count(None) > 2 for row in rows)


def _unambiguous(cell: object) -> object:
    """A fourth decimal shows that 1.234 in a numeric cell is not a thousand and more."""
    has_three_decimals = isinstance(cell, float) and len(repr(cell).partition(".")[2]) == 3
    return f"{cell:.4f}" if has_three_decimals else cell
