"""Takes off what wraps a file's rows: compression, a workbook, or an encoding other than UTF-8."""

import codecs
import csv
import io
import json
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import IO, cast

from xopen import xopen

from streamcs.errors import InputError, listed

PARQUET, _ZIP = b"PAR1", b"PK\x03\x04"
# A byte that is not UTF-8 is read as Windows-1252, so that it changes one character and no other.
codecs.register_error(
    "cp1252", lambda bad: (str(cast(bytes, bad.object)[bad.start : bad.end], "cp1252", "replace"), bad.end)
)


def unpack(path: Path, name: str, scratch: Path, encoding: str | None, sheet: str | None = None) -> Path:
    """A Parquet file or UTF-8 text with the same rows. `sheet` is blank if one could have been named."""
    try:
        if head_of(path).startswith(PARQUET):
            return path
        # By its descriptor, so that the content and not the name says how it is compressed.
        with path.open("rb") as file, xopen(io.FileIO(file.fileno(), closefd=False), "rb", threads=0) as raw:
            head = (source := io.BufferedReader(raw)).peek(4)[:4]  # type: ignore[type-var]
            if head in (PARQUET, _ZIP):
                copy = copy_of(source, scratch)
                return copy if head == PARQUET else _from_archive(copy, name, scratch, encoding, sheet)
            if head == b"\xd0\xcf\x11\xe0":
                raise InputError(f"{name} is an old or protected Excel file. Save it as xlsx or CSV.")
            codec = encoding or json.detect_encoding(head)
            errors = "cp1252" if not encoding and codec.startswith("utf-8") else "strict"
            with _new_text(scratch) as text:
                shutil.copyfileobj(io.TextIOWrapper(source, codec, errors, newline=""), text)
        if b"\0" in head_of(Path(text.name)):  # not text at all
            raise UnicodeError
        return Path(text.name)
    except InputError:
        raise
    except UnicodeError:
        raise InputError(f"{name} is not CSV or JSON in {codec}, Parquet or xlsx. See --encoding.") from None
    except Exception as error:  # each decompressor has an error type of its own
        raise InputError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from None


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def copy_of(source: IO[bytes], scratch: Path) -> Path:
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
        shutil.copyfileobj(source, copy)
    return Path(copy.name)


def _new_text(scratch: Path) -> IO[str]:
    return tempfile.NamedTemporaryFile("w", dir=scratch, delete=False, encoding="utf-8", newline="")


def _from_archive(path: Path, name: str, scratch: Path, encoding: str | None, sheet: str | None) -> Path:
    with zipfile.ZipFile(path) as archive:
        inside = [
            entry for entry in archive.namelist() if not entry.endswith("/") and "__MACOSX" not in entry
        ]
        if "xl/workbook.xml" in inside:
            return _from_workbook(path, name, scratch, sheet)
        if len(inside) != 1:
            raise InputError(f"{name} is an archive of {len(inside)} files. Unpack it and name the folder.")
        with archive.open(inside[0]) as source:
            return unpack(copy_of(source, scratch), name, scratch, encoding, sheet)


def _from_workbook(path: Path, name: str, scratch: Path, title: str | None) -> Path:
    import openpyxl

    with path.open("rb") as file, _new_text(scratch) as copy:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        # Notes and cover pages have a cell or two to a row.
        tables = [
            sheet
            for sheet in book.worksheets
            if any(len(row) - row.count(None) > 2 for row in sheet.iter_rows(max_row=50, values_only=True))
        ] or book.worksheets[:1]
        if title and not (
            tables := [one for one in book.worksheets if one.title.casefold() == title.casefold()]
        ):
            raise InputError(f"{name} has no sheet {title!r}. Its sheets are {listed(book.sheetnames)}.")
        if len(tables) > 1:
            advice = "Save the one that you want as a file" if title is None else "Choose with --sheet"
            raise InputError(
                f"{name} has several sheets of data: {listed([one.title for one in tables])}. {advice}."
            )
        width, writer = tables[0].max_column or 0, csv.writer(copy)
        for row in tables[0].iter_rows(values_only=True):
            width = max(width, len(row))
            writer.writerow([*map(_cell, row), *[""] * (width - len(row))])
    return Path(copy.name)


def _cell(value: object) -> object:
    # A fourth decimal shows that 1.234 in a numeric cell is not a thousand and more.
    return f"{value:.4f}" if isinstance(value, float) and len(repr(value).partition(".")[2]) == 3 else value
