"""Reads a list: an entry on each line, or a table with the columns `value`, `added` and `expires`."""

import csv
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Self, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa

from streamcs import limits
from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.columns.hashing import Hasher
from streamcs.columns.units import NEVER
from streamcs.errors import InputError, suggestion
from streamcs.reading.files.sheet import ROWS, Sheet
from streamcs.reading.files.source import Source
from streamcs.reading.files.unpacking import PARQUET, head_of, unpack
from streamcs.reading.inference.time_formats import find_time_format
from streamcs.reading.values import times
from streamcs.reading.values.text import as_text, column_of, matches
from streamcs.rules.lists import ListEntries
from streamcs.schema import plain
from streamcs.settings import Settings

ListData: TypeAlias = str | PathLike[str] | Iterable[object]
_TIME_IF_BLANK = {"added": -NEVER, "expires": NEVER}
# It is a whole line, or follows an entry after a space. In "12 High St #4" or "Apt # 4" the sign is a flat's.
_COMMENT = re.compile(
    r"^ *(?:#(?![\w-]+\s*$)|;|//).*|[ \t]+(?:#(?! ?\d+\w?\b(?:[ ,]|$))(?=\s|[^\W\d]{2})|;(?=\s)).*"
)
_START_OF_AN_ARRAY_OF_VALUES = re.compile(rb'\s*\[\s*["\d\]]')
# JSON, or a header that names a column `value`, perhaps below a title.
_START_OF_A_TABLE = re.compile(
    rb'\s*[\[{]|(?:[^\r\n]*[\r\n]+){0,5}(?:[^\r\n]*[,;\t|])?[ "]*value[ "]*[,;\t|\r\n]', re.IGNORECASE
)


@dataclass(frozen=True)
class ListedValues(Columns):
    """A list's values before they are hashed."""

    value: pa.StringArray
    since: Array
    until: Array
    file: pa.StringArray  # a blank for one that was given as it is
    line: Array

    @classmethod
    def for_ever(cls, values: list[object]) -> Self:
        count = len(values)
        times = np.full(count, -NEVER), np.full(count, NEVER)
        return cls(as_text(column_of(values)), *times, file=pa.repeat("", count), line=1 + np.arange(count))

    def place(self, row: int) -> str:
        """Where a value was written."""
        file = self.file[row].as_py()
        return f"{file}, line {self.line[row]}" if file else f"Value {self.line[row]}"

    def hashed(self, hasher: Hasher, until: int = NEVER) -> ListEntries:
        """`until` is for the values that have no expiry of their own."""
        return ListEntries.adding(
            self.value, hasher, self.since, np.where(self.until == NEVER, until, self.until)
        )


def read_values(data: ListData, settings: Settings) -> ListedValues:
    """A file, or the values themselves. A `Path` among values is a file too."""
    if isinstance(data, str | PathLike):
        return _read_file(Path(data), settings)
    items = list(data)
    values = ListedValues.for_ever([item for item in items if not isinstance(item, PathLike)])
    files = [_read_file(Path(item), settings) for item in items if isinstance(item, PathLike)]
    return ListedValues.concat([values, *files])


def files_of(lists: Mapping[str, ListData] | None) -> list[str | PathLike[str]]:
    """The files that these lists are read from."""
    files: list[str | PathLike[str]] = []
    for data in (lists or {}).values():
        if isinstance(data, str | PathLike):
            files.append(data)
        elif isinstance(data, list | tuple):
            files += [item for item in data if isinstance(item, PathLike)]
    return files


def _read_file(path: Path, settings: Settings) -> ListedValues:
    batches = [ListedValues.for_ever([])]
    with tempfile.TemporaryDirectory(prefix="streamcs-") as scratch:
        for sheet in _sheets(path, Path(scratch), settings):
            if sheet.bad_rows:
                raise InputError(f"{sheet.file}, line {sheet.bad_rows[0].line}: {sheet.bad_rows[0].reason}.")
            if len(sheet):
                since = _times(sheet, "added", settings)
                until = _times(sheet, "expires", settings)
                batches.append(
                    ListedValues(_values(sheet), since, until, pa.repeat(sheet.file, len(sheet)), sheet.lines)
                )
            if sum(map(len, batches)) > limits.LIST_ENTRIES:
                raise InputError(f"{path} has more than {limits.LIST_ENTRIES:,} entries.")
    return ListedValues.concat(batches)


