"""Takes off what wraps a file's rows: compression, an archive, a workbook, or another encoding."""

import csv
import io
import json
import re
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from streamcs import limits
from streamcs.errors import InputError, listed

PARQUET = b"PAR1"
COMPRESSIONS = {".gz", ".bz2", ".xz", ".zst", ".zip"}
START_OF_JSON = re.compile(r"[\[\s]*\{")
_PIECE = 1 << 16  # characters
_ZIP = b"PK\x03\x04"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_ROWS_JUDGED = 50


def unpack(path: Path, name: str, scratch: Path, encoding: str | None, sheet: str | None = None) -> Path:
    """A Parquet file or UTF-8 text with the same rows.

    `sheet` is the workbook's sheet to read. It is blank if the user could have named one and did not.
    """
    try:
        if head_of(path).startswith(PARQUET):
            return path
        # It is opened by its descriptor, so that its content and not its name says how it is compressed.
        with path.open("rb") as file, xopen(io.FileIO(file.fileno(), closefd=False), "rb", threads=0) as raw:
            return _from_content(raw, name, scratch, encoding, sheet)
    except InputError:
        raise
    except Exception as error:  # each decompressor has an error type of its own
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {name}: {cause}.") from None


def _from_content(raw: IO[bytes], name: str, scratch: Path, encoding: str | None, sheet: str | None) -> Path:
    content = io.BufferedReader(raw)  # type: ignore[type-var]
    head = content.peek(4)[:4]
    if head == PARQUET:
        return copy_of(content, scratch)
    if head == _ZIP:
        return _from_archive(copy_of(content, scratch), name, scratch, encoding, sheet)
    if head == _OLD_EXCEL:
        raise InputError(f"{name} is an old or protected Excel file. Save it as xlsx or CSV.")
    return _as_utf8(content, name, scratch, encoding or json.detect_encoding(head))


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def copy_of(source: IO[bytes], scratch: Path) -> Path:
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
        shutil.copyfileobj(source, copy)
    return Path(copy.name)


def _new_text_file(scratch: Path) -> IO[str]:
    return tempfile.NamedTemporaryFile("w", dir=scratch, delete=False, encoding="utf-8", newline="")


def _as_utf8(content: IO[bytes], name: str, scratch: Path, encoding: str) -> Path:
    refusal = InputError(
        f"{name} is not CSV or JSON in {encoding}, Parquet or xlsx. If it is text, name its encoding, "
        "such as --encoding cp1252 for Windows in Western Europe and the Americas, or cp1251 for Cyrillic."
    )
    try:
        with _new_text_file(scratch) as text:
            _copy_lines(io.TextIOWrapper(content, encoding, newline=""), text, name)
    except UnicodeError:
        raise refusal from None
    if b"\0" in head_of(Path(text.name)):
        raise InputError(f"{name} is not CSV or JSON: it holds NUL bytes. Remove them, or see --encoding.")
    return Path(text.name)


def _copy_lines(source: IO[str], copy: IO[str], name: str) -> None:
    """Copy text a piece at a time, and refuse a line that is too long before all of it has been read."""
    piece = source.read(_PIECE)
    longest = limits.DOCUMENT_BYTES if START_OF_JSON.match(piece) else limits.LINE_BYTES
    line_length = 0
    while piece:
        last_break = max(piece.rfind("\n"), piece.rfind("\r"))
        line_length = line_length + len(piece) if last_break < 0 else len(piece) - last_break
        if line_length > longest:
            raise InputError(
                f"{name} has a line of over {longest >> 20} MiB. Put each row on a line of its own."
            )
        copy.write(piece)
        piece = source.read(_PIECE)


def _from_archive(path: Path, name: str, scratch: Path, encoding: str | None, sheet: str | None) -> Path:
    with zipfile.ZipFile(path) as archive:
        files = [entry for entry in archive.namelist() if not entry.endswith("/") and "__MACOSX" not in entry]
        if "xl/workbook.xml" in files:
            if any(map(_is_inflated, archive.infolist())):
                raise InputError(
                    f"{name} unpacks to far more than a workbook does. Save it again, or as CSV."
                )
            with _new_text_file(scratch) as text:
                _write_as_csv(path, name, sheet, text)
            return Path(text.name)
        if len(files) != 1:
            raise InputError(f"{name} is an archive of {len(files)} files. Unpack it and name the folder.")
        with archive.open(files[0]) as content:
            if Path(files[0]).suffix.lower() in COMPRESSIONS:
                return unpack(copy_of(content, scratch), name, scratch, encoding, sheet)
            return _from_content(content, name, scratch, encoding, sheet)


def _is_inflated(part: zipfile.ZipInfo) -> bool:
    """Whether a part of a workbook is huge, and packed more tightly than any real table is."""
    return part.file_size > max(limits.DOCUMENT_BYTES, 100 * part.compress_size)


def _write_as_csv(path: Path, name: str, title: str | None, output: IO[str]) -> None:
    """Write a workbook's sheet as CSV: the one with this `title`, or else the only one that has a table."""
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
    """Whether a sheet holds rows of data. Notes and cover pages have only a cell or two to a row."""
    rows = sheet.iter_rows(max_row=_ROWS_JUDGED, values_only=True)
    return any(len(row) - row.count(None) > 2 for row in rows)


def _unambiguous(cell: object) -> object:
    """A cell's value for the CSV.

    A fourth decimal shows that 1.234 in a numeric cell is not a thousand and more.
    """
    has_three_decimals = isinstance(cell, float) and len(repr(cell).partition(".")[2]) == 3
    return f"{cell:.4f}" if has_three_decimals else cell
