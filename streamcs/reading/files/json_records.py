"""Decodes JSON records into columns. No record, however odd, fails any but itself."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import buffers
from streamcs.reading.files import envelopes, json_scan, json_shapes
from streamcs.reading.files.json_columns import columns_of
from streamcs.reading.files.sheet import SKIPS, Reject
from streamcs.reading.values.text import column_of, spell

RECORD_REASONS = (*(reason for reason, _ in json_shapes.REFUSALS.values()), "bad_encoding", "bad_json")
_STRING_OR_NON_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|NaN|-?Infinity', re.DOTALL)
_any_json = msgspec.json.Decoder(float_hook=float)


class Decoded(NamedTuple):
    fields: dict[str, pa.Array]
    rows: Array  # which records the fields came from
    rejects: list[Reject]


class Refusal(Exception):
    """One record cannot be used."""

    def __init__(self, reason: str, detail: str) -> None:
        self.reason = reason
        self.detail = detail

    def of_row(self, row: int) -> Reject:
        return Reject(row, self.reason, self.detail)


class RecordDecoder:
    """Plain records take one compiled pass. Those that are odd or in an envelope take a general parser."""

    def __init__(
        self,
        names: Sequence[str] | None = None,
        required: Sequence[str] = (),
        *,
        named: Sequence[str] = (),
        takes_updates: bool = False,
    ) -> None:
        """It reads the fields in `names`, or else all of them, of which the settings have `named` some.

        A record must have one of the `required` fields, if only as null. Fields go by their names in the row,
        unless any is named by its path through an envelope, such as `after.amount`.
        """
        self._names = list(dict.fromkeys(names or ()))
        self._required = list(required)
        self._named = [*self._names, *named]
        self._keeps_paths = any(name.startswith(envelopes.ENVELOPE_PATHS) for name in self._named)
        self._scanned = list(dict.fromkeys([*self._names, *envelopes.ENVELOPE_FIELDS]))
        self._automaton = json_scan.Names.of(self._scanned)
        self._skipped_changes = (
            {"delete", "tombstone"} if takes_updates else {"delete", "tombstone", "update"}
        )
        self._has_seen_changes = False

    def decode(self, records: pa.BinaryArray) -> Decoded:
        if not self._names:
            return self.carefully(records)
        starts, data = buffers(records)
        is_plain, kinds, values = json_scan.scan(starts, data, self._automaton, len(self._scanned))
        is_plain &= ~self._has_any(envelopes.ENVELOPE_FIELDS, kinds)
        if self._required:
            is_plain &= self._has_any(self._required, kinds)
        if not _is_utf8(records):
            is_plain &= json_shapes.shapes_of(starts, data) == json_shapes.FINE
        kinds = kinds[: len(self._names)]
        values = values[: len(self._names)]
        if is_plain.all():
            fields = dict(zip(self._names, columns_of(data, kinds, values), strict=True))
            return Decoded(fields, np.arange(len(records)), [])

        plain_rows = np.flatnonzero(is_plain)
        plain_columns = columns_of(data, kinds.take(plain_rows, axis=1), values.take(plain_rows, axis=1))
        odd_rows = np.flatnonzero(~is_plain)
        odd = self.carefully(records.take(odd_rows))
        rows = np.append(plain_rows, odd_rows[odd.rows])
        order = np.argsort(rows)
        fields = {
            name: _joined(column, odd.fields[name]).take(order)
            for name, column in zip(self._names, plain_columns, strict=True)
        }
        rejects = [reject._replace(row=odd_rows.item(reject.row)) for reject in odd.rejects]
        return Decoded(fields, rows[order], rejects)

    def carefully(self, records: pa.BinaryArray) -> Decoded:
        """With a general parser, a record at a time."""
        shapes = json_shapes.shapes_of(*buffers(records)).tolist()
        decoded = {}
        rejects = []
        for row, record in enumerate(records.to_pylist()):
            try:
                decoded[row] = self._fields_of(record or b"", shapes[row])
            except Refusal as refusal:
                rejects.append(refusal.of_row(row))
        names = self._names or dict.fromkeys(name for fields in decoded.values() for name in fields)
        columns = {name: column_of([fields.get(name) for fields in decoded.values()]) for name in names}
        return Decoded(columns, np.array(list(decoded), np.int64), rejects)

    def _has_any(self, names: Sequence[str], kinds: Array) -> Array:
        return np.asarray(kinds[[self._scanned.index(name) for name in names]].any(axis=0))

    def _fields_of(self, record: bytes, shape: int) -> dict[str, Any]:
        if self._has_seen_changes and record.lower() in (b"", b"null"):
            raise Refusal("tombstone", f"the record {SKIPS['tombstone']}")
        if shape in json_shapes.REFUSALS:
            raise Refusal(*json_shapes.REFUSALS[shape])
        if shape == json_shapes.MAYBE_NOT_UTF8:
            try:
                record = record.decode("utf-8-sig").encode()
            except UnicodeDecodeError:
                raise Refusal("bad_encoding", "the record is not UTF-8") from None
        whole = _object(record)
        row, change = envelopes.opened(whole, reads_times=not self._keeps_paths)
        self._has_seen_changes |= change is not None
        if change in self._skipped_changes:
            raise Refusal(change, f"the record {SKIPS[change]}")

        fields: dict[str, Any] = {}
        # A named field that the row lacks may be in the envelope, as ts_ms is.
        if self._keeps_paths or (self._names and row is not whole):
            fields |= self._flattened(whole)
        if isinstance(row, dict) and not self._keeps_paths:
            fields |= self._flattened(row)
        if self._required and fields.keys().isdisjoint(self._required):
            raise Refusal("missing_field", f"{self._required[0]} is missing")
        return fields

    def _flattened(self, record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        """Nested fields go by their dotted paths. A decimal is one field, unless a part of it is named."""
        fields: dict[str, Any] = {}
        for name, value in record.items():
            if isinstance(value, list | bool):
                fields[prefix + name] = spell(value)
            elif not isinstance(value, dict):
                fields[prefix + name] = value
            else:
                inner_prefix = f"{prefix}{name}."
                number = envelopes.scaled_number(value)
                if number is None or any(named.startswith(inner_prefix) for named in self._named):
                    fields |= self._flattened(value, inner_prefix)
                else:
                    fields[prefix + name] = number
        return fields


def _is_utf8(records: pa.BinaryArray) -> bool:
    try:
        records.view(pa.string()).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _joined(first: pa.Array, second: pa.Array) -> pa.Array:
    if not pa.types.is_union(first.type) and second.type in (first.type, pa.null()):
        return pa.concat_arrays([first, second.cast(first.type)])
    return column_of(first.to_pylist() + second.to_pylist())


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