def _sheets(path: Path, scratch: Path, settings: Settings) -> Iterator[Sheet]:
    unpacked = unpack(path, str(path), scratch, settings.encoding)
    head = head_of(unpacked)
    if _START_OF_AN_ARRAY_OF_VALUES.match(head):
        return iter([_json_values(unpacked, str(path))])
    if head.startswith(PARQUET) or _START_OF_A_TABLE.match(head):
        return Source(path, scratch, settings, are_labels=True, has_footers=False).sheets()
    return _lines(unpacked, str(path))


def _json_values(path: Path, name: str) -> Sheet:
    """Its lines are taken to be its values, in their order."""
    if path.stat().st_size > limits.DOCUMENT_BYTES:
        raise InputError(
            f"{name} is larger than {limits.DOCUMENT_BYTES:,} bytes. Save it with an entry on each line."
        )
    try:
        values = msgspec.json.decode(path.read_bytes(), type=list[str | int | None])
    except (msgspec.MsgspecError, ValueError):
        raise InputError(f"{name} is not a JSON array of texts or whole numbers.") from None
    return Sheet(name, {"value": column_of(values)}, 1 + np.arange(len(values)))


def _lines(path: Path, name: str) -> Iterator[Sheet]:
    """A spreadsheet may have quoted each value, or put delimiters after it."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = enumerate(
            csv.reader((_COMMENT.sub("", line) for line in file), skipinitialspace=True, strict=True), 1
        )
        try:
            while batch := list(islice(rows, ROWS)):
                values = pa.array(["\t".join(cells).strip(";\t| \x1a") for _, cells in batch])
                sheet = Sheet(name, {"value": values}, np.array([line for line, _ in batch]))
                has_several = matches(values, r"[;\t|\n]")
                _refuse_any(sheet, has_several, "there are several columns, so name the entries' one 'value'")
                yield sheet
        except csv.Error:
            raise InputError(
                f"{name} has a quote that is never closed, or a line that is far too long."
            ) from None


def _values(sheet: Sheet) -> pa.StringArray:
    fields = {plain(name): column for name, column in sheet.fields.items()}
    absent_times = _TIME_IF_BLANK.keys() - fields.keys()
    for name in fields.keys() - {"value", *_TIME_IF_BLANK}:
        if hint := suggestion(name, absent_times, cutoff=0.7):
            raise InputError(f"{sheet.file} has a column {name!r}, which would be ignored.{hint}")
    if "value" not in fields and len(fields) > 1:
        raise InputError(f"{sheet.file} has several columns, so name the entries' one 'value'.")
    values = as_text(fields.get("value", next(iter(fields.values()))))
    is_rounded = matches(values, r"^\d[.,]\d+[eE]\+\d+$")
    _refuse_any(sheet, is_rounded, "a spreadsheet has rounded this long number. Export it as text")
    return values


def _times(sheet: Sheet, name: str, settings: Settings) -> Array:
    """The transactions' `time_format` settles only what the list's own times leave in doubt."""
    columns = [column for title, column in sheet.fields.items() if plain(title) == name]
    if not columns:
        return np.full(len(sheet), _TIME_IF_BLANK[name])
    time_format = settings.time_format
    if time_format not in ("day-first", "month-first"):
        time_format = find_time_format(as_text(columns[0]), name, if_in_doubt=time_format)
    time = times.read_other_times(columns[0], time_format)
    _refuse_any(sheet, time == times.UNREADABLE, f"{name} is not a time")
    return np.where(time == times.BLANK, _TIME_IF_BLANK[name], time)


def _refuse_any(sheet: Sheet, is_wrong: Array, why: str) -> None:
    if is_wrong.any():
        raise InputError(f"{sheet.file}, line {sheet.lines[is_wrong][0]}: {why}.")
