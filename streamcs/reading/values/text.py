"""One spelling for a value, whether it came from CSV, JSON or Parquet."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.compiled import Array

MASK = "***"
_NULL_WORDS = pa.array(["null", "NULL", "None", "nan", "NaN", "N/A", "n/a", "#N/A", "\\N"])
_EMPTY = pa.scalar("")
_EXACT_IN_A_FLOAT = 2**63
_LONGEST_SHOWN = 1_000


def as_text(column: pa.Array) -> pa.StringArray:
    """Trimmed text with no nulls: a blank is the empty string."""
    if pa.types.is_union(column.type):
        column = column.field(0)
    if pa.types.is_string(column.type):
        return pc.utf8_trim_whitespace(column.fill_null(_EMPTY) if column.null_count else column)
    if pa.types.is_floating(column.type) or pa.types.is_nested(column.type):
        return pa.array([spell(value) for value in column.to_pylist()], pa.string())
    if pa.types.is_binary(column.type) or pa.types.is_fixed_size_binary(column.type):
        return pa.array([_decoded(value or b"") for value in column.to_pylist()], pa.string())
    return as_text(column.cast(pa.string()))


def as_key(column: pa.Array) -> pa.StringArray:
    """The text that is hashed: 315.0 is 315, and NULL is blank. Leading zeros stay."""
    if pa.types.is_floating(column.type):
        distinct = column.dictionary_encode(null_encoding="encode")
        return as_text(distinct.dictionary).take(distinct.indices)
    texts = as_text(column)
    if pa.types.is_integer(column.type):
        return texts
    if pc.ends_with(texts, ".0").true_count:
        texts = pc.replace_substring_regex(texts, r"^(-?\d+)\.0$", r"\1")
    null_words = pc.is_in(texts, _NULL_WORDS)
    return pc.if_else(null_words, _EMPTY, texts) if null_words.true_count else texts


def spell(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < _EXACT_IN_A_FLOAT else repr(value)
    return msgspec.json.encode(value, enc_hook=str).decode()


def rows_as_text(rows: pa.StructArray) -> list[dict[str, str | None]]:
    """A value reads the same whatever types its neighbours had. A very long one is cut."""
    return [
        {name: spell(value)[:_LONGEST_SHOWN] or None for name, value in row.items()}
        for row in rows.to_pylist()
    ]


def column_of(values: Sequence[Any]) -> pa.Array:
    """JSON scalars as a typed column. Among text a float stays one, so no decimal mark applies to it."""
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        floats = pa.array([value if isinstance(value, float) else None for value in values], pa.float64())
        texts = pa.array([None if value is None else spell(value) for value in values], pa.string())
        return pa.UnionArray.from_sparse(floats.is_valid().cast(pa.int8()), [texts, floats])


def map_distinct(texts: pa.StringArray, read: Callable[[str], Any], dtype: type) -> Array:
    """Apply a slow reader once to each distinct text."""
    distinct = texts.dictionary_encode()
    values: Array = np.array([read(text) for text in distinct.dictionary.to_pylist()], dtype)
    result: Array = values[distinct.indices.to_numpy()]
    return result


def _decoded(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()
