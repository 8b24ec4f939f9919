"""Decodes JSON records into columns. No record, however odd, fails any but itself."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamcs import limits
from streamcs.columns.compiled import Array, compiled
from streamcs.columns.hashing import buffers
from streamcs.reading.files.sheet import Reject
from streamcs.reading.values.text import column_of, spell

_FINE, _SUSPECT, _EMPTY, _TOO_LARGE, _TOO_DEEP, _TOO_WIDE = range(6)
_REFUSALS = {
    _EMPTY: ("empty", "the record is empty or a tombstone"),
    _TOO_LARGE: ("too_large", f"the record is larger than {limits.RECORD_BYTES:,} bytes"),
    _TOO_DEEP: ("too_deep", f"the record is nested more than {limits.NESTING} deep"),
    _TOO_WIDE: ("too_many_fields", f"the record has more than {limits.FIELDS:,} fields"),
}
RECORD_REASONS = (*(reason for reason, _ in _REFUSALS.values()), "bad_encoding", "bad_json")
_STRING_OR_NON_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|NaN|-?Infinity', re.DOTALL)
_any_json = msgspec.json.Decoder(float_hook=float)


class Decoded(NamedTuple):
    fields: dict[str, pa.Array]
    rows: Array  # which records the fields came from
    rejects: list[Reject]


class Refusal(Exception):
    """Its arguments are a reason and a detail."""


class RecordDecoder:
    def __init__(self, names: Sequence[str] | None = None, required: str | None = None) -> None:
        """Reads the named fields, or all of them. A record must have the `required` one, if only as null."""
        self._names, self._required = names, required
        self._typed = None
        if names is not None and not any(re.search(r'[."\\\x00-\x1f]', name) for name in names):
            scalar = int | float | str | None
            slots = [
                (f"f{at}", scalar) + (() if name == required else (None,)) for at, name in enumerate(names)
            ]
            rename = {f"f{at}": name for at, name in enumerate(names)}
            record = msgspec.defstruct("Record", slots, rename=rename, gc=False, kw_only=True)  # type: ignore[arg-type]
            self._typed = msgspec.json.Decoder(record).decode

    def decode(self, values: pa.BinaryArray) -> Decoded:
        shapes, records = _shapes(*buffers(values)), values.to_numpy(zero_copy_only=False)
        if self._typed and self._names and not shapes.any():
            try:
                tuples = list(map(msgspec.structs.astuple, map(self._typed, records)))
                return self._transposed(tuples, np.arange(len(records)), [])
            except msgspec.MsgspecError:
                pass
        decoded, rows, rejects = [], [], []
        for row, (record, shape) in enumerate(zip(records, shapes.tolist(), strict=True)):
            try:
                decoded.append(self._one(record or b"", shape))
                rows.append(row)
            except Refusal as refusal:
                rejects.append(Reject(row, *refusal.args))
        if self._names is not None:
            return self._transposed(decoded, np.array(rows, np.int64), rejects)
        names = dict.fromkeys(name for record in decoded for name in record)
        fields = {name: column_of([record.get(name) for record in decoded]) for name in names}
        return Decoded(fields, np.array(rows, np.int64), rejects)

    def _transposed(self, tuples: list[Any], rows: Array, rejects: list[Reject]) -> Decoded:
        columns = map(column_of, zip(*tuples, strict=True))
        return Decoded(dict(zip(self._names or (), columns, strict=False)), rows, rejects)

    def _one(self, record: bytes, shape: int) -> Any:
        if shape in _REFUSALS:
            raise Refusal(*_REFUSALS[shape])
        if shape == _SUSPECT:
            try:
                record = record.decode("utf-8-sig").encode()
            except UnicodeDecodeError:
                raise Refusal("bad_encoding", "the record is not UTF-8") from None
        if self._typed:
            try:
                return msgspec.structs.astuple(self._typed(record))
            except msgspec.MsgspecError:
                pass
        flat = dict(_flattened(_object(record), ""))
        if self._required and self._required not in flat:
            raise Refusal("missing_field", f"{self._required} is missing")
        return flat if self._names is None else tuple(map(flat.get, self._names))


def _object(record: bytes) -> dict[str, Any]:
    try:
        try:
            value = _any_json.decode(record)
        except msgspec.DecodeError:
            # Python's json module writes NaN for a missing number, though JSON has no such word.
            value = _any_json.decode(_STRING_OR_NON_FINITE.sub(lambda match: match[1] or b"null", record))
    except (msgspec.MsgspecError, ValueError):
        raise Refusal("bad_json", "the record is not valid JSON") from None
    if not isinstance(value, dict):
        raise Refusal("bad_json", "the record is not a JSON object")
    return value


def _flattened(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, spell(value) if isinstance(value, list | bool) else value


@compiled
def _shapes(offsets: Array, data: Array) -> Array:
    """Checks each record's size, depth and width before a parser sees it."""
    shapes = np.zeros(len(offsets) - 1, np.uint8)
    for row in range(len(shapes)):
        record = data[offsets[row] : offsets[row + 1]]
        opened = colons = all_bits = 0
        for at in range(len(record)):
            opened += (record[at] | 0x20) == 0x7B  # { or [
            colons += record[at] == 0x3A
            all_bits |= record[at]
        if len(record) == 0 or len(record) > limits.RECORD_BYTES:
            shapes[row] = _TOO_LARGE if len(record) else _EMPTY
        elif opened > limits.NESTING or colons > limits.FIELDS:
            shapes[row] = _shape_outside_strings(record)
        elif all_bits & 0x80:
            shapes[row] = _SUSPECT
    return shapes


@compiled
def _shape_outside_strings(record: Array) -> int:
    depth = fields = 0
    in_string = escaped = False
    for byte in record:
        if in_string:
            in_string, escaped = escaped or byte != 0x22, byte == 0x5C and not escaped
            continue
        in_string = byte == 0x22
        depth += ((byte | 0x20) == 0x7B) - ((byte | 0x20) == 0x7D)
        fields += byte == 0x3A
        if depth > limits.NESTING or fields > limits.FIELDS:
            return _TOO_DEEP if depth > limits.NESTING else _TOO_WIDE
    return _SUSPECT
