"""Takes off what wraps a file's rows: compression, a workbook, or an encoding other than UTF-8."""

import bz2
import codecs
import csv
import gzip
import lzma
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from streamcs.errors import InputError

_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
PARQUET = b"PAR1"


def unwrap(path: Path, name: str, scratch: Path) -> Path:
    """A Parquet file or UTF-8 text with the same rows. It is `path` itself if that is one already."""
    try:
        for magic, opener in _COMPRESSED.items():
            if head_of(path).startswith(magic):
                with opener(path) as source:
                    path = copy_of(source, scratch)
        head = head_of(path)
        if head.startswith(b"PK\x03\x04"):
            return _from_archive(path, name, scratch)
        if head.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{name} is an old or protected Excel file. Save it as xlsx or CSV.")
        return path if head.startswith(PARQUET) else _as_utf8(path, name, scratch)
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from None


def head_of(path: Path, size: int = 4096) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def copy_of(source: IO[bytes], scratch: Path) -> Path:
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
        shutil.copyfileobj(source, copy)
    return Path(copy.name)


def _new_text(scratch: Path) -> IO[str]:
    return tempfile.NamedTemporaryFile("w", dir=scratch, delete=False, encoding="utf-8", newline="")


def _as_utf8(path: Path, name: str, scratch: Path) -> Path:
    encoding = _encoding(path, name)
    if encoding == "utf-8":
        return path
    with path.open(encoding=encoding, errors="replace", newline="") as source, _new_text(scratch) as copy:
        shutil.copyfileobj(source, copy)
    return Path(copy.name)


def _encoding(path: Path, name: str) -> str:
    head = head_of(path)
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    if b"\0" in head:
        for half, encoding in ((head[1::2], "utf-16-le"), (head[::2], "utf-16-be")):
            if half.count(0) > 0.8 * len(half):
                return encoding
        raise InputError(f"{name} is not CSV, JSON Lines, Parquet or xlsx.")
    decoder = codecs.getincrementaldecoder("utf-8")()
    with path.open("rb") as file:
        try:
            while block := file.read(1 << 20):
                decoder.decode(block)
        except UnicodeDecodeError:
            return "cp1252"
    return "utf-8-sig" if head.startswith(codecs.BOM_UTF8) else "utf-8"


def _from_archive(path: Path, name: str, scratch: Path) -> Path:
    with zipfile.ZipFile(path) as archive:
        inside = [
            entry for entry in archive.namelist() if not entry.endswith("/") and "__MACOSX" not in entry
        ]
        if "xl/workbook.xml" in inside:
            return _from_workbook(path, name, scratch)
        if len(inside) != 1:
            raise InputError(f"{name} is an archive of {len(inside)} files. Unpack it and name the folder.")
        with archive.open(inside[0]) as source:
            return unwrap(copy_of(source, scratch), name, scratch)


def _from_workbook(path: Path, name: str, scratch: Path) -> Path:
    import openpyxl

    with path.open("rb") as file, _new_text(scratch) as copy:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        # Notes and cover pages have a cell or two to a row.
        tables = [
            sheet
            for sheet in book.worksheets
            if any(len(row) - row.count(None) > 2 for row in sheet.iter_rows(max_row=50, values_only=True))
        ] or book.worksheets[:1]
        if len(tables) > 1:
            titles = ", ".join(repr(sheet.title) for sheet in tables)
            raise InputError(
                f"{name} has several sheets of data: {titles}. Save each that you want as a file."
            )
        width, writer = tables[0].max_column or 0, csv.writer(copy)
        for row in tables[0].iter_rows(values_only=True):
            width = max(width, len(row))
            writer.writerow([*map(_cell, row), *[""] * (width - len(row))])
    return Path(copy.name)


def _cell(value: object) -> object:
    # A fourth decimal shows that 1.234 in a numeric cell is not a thousand and more.
    return f"{value:.4f}" if isinstance(value, float) and len(repr(value).partition(".")[2]) == 3 else value
