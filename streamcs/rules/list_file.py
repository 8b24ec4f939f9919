"""Reads a list: an entry on each line, or a table with the columns `value`, `added` and `expires`."""

import csv
import re
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs import limits
from streamcs.columns.compiled import Array
from streamcs.columns.hashing import Hasher
from streamcs.columns.units import NEVER
from streamcs.errors import InputError, suggestion
from streamcs.reading.files.sheet import ROWS, Sheet
from streamcs.reading.files.source import Source
from streamcs.reading.files.unpacking import PARQUET, head_of, unpack
from streamcs.reading.inference.time_formats import find_time_format
from streamcs.reading.values import times
from streamcs.reading.values.text import as_text, column_of
from streamcs.rules.lists import Entries
from streamcs.schema import plain
from streamcs.settings import Settings

ListData: TypeAlias = str | PathLike[str] | Iterable[object]
_TIMES = {"added": -NEVER, "expires": NEVER}
_TABLE = re.compile(
    rb'\s*[\[{]|(?:[^\r\n]*[\r\n]+){0,5}(?:[^\r\n]*[,;\t|])?[ "]*value[ "]*[,;\t|\r\n]', re.IGNORECASE
)


def read_list(data: ListData, settings: Settings, until: int = NEVER) -> Entries:
    """A file, or the values themselves. `until` is for the entries that have no expiry of their own."""
    hasher = Hasher(settings.hash_key)
    if not isinstance(data, str | PathLike):
        return Entries.adding(column_of(list(data)), hasher, until=until)
    batches = [Entries.none()]
    with tempfile.TemporaryDirectory(prefix="streamcs-") as scratch:
        path = unpack(Path(data), str(data), Path(scratch), settings.encoding)
        is_table = (head := head_of(path)).startswith(PARQUET) or _TABLE.match(head)
        for sheet in (
            Source(data, Path(scratch), settings, are_labels=True).sheets()
            if is_table
            else _lines(path, str(data))
        ):
            for bad in sheet.bad_rows:
                raise InputError(f"{bad.file}, line {bad.line}: {bad.reason}.")
            if len(sheet):
                since, own = (_times(sheet, name, settings) for name in _TIMES)
                batches.append(
                    Entries.adding(_values(sheet), hasher, since, np.where(own == NEVER, until, own))
                )
            if sum(map(len, batches)) > limits.LIST_ENTRIES:
                raise InputError(f"{data} has more than {limits.LIST_ENTRIES:,} entries.")
    return Entries.concat(batches)


def _lines(path: Path, name: str) -> Iterator[Sheet]:
    with path.open(encoding="utf-8", newline="") as file:
        rows = enumerate(csv.reader(file, skipinitialspace=True, strict=True), 1)
        try:
            while some := list(islice(rows, ROWS)):
                values = ["\t".join(cells).strip(";\t| \x1a") for _, cells in some]
                sheet = Sheet(name, {"value": pa.array(values)}, np.array([line for line, _ in some]))
                _refuse(sheet, r"[;\t|\n]", "there are several columns, so name the entries' one 'value'")
                yield sheet
        except csv.Error:
            raise InputError(
                f"{name} has a quote that is never closed, or a line that is far too long."
            ) from None


def _values(sheet: Sheet) -> pa.Array:
    fields = {plain(name): column for name, column in sheet.fields.items()}
    for name in fields.keys() - {"value", *_TIMES}:
        if hint := suggestion(name, _TIMES.keys() - fields.keys(), 0.7):
            raise InputError(f"{sheet.file} has a column {name!r}, which would be ignored.{hint}")
    if "value" not in fields and len(fields) > 1:
        raise InputError(f"{sheet.file} has several columns, so name the entries' one 'value'.")
    sheet.fields = {"value": as_text(fields.get("value", next(iter(fields.values()))))}
    _refuse(sheet, r"^\d[.,]\d+[eE]\+\d+$", "a spreadsheet has rounded this long number. Export it as text")
    return sheet.fields["value"]


def _times(sheet: Sheet, name: str, settings: Settings) -> Array:
    for column in (column for title, column in sheet.fields.items() if plain(title) == name):
        order = settings.time_format if "first" in (settings.time_format or "") else None
        time_format = order or find_time_format(as_text(column), name, if_in_doubt=settings.time_format)
        time = times.read_other_times(column, time_format)
        for line in sheet.lines[time == times.UNREADABLE]:
            raise InputError(f"{sheet.file}, line {line}: {name} is not a time.")
        return np.where(time < times.UNREADABLE, _TIMES[name], time)
    return np.full(len(sheet), _TIMES[name])


def _refuse(sheet: Sheet, pattern: str, why: str) -> None:
    for line in sheet.lines[pc.match_substring_regex(sheet.fields["value"], pattern).to_numpy(False)]:
        raise InputError(f"{sheet.file}, line {line}: {why}.")
