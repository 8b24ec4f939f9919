"""Takes off what wraps a file's rows: compression, an archive, a workbook, or another encoding."""

import io
import json
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import IO

from xopen import xopen

from streamcs.errors import InputError
from streamcs.reading.files.workbook import write_as_csv

PARQUET = b"PAR1"
_ZIP = b"PK\x03\x04"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def unpack(path: Path, name: str, scratch: Path, encoding: str | None, sheet: str | None = None) -> Path:
    """A Parquet file or UTF-8 text with the same rows.

    `sheet` is the workbook's sheet to read. It is blank if the user could have named one and did not.
    """
    try:
        if head_of(path).startswith(PARQUET):
            return path
        # It is opened by its descriptor, so that its content and not its name says how it is compressed.
        with path.open("rb") as file, xopen(io.FileIO(file.fileno(), closefd=False), "rb", threads=0) as raw:
            content = io.BufferedReader(raw)  # type: ignore[type-var]
            head = content.peek(4)[:4]
            if head == PARQUET:
                return copy_of(content, scratch)
            if head == _ZIP:
                return _from_archive(copy_of(content, scratch), name, scratch, encoding, sheet)
            if head == _OLD_EXCEL:
                raise InputError(f"{name} is an old or protected Excel file. Save it as xlsx or CSV.")
            return _as_utf8(content, name, scratch, encoding or json.detect_encoding(head))
    except InputError:
        raise
    except Exception as error:  # each decompressor has an error type of its own
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {name}: {cause}.") from None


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
            shutil.copyfileobj(io.TextIOWrapper(content, encoding, newline=""), text)
    except UnicodeError:
        raise refusal from None
    if b"\0" in head_of(Path(text.name)):
        raise InputError(f"{name} is not CSV or JSON: it holds NUL bytes. Remove them, or see --encoding.")
    return Path(text.name)


def _from_archive(path: Path, name: str, scratch: Path, encoding: str | None, sheet: str | None) -> Path:
    with zipfile.ZipFile(path) as archive:
        files = [entry for entry in archive.namelist() if not entry.endswith("/") and "__MACOSX" not in entry]
        if "xl/workbook.xml" in files:
            with _new_text_file(scratch) as text:
                write_as_csv(path, name, sheet, text)
            return Path(text.name)
        if len(files) != 1:
            raise InputError(f"{name} is an archive of {len(files)} files. Unpack it and name the folder.")
        with archive.open(files[0]) as content:
            return unpack(copy_of(content, scratch), name, scratch, encoding, sheet)
