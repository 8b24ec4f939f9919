"""One spelling for a value, whether it came from CSV, JSON or Parquet."""

from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.compiled import Array, compiled
from streamcs.columns.hashing import buffers

MASK = "***"
GUARDS = "'`"  # which exports put around a number or a time, so that a spreadsheet leaves it alone
_NULL_WORDS = pa.array(["null", "NULL", "None", "nan", "NaN", "N/A", "n/a", "#N/A", "\\N"])
_LONGEST_NULL_WORD = max(map(len, _NULL_WORDS.to_pylist()))
_STARTS_A_NULL_WORD = np.isin(np.arange(256), [ord(word[0]) for word in _NULL_WORDS.to_pylist()])
_SPACE, _POINT = b" ."
_EMPTY = pa.scalar("")
_ARROW_TYPES = {
    frozenset[type](): pa.null(),
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([str]): pa.string(),
}
_LARGEST_WHOLE_FLOAT = 2**63
_LONGEST_SHOWN = 1_000
_FIRST_BYTE_BEYOND_ASCII = 0x80


def as_text(column: pa.Array) -> pa.StringArray:
    """Trimmed text with no nulls: a blank is the empty string."""
    if pa.types.is_union(column.type):
        column = column.field(0)
    kind = column.type
    if pa.types.is_string(kind):
        if column.null_count:
            column = column.fill_null(_EMPTY)
        return pc.utf8_trim_whitespace(column)
    if pa.types.is_floating(kind) or pa.types.is_nested(kind):
        return pa.array([spell(value) for value in column.to_pylist()], pa.string())
    if pa.types.is_binary(kind) or pa.types.is_fixed_size_binary(kind):
        return pa.array([_text_or_hex(value or b"") for value in column.to_pylist()], pa.string())
    return as_text(column.cast(pa.string()))


def as_key(column: pa.Array) -> pa.StringArray:
    """The text that is hashed: `as_exact_key`, with accents composed and no-break spaces made plain."""
    if pa.types.is_string(column.type) and not column.null_count and _are_plain(*buffers(column)):
        return column
    texts = as_exact_key(column)
    if buffers(texts).content.max(initial=0) < _FIRST_BYTE_BEYOND_ASCII:
        return texts
    return pc.replace_substring(pc.utf8_normalize(texts, "NFC"), "\N{NO-BREAK SPACE}", " ")


def as_exact_key(column: pa.Array) -> pa.StringArray:
    """Text in which 315.0 is 315, and NULL is blank. Leading zeros stay."""
    if pa.types.is_floating(column.type):
        distinct = column.dictionary_encode(null_encoding="encode")
        return as_text(distinct.dictionary).take(distinct.indices)
    texts = as_text(column)
    if pa.types.is_integer(column.type):
        return texts
    if pc.ends_with(texts, ".0").true_count:
        texts = pc.replace_substring_regex(texts, r"^(-?\d+)\.0$", r"\1")
    is_null_word = pc.is_in(texts, _NULL_WORDS)
    if is_null_word.true_count:
        texts = pc.if_else(is_null_word, _EMPTY, texts)
    return texts


def spell(value: object) -> str:
    """One value as text. A whole float has no decimals, and a list or an object is JSON."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, float):
        is_whole = value.is_integer() and abs(value) < _LARGEST_WHOLE_FLOAT
        return str(int(value)) if is_whole else repr(value)
    return msgspec.json.encode(value, enc_hook=str).decode()


def rows_as_text(rows: pa.StructArray) -> list[dict[str, str | None]]:
    """Each row's fields as text, with None for a blank. A very long value is cut."""
    shown: list[dict[str, str | None]] = [{} for _ in range(len(rows))]
    for field, column in zip(rows.type, rows.flatten(), strict=True):
        name = field.name
        for row, value in zip(shown, column.to_pylist(), strict=True):
            row[name] = spell(value)[:_LONGEST_SHOWN] or None
    return shown


def column_of(values: Sequence[Any]) -> pa.Array:
    """JSON scalars as a typed column, in which true and false are text.

    Mixed values become a union of every value's text and of the floats among them. So a float is never read
    again with the decimal mark of the text around it.
    """
    kind = usual_type_of(values)
    if kind is None and bool in map(type, values):
        values = [spell(value) if isinstance(value, bool) else value for value in values]
    try:
        return pa.array(values, kind)
    except (pa.ArrowException, OverflowError):
        floats = pa.array([value if isinstance(value, float) else None for value in values], pa.float64())
        texts = pa.array([None if value is None else spell(value) for value in values], pa.string())
        return pa.UnionArray.from_sparse(floats.is_valid().cast(pa.int8()), [texts, floats])


def usual_type_of(values: Sequence[Any]) -> pa.DataType | None:
    """The type of a column that is all integers, floats or texts. Naming it spares Arrow a search."""
    return _ARROW_TYPES.get(frozenset(map(type, values)) - {NoneType})


def map_distinct(texts: pa.StringArray, read: Callable[[str], Any], dtype: type) -> Array:
    """Apply a slow reader to a column, calling it once for each distinct text."""
    distinct = texts.dictionary_encode()
    values: Array = np.array([read(text) for text in distinct.dictionary.to_pylist()], dtype)
    return np.asarray(values[distinct.indices.to_numpy()])


def matches(texts: pa.StringArray, pattern: str) -> Array:
    """Whether each text holds a match of a regular expression."""
    return np.asarray(pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False))


def is_blank(texts: pa.StringArray) -> Array:
    return np.asarray(np.diff(buffers(texts).starts) == 0)


@compiled
def _are_plain(starts: Array, content: Array) -> bool:
    """Whether `as_key` is sure to leave all these texts as they are, which one pass shows."""
    if starts[0]:  # Arrow's `ascii_upper` misreads a column that begins in the middle of its buffer
        return False
    for row in range(len(starts) - 1):
        start, end = starts[row], starts[row + 1]
        if start == end:
            continue
        may_be_padded = content[start] <= _SPACE or content[end - 1] <= _SPACE
        may_be_a_float = end - start > 1 and content[end - 2] == _POINT
        may_be_null = end - start <= _LONGEST_NULL_WORD and _STARTS_A_NULL_WORD[content[start]]
        if may_be_padded or may_be_a_float or may_be_null:
            return False
    highest = 0
    for byte in content[: starts[-1]]:
        highest = max(highest, byte)
    return highest < _FIRST_BYTE_BEYOND_ASCII


def _text_or_hex(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()
