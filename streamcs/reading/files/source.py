"""Files, folders, standard input or a DataFrame, read as one run of sheets, as often as needed."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from streamcs.errors import InputError
from streamcs.reading.files.delimited import read_delimited
from streamcs.reading.files.json_files import json_records
from streamcs.reading.files.json_records import RecordDecoder
from streamcs.reading.files.sheet import ROWS, SKIPS, BadRow, Sheet
from streamcs.reading.files.unpacking import PARQUET, copy_of, head_of, unpack
from streamcs.reading.values.text import column_of
from streamcs.schema import plain
from streamcs.settings import Settings

if TYPE_CHECKING:
    import pandas as pd

Data: TypeAlias = "str | PathLike[str] | Sequence[str | PathLike[str]] | pd.DataFrame"
FRAME = "the DataFrame"
_SUFFIXES = {"csv", "tsv", "txt", "json", "jsonl", "ndjson", "parquet", "xlsx"}
_SUFFIXES |= {"gz", "bz2", "xz", "zst", "zip"}


class Source:
    def __init__(self, data: Data, scratch: Path, settings: Settings, *, are_labels: bool = False) -> None:
        self._table: pa.Table | None = None
        self._files: list[tuple[str, Path]] = []
        self._settings, self._are_labels = settings, are_labels
        if isinstance(data, str | PathLike | Sequence):
            named = [data] if isinstance(data, str | PathLike) else data
            found = [file for path in named for file in _files(Path(path), scratch)]
            sheet = None if are_labels else settings.sheet or ""
            self._files = [
                (name, unpack(path, name, scratch, settings.encoding, sheet)) for name, path in found
            ]
        else:
            self._table = table_of(data)
        self.names = [name for name, _ in self._files] or [FRAME]

    def sheets(self, known: Iterable[str] = ()) -> Iterator[Sheet]:
        """A column goes by its first spelling, if later files write its name another way."""
        spellings = {plain(name): name for name in known}
        for sheet in self._sheets():
            sheet.fields = respelled(sheet.fields, spellings)
            yield sheet

    def _sheets(self) -> Iterator[Sheet]:
        if self._table is not None:
            yield from _numbered(FRAME, self._table.to_batches(ROWS))
        for name, path in self._files:
            head = head_of(path)
            if head.startswith(PARQUET):
                yield from _read_parquet(path, name)
            elif head.lstrip().startswith(b"{") or head.lstrip(b"[ \t\r\n").startswith(b"{"):
                named = self._settings.label_id if self._are_labels else None
                yield from _read_json(
                    path,
                    name,
                    RecordDecoder(
                        named=named or self._settings.id or self._settings.amount,
                        takes_updates=self._are_labels,
                    ),
                )
            else:
                yield from read_delimited(path, name)


def respelled(fields: dict[str, pa.Array], spellings: dict[str, str]) -> dict[str, pa.Array]:
    firsts = {name: spellings.setdefault(plain(name), name) for name in fields}
    return {name if first in fields else first: fields[name] for name, first in firsts.items()}


def table_of(frame: "pd.DataFrame") -> pa.Table:
    def column(series: "pd.Series[Any]") -> pa.Array:
        try:
            return pa.array(series, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            return column_of(series.astype(object).where(series.notna(), None).tolist())

    return pa.table({str(name): column(series) for name, series in frame.items()})


def flat_fields(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    """Nested columns go by their dotted paths."""
    table = pa.Table.from_batches([batch])
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    fields = {}
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        column = chunks.combine_chunks()
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type):
            column = column.cast(pa.string())
        if not name.startswith("__index_level_"):
            fields[name] = column
    return fields


def _files(path: Path, scratch: Path) -> list[tuple[str, Path]]:
    if str(path) == "-":
        return [("standard input", copy_of(sys.stdin.buffer, scratch))]
    if not path.exists():
        raise InputError(f"There is no file {path}.")
    if path.is_dir():
        inside = [file for file in sorted(path.rglob("*")) if file.suffix.lower()[1:] in _SUFFIXES]
        inside = [file for file in inside if file.is_file() and not file.name.startswith((".", "~$"))]
        if not inside:
            raise InputError(f"The folder {path} holds no CSV, JSON Lines, Parquet or xlsx file.")
        return [(str(file), file) for file in inside]
    if not path.is_file():  # a pipe can be read only once
        with path.open("rb") as pipe:
            return [(str(path), copy_of(pipe, scratch))]
    return [(str(path), path)]


def _numbered(name: str, batches: Iterator[pa.RecordBatch]) -> Iterator[Sheet]:
    done = 0
    for batch in batches:
        yield Sheet(name, flat_fields(batch), np.arange(len(batch)) + done + 1)
        done += len(batch)


def _read_parquet(path: Path, name: str) -> Iterator[Sheet]:
    try:
        file = pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        yield from _numbered(name, file.iter_batches(ROWS, use_threads=False))
    except (pa.ArrowException, OSError):
        raise InputError(f"{name} is a damaged Parquet file.") from None


def _read_json(path: Path, name: str, decoder: RecordDecoder) -> Iterator[Sheet]:
    records = json_records(path, name)
    while some := list(islice(records, ROWS // 4)):
        lines = np.array([line for line, _ in some])
        fields, rows, rejects = decoder.decode(pa.array([record for _, record in some], pa.binary()))
        bad_rows = [
            BadRow(name, some[row][0], detail, some[row][1].decode())
            for row, reason, detail in rejects
            if reason not in SKIPS
        ]
        skipped = Counter(reason for _, reason, _ in rejects if reason in SKIPS)
        yield Sheet(name, fields, lines[rows], bad_rows, skipped, is_sparse=True)
