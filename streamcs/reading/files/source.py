"""Files, folders, standard input or a DataFrame, read as one run of sheets, as often as needed."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa

from streamcs import limits
from streamcs.errors import InputError
from streamcs.reading.files.delimited import read_delimited
from streamcs.reading.files.json_files import is_json, json_records
from streamcs.reading.files.json_records import RecordDecoder
from streamcs.reading.files.schemaless import Schemaless
from streamcs.reading.files.sheet import ROWS, BadRow, Sheet
from streamcs.reading.files.tables import read_parquet, sheets_of, table_of
from streamcs.reading.files.unpacking import COMPRESSIONS, PARQUET, copy_of, head_of, unpack
from streamcs.schema import columns_in, named_fields, plain
from streamcs.settings import Settings

if TYPE_CHECKING:
    import pandas as pd

Data: TypeAlias = "str | PathLike[str] | Sequence[str | PathLike[str]] | pd.DataFrame"
FRAME = "the DataFrame"
_FORMATS = {".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx"}
_JSON_RECORDS_AT_ONCE = ROWS // 4


class _File(NamedTuple):
    name: str  # as the user knows it
    path: Path


class Source:
    """What the user named. Each file is unpacked once, into the `scratch` folder."""

    def __init__(
        self,
        data: Data,
        scratch: Path,
        settings: Settings,
        *,
        are_labels: bool = False,
        has_footers: bool = True,
    ) -> None:
        """Without `has_footers`, nothing at the end of a file is taken for a total and left out."""
        self._are_labels = are_labels
        self._schemaless = None if are_labels else Schemaless(settings)
        self._named_fields = named_fields(settings)
        if are_labels:
            self._named_fields = [name for name in [settings.label_id or settings.id] if name]
        keys = [settings.id, settings.label_id, *columns_in(settings.time or "")]
        self._keys = [name for name in keys if name] if has_footers else None
        self._table: pa.Table | None = None
        self._files: list[_File] = []
        if isinstance(data, str | PathLike):
            data = [data]
        if not isinstance(data, Sequence):
            self._table = table_of(data)
            return
        sheet = None if are_labels else settings.sheet or ""
        for given in data:
            for name, path in _files_at(Path(given), scratch):
                self._files.append(_File(name, unpack(path, name, scratch, settings.encoding, sheet)))

    @property
    def names(self) -> list[str]:
        return [file.name for file in self._files] or [FRAME]

    def each_file(self) -> list[Self]:
        """A source for each of its files."""
        if self._table is not None:
            return [self]
        return [self._with_files([file]) for file in self._files]

    @classmethod
    def joined(cls, sources: list[Self]) -> Self:
        """One source again, from some of those that `each_file` gave."""
        return sources[0]._with_files([file for source in sources for file in source._files])

    def sheets(self, known: Iterable[str] = ()) -> Iterator[Sheet]:
        """The rows of every file, in order.

        A column goes by its `known` spelling, or else by its first, however later files write its name.
        """
        spellings = Spellings(known)
        for sheet in self._sheets():
            sheet.fields = spellings.respell(sheet.fields)
            yield sheet

    def _with_files(self, files: list[_File]) -> Self:
        source = copy(self)
        source._files = files
        return source

    def _sheets(self) -> Iterator[Sheet]:
        if self._table is not None:
            yield from sheets_of(self._table.to_batches(ROWS), FRAME)
        for name, path in self._files:
            if head_of(path).startswith(PARQUET):
                yield from read_parquet(path, name)
            elif is_json(path, name):
                yield from self._read_json(path, name)
            else:
                yield from read_delimited(path, name, self._named_fields, self._keys)

    def _read_json(self, path: Path, name: str) -> Iterator[Sheet]:
        decoder = RecordDecoder(
            named=self._named_fields, takes_updates=self._are_labels, schemaless=self._schemaless
        )
        numbered = json_records(path, name, self._named_fields)
        while batch := list(islice(numbered, _JSON_RECORDS_AT_ONCE)):
            lines = [number for number, _ in batch]
            records = [record[: limits.RECORD_BYTES + 1] for _, record in batch]  # enough to refuse one by
            fields, rows, rejects = decoder.decode(pa.array(records, pa.binary()))
            bad_rows = [
                BadRow(name, lines[reject.row], reject.detail, records[reject.row].decode(errors="ignore"))
                for reject in rejects
                if not reject.is_skip
            ]
            skipped = Counter(reject.reason for reject in rejects if reject.is_skip)
            yield Sheet(name, fields, np.array(lines)[rows], bad_rows, skipped, is_sparse=True)


class Spellings:
    """Gives a column one name, whatever its case, spaces and punctuation are from file to file."""

    def __init__(self, known: Iterable[str]) -> None:
        self._by_plain_name = {plain(name): name for name in known}

    def respell(self, fields: dict[str, pa.Array]) -> dict[str, pa.Array]:
        respelled = {}
        for name, column in fields.items():
            usual = self._by_plain_name.setdefault(plain(name), name)
            # Two columns of one file that differ only in spelling keep their own names.
            respelled[name if usual in fields else usual] = column
        return respelled


def can_be_read_again(data: "Data | None") -> bool:
    """Whether a second `Source` would see the same rows, which it would not in standard input or a pipe."""
    paths = [data] if isinstance(data, str | PathLike) else data
    if not isinstance(paths, Sequence):
        return True
    return not any(str(path) == "-" or Path(path).is_fifo() for path in paths)


def _files_at(path: Path, scratch: Path) -> list[_File]:
    if str(path) == "-":
        return [_File("standard input", copy_of(sys.stdin.buffer, scratch))]
    if not path.exists():
        raise InputError(f"There is no file {path}.")
    if path.is_dir():
        files = [_File(str(file), file) for file in sorted(path.rglob("*")) if _is_data_file(file)]
        if not files:
            raise InputError(f"The folder {path} holds no CSV, JSON Lines, Parquet or xlsx file.")
        return files
    if not path.is_file():  # a pipe can be read only once
        with path.open("rb") as pipe:
            return [_File(str(path), copy_of(pipe, scratch))]
    return [_File(str(path), path)]


def _is_data_file(path: Path) -> bool:
    is_hidden = path.name.startswith((".", "~$"))
    return path.suffix.lower() in _FORMATS | COMPRESSIONS and path.is_file() and not is_hidden
