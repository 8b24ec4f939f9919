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
from streamcs.reading.files import envelopes, json_scan
from streamcs.reading.files.json_scan import FLOAT, LONG_FLOAT, NULL, TEXT, WHOLE
from streamcs.reading.files.sheet import SKIPS, Reject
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
    def __init__(
        self,
        names: Sequence[str] | None = None,
        required: str | None = None,
        *,
        named: str | None = None,
        takes_updates: bool = False,
    ) -> None:
        """Reads the named fields, or all of them. A record must have the `required` one, if only as null.

        Fields go by their names in the row, unless one is `named` by its path through an envelope.
        """
        self._names, self._required = [*dict.fromkeys(names)] if names else None, required
        self._scanned = [*dict.fromkeys([*(names or ()), *envelopes.SIGNS])]
        self._automaton = json_scan.Names.of(self._scanned)
        self._keeps_paths = any(name.startswith(envelopes.PATHS) for name in (*(names or ()), named or ""))
        self._skips = {"delete", "tombstone"} | (set() if takes_updates else {"update"})
        self._has_changes = False

    def decode(self, values: pa.BinaryArray) -> Decoded:
        if not self._names:
            return self.carefully(values)
        (offsets, data), width = buffers(values), len(self._names)
        is_taken, kinds, found = json_scan.scan(offsets, data, self._automaton, len(self._scanned))
        is_taken &= ~kinds[[*map(self._scanned.index, envelopes.SIGNS)]].any(axis=0)
        kinds, found = kinds[:width], found[:width]
        if self._required:
            is_taken &= kinds[self._names.index(self._required)] != 0
        if not _is_utf8(values):
            is_taken &= _shapes(offsets, data) == _FINE
        if is_taken.all():
            return Decoded(
                dict(zip(self._names, _columns(data, kinds, found), strict=True)), np.arange(len(values)), []
            )
        taken, left = np.flatnonzero(is_taken), np.flatnonzero(~is_taken)
        fields, rows, rejects = self.carefully(values.take(left))
        order = np.argsort(rows := np.append(taken, left[rows]))
        columns = zip(self._names, _columns(data, kinds.take(taken, 1), found.take(taken, 1)), strict=True)
        fields = {name: _joined(column, fields[name]).take(order) for name, column in columns}
        return Decoded(fields, rows[order], [one._replace(row=left.item(one.row)) for one in rejects])

    def carefully(self, values: pa.BinaryArray) -> Decoded:
        """With a general parser, a record at a time."""
        decoded, rows, rejects = [], [], []
        for row, (record, shape) in enumerate(
            zip(values.to_pylist(), _shapes(*buffers(values)).tolist(), strict=True)
        ):
            try:
                decoded.append(self._one(record or b"", shape))
                rows.append(row)
            except Refusal as refusal:
                rejects.append(Reject(row, *refusal.args))
        names = self._names or dict.fromkeys(name for record in decoded for name in record)
        fields = {name: column_of([record.get(name) for record in decoded]) for name in names}
        return Decoded(fields, np.array(rows, np.int64), rejects)

    def _one(self, record: bytes, shape: int) -> dict[str, Any]:
        if self._has_changes and record.lower() in (b"", b"null"):
            raise Refusal("tombstone", f"the record {SKIPS['tombstone']}")
        if shape in _REFUSALS:
            raise Refusal(*_REFUSALS[shape])
        if shape == _SUSPECT:
            try:
                record = record.decode("utf-8-sig").encode()
            except UnicodeDecodeError:
                raise Refusal("bad_encoding", "the record is not UTF-8") from None
        row, change = envelopes.opened(whole := _object(record), reads_times=not self._keeps_paths)
        self._has_changes |= change is not None
        if change in self._skips:
            raise Refusal(change, f"the record {SKIPS[change]}")
        # What the row lacks may be in the envelope, as ts_ms is.
        flat = _flattened(whole) if self._keeps_paths or (self._names and row is not whole) else {}
        flat |= _flattened(row) if isinstance(row, dict) and not self._keeps_paths else {}
        if self._required and self._required not in flat:
            raise Refusal("missing_field", f"{self._required} is missing")
        return flat


def _is_utf8(values: pa.BinaryArray) -> bool:
    try:
        values.view(pa.string()).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _columns(data: Array, kinds: Array, values: Array) -> Iterator[pa.Array]:
    """Typed as `column_of` would type them, but that a blank among floats is NaN."""
    if (is_long := kinds == LONG_FLOAT).any():
        written = _texts(data, kinds[is_long], values[is_long], LONG_FLOAT)
        values[is_long], kinds[is_long] = written.cast(pa.float64()).to_numpy().view(np.int64), FLOAT
    rows, present = kinds.shape[1], np.packbits(kinds > NULL, axis=1, bitorder="little")
    for at, found in enumerate(json_scan.settle(kinds, values).tolist()):
        if not found:
            yield pa.nulls(rows)
        elif found == FLOAT:
            yield pa.Array.from_buffers(pa.float64(), rows, [None, pa.py_buffer(values[at])])
        elif found == WHOLE:
            yield pa.Array.from_buffers(
                pa.int64(), rows, [pa.py_buffer(present[at]), pa.py_buffer(values[at])]
            )
        elif found == TEXT:
            yield _texts(data, kinds[at], values[at], TEXT, pa.py_buffer(present[at]))
        else:
            each = {
                WHOLE: values[at],
                FLOAT: values[at].view(float),
                TEXT: _texts(data, kinds[at], values[at], TEXT),
            }
            each = {kind: column.tolist() for kind, column in each.items()}
            yield column_of(
                [each[kind][row] if kind > NULL else None for row, kind in enumerate(kinds[at].tolist())]
            )


def _texts(data: Array, kinds: Array, values: Array, kind: int, present: pa.Buffer = None) -> pa.StringArray:
    offsets, text = map(pa.py_buffer, json_scan.texts(data, kinds, values, kind))
    return pa.Array.from_buffers(pa.string(), len(kinds), [present, offsets, text])


def _joined(one: pa.Array, other: pa.Array) -> pa.Array:
    if not pa.types.is_union(one.type) and other.type in (one.type, pa.null()):
        return pa.concat_arrays([one, other.cast(one.type)])
    return column_of(one.to_pylist() + other.to_pylist())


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


def _flattened(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = spell(value) if isinstance(value, list | bool) else value
    return flat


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
