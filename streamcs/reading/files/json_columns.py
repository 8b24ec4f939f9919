"""Turns what `json_scan.scan` found into Arrow columns."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array, compiled
from streamcs.reading.files.json_values import (
    BACKSLASH,
    FLOAT,
    LETTER_U,
    LONG_FLOAT,
    NULL,
    TEXT,
    U64,
    UNESCAPED,
    WHOLE,
    code_point,
)
from streamcs.reading.values.text import column_of

_LOW_HALF = 0xFFFFFFFF
_BITS_IN_A_FLOAT = 53


def columns_of(data: Array, kinds: Array, values: Array) -> Iterator[pa.Array]:
    """A column for each field, typed as `column_of` would, except that a blank among floats is NaN."""
    is_long = kinds == LONG_FLOAT
    if is_long.any():
        written = _text_column(data, kinds[is_long], values[is_long], LONG_FLOAT)
        values[is_long] = written.cast(pa.float64()).to_numpy().view(np.int64)
        kinds[is_long] = FLOAT
    rows = kinds.shape[1]
    validity = np.packbits(kinds > NULL, axis=1, bitorder="little")
    for field, kind in enumerate(_unify_numbers(kinds, values).tolist()):
        if not kind:
            yield pa.nulls(rows)
        elif kind == FLOAT:
            yield pa.Array.from_buffers(pa.float64(), rows, [None, pa.py_buffer(values[field])])
        elif kind == WHOLE:
            yield pa.Array.from_buffers(
                pa.int64(), rows, [pa.py_buffer(validity[field]), pa.py_buffer(values[field])]
            )
        elif kind == TEXT:
            yield _text_column(data, kinds[field], values[field], TEXT, pa.py_buffer(validity[field]))
        else:
            yield _mixed_column(data, kinds[field], values[field])


def _mixed_column(data: Array, kinds: Array, values: Array) -> pa.Array:
    by_kind = {
        WHOLE: values.tolist(),
        FLOAT: values.view(float).tolist(),
        TEXT: _text_column(data, kinds, values, TEXT).tolist(),
    }
    return column_of([by_kind[kind][row] if kind > NULL else None for row, kind in enumerate(kinds.tolist())])


def _text_column(
    data: Array, kinds: Array, values: Array, kind: int, validity: pa.Buffer = None
) -> pa.StringArray:
    starts, content = _unescaped_texts(data, kinds, values, kind)
    return pa.Array.from_buffers(
        pa.string(), len(kinds), [validity, pa.py_buffer(starts), pa.py_buffer(content)]
    )


@compiled
def _unescaped_texts(data: Array, kinds: Array, values: Array, kind: int) -> tuple[Array, Array]:
    """Where each value of this kind starts, and all their bytes. Values of other kinds take no bytes."""
    most_bytes = 0
    for row in range(len(kinds)):
        most_bytes += ((values[row] & _LOW_HALF) - (values[row] >> 32)) * (kinds[row] == kind)
    content = np.empty(most_bytes, np.uint8)
    starts = np.zeros(len(kinds) + 1, np.int32)
    size = 0
    for row in range(len(kinds)):
        at = values[row] >> 32
        end = values[row] & _LOW_HALF
        while kinds[row] == kind and at < end:
            byte = data[U64(at)]
            at += 1
            if byte == BACKSLASH and data[at] != LETTER_U:
                byte = UNESCAPED[data[at]]
                at += 1
            elif byte == BACKSLASH:  # \uXXXX becomes up to three bytes of UTF-8, of which `byte` is the last
                point = code_point(data, at + 1, end)
                at += 5
                continuations = (point >= 0x80) + (point >= 0x800)
                byte = (0, 0xC0, 0xE0)[continuations] | point >> 6 * continuations
                for remaining in range(continuations - 1, -1, -1):
                    content[size] = byte
                    size += 1
                    byte = 0x80 | (point >> 6 * remaining) & 0x3F
            content[U64(size)] = byte
            size += 1
        starts[row + 1] = size
    return starts, content[:size]


@compiled
def _unify_numbers(kinds: Array, values: Array) -> Array:
    """The kinds that each field has, as a sum of their bits.

    Where a field has floats, and whole numbers that a float holds exactly, all become floats and blanks NaN.
    """
    field_kinds = np.zeros(len(kinds), np.uint8)
    floats = values.view(np.float64)
    for field in range(len(kinds)):
        found = whole_bits = 0
        for row in range(kinds.shape[1]):
            found |= kinds[field, row]
            whole_bits |= abs(values[field, row]) if kinds[field, row] == WHOLE else 0
        found &= ~NULL
        field_kinds[field] = found
        if found & FLOAT and not found & TEXT and not whole_bits >> _BITS_IN_A_FLOAT:
            field_kinds[field] = FLOAT
            for row in range(kinds.shape[1]):
                kind = kinds[field, row]
                otherwise = float(values[field, row]) if kind == WHOLE else np.nan
                floats[field, row] = floats[field, row] if kind == FLOAT else otherwise
    return field_kinds
