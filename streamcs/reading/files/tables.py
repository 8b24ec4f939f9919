"""Sheets from what is already in columns: a DataFrame, some dicts or a Parquet file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from streamcs.columns.pandas_in_arrow import let_pandas_in
from streamcs.errors import InputError
from streamcs.reading.files.sheet import ROWS, Sheet, check_width
from streamcs.reading.values.text import column_of, usual_type_of

if TYPE_CHECKING:
    import pandas as pd


def table_of(frame: "pd.DataFrame") -> pa.Table:
    return pa.table({str(name): _column_of(series) for name, series in frame.items()})


def batch_of_dicts(rows: Sequence[Mapping[str, Any]]) -> pa.RecordBatch:
    names = dict.fromkeys(name for row in rows for name in row)
    columns = [_column_of_values([row.get(name) for row in rows]) for name in names]
    return pa.RecordBatch.from_arrays(columns, [str(name) for name in names])


def flat_fields(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    """A batch's columns in plain types. Nested ones go by their dotted paths."""
    fields = {}
    for name, column in _unnested(zip(batch.schema.names, batch.columns, strict=True)):
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type):
            column = column.cast(pa.string())
        if not name.startswith("__index_level_"):
            fields[name] = column
    return fields


def sheets_of(batches: Iterable[pa.RecordBatch], name: str) -> Iterator[Sheet]:
    """Arrow's batches as sheets. A row's number stands in for its line."""
    rows_before = 0
    for batch in batches:
        yield Sheet(name, flat_fields(batch), rows_before + 1 + np.arange(len(batch)))
        rows_before += len(batch)


def read_parquet(path: Path, name: str) -> Iterator[Sheet]:
    import pyarrow.parquet  # which is slow to import

    try:
        file = pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        check_width(file.metadata.num_columns, name)
        if any("[ns" in str(kind) for kind in file.schema_arrow.types):
            let_pandas_in()
        yield from sheets_of(file.iter_batches(ROWS, use_threads=False), name)
    except (pa.ArrowException, OSError):
        raise InputError(f"{name} is a damaged Parquet file.") from None


def _unnested(columns: Iterable[tuple[str, pa.Array]]) -> Iterator[tuple[str, pa.Array]]:
    for name, column in columns:
        if isinstance(column, pa.StructArray):
            paths = [f"{name}.{field.name}" for field in column.type]
            yield from _unnested(zip(paths, column.flatten(), strict=True))
        else:
            yield name, column


def _column_of(series: "pd.Series[Any]") -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # its values are of mixed types
        values = series.astype(object).where(series.notna(), None)
        return column_of(values.tolist())


def _column_of_values(values: list[Any]) -> pa.Array:
    try:
        return pa.array(
            values, usual_type_of(values), from_pandas=True
        )  # so that NaN is a blank, among text too
    except (pa.ArrowException, OverflowError):  # they are of mixed types
        return column_of(values)
