"""Decodes JSON records into columns. No record, however odd, fails any but itself."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import astuple

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import buffers
from streamcs.reading.files import envelopes, json_shapes
from streamcs.reading.files.schemaless import Schemaless
from streamcs.reading.files.sheet import SKIPS, Reject, check_width
from streamcs.reading.values.text import column_of, spell

RECORD_REASONS = (*(reason for reason, _ in json_shapes.REFUSALS.values()), "bad_encoding", "bad_json")
_STRING_OR_NON_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|NaN|-?Infinity', re.DOTALL)
_NOT_IN_A_STRUCT = re.compile(r'["\\\x00-\x1f]')  # msgspec takes no field's name that needs an escape
_any_json = msgspec.json.Decoder(float_hook=float)


class Decoded(NamedTuple):
    fields: dict[str, pa.Array]
    rows: Array  # which records the fields came from
    rejects: list[Reject]


class UnusableRecord(Exception):
    """Says why one record cannot be used, without failing the others of its batch."""

    def __init__(self, reason: str, detail: str) -> None:
        self.reason = reason
        self.detail = detail

    def of_row(self, row: int) -> Reject:
        return Reject(row, self.reason, self.detail)


class _Unexpected:
    """A type that no JSON value has, so that a record which holds a field of it is not read as plain."""


class RecordDecoder:
    """Turns batches of JSON records into a column for each field.

    A plain record is read straight into the fields that are wanted. One that is odd, or in an envelope,
    is read whole, which is slower and gives the same values.
    """

    def __init__(
        self,
        names: Sequence[str] | None = None,
        required: Sequence[str] = (),
        *,
        named: Sequence[str] = (),
        takes_updates: bool = False,
        schemaless: Schemaless | None = None,
    ) -> None:
        """Choose the fields to decode.

        It reads the fields in `names`, or else all of them, of which the settings have `named` some.

        A record must have one of the `required` fields, if only as null. Fields go by their names in the row,
        unless any is named by its path through an envelope, such as `after.amount`.

        `schemaless` judges the amount and the times of each change event that has no schema.
        """
        self._names = list(dict.fromkeys(names or ()))
        self._required = list(required)
        self._named = [*self._names, *named]
        self._keeps_paths = any(name.startswith(envelopes.ENVELOPE_PATHS) for name in self._named)
        self._names_payload = any(name.startswith("payload.") for name in self._named)
        self._objects = list(dict.fromkeys(name.partition(".")[0] for name in self._names if "." in name))
        self._plain = _plain_decoder(self._names, self._objects)
        self._required_at = [at for at, name in enumerate(self._names) if name in self._required]
        self._skipped_changes = (
            {"delete", "tombstone"} if takes_updates else {"delete", "tombstone", "update"}
        )
        self._takes_updates = takes_updates
        self._schemaless = schemaless
        self.changes_seen: set[str] = set()

    def decode(self, records: pa.BinaryArray) -> Decoded:
        shapes = json_shapes.shapes_of(*buffers(records)).tolist()
        found: list[Any] = []  # the named values of one record after another, or else each one's fields
        rejects = []
        for row, (record, shape) in enumerate(zip(records.to_pylist(), shapes, strict=True)):
            try:
                if self._names:
                    found += self._plain_values(record, shape) or self._values_of(record or b"", shape)
                else:
                    found.append(self._fields_of(record or b"", shape))
            except UnusableRecord as unusable:
                rejects.append(unusable.of_row(row))
        rows = np.delete(np.arange(len(records)), [reject.row for reject in rejects])
        return Decoded(self._columns(found), rows, rejects)

    def _columns(self, found: list[Any]) -> dict[str, pa.Array]:
        if self._names:
            return {name: column_of(found[at :: len(self._names)]) for at, name in enumerate(self._names)}
        names = dict.fromkeys(name for fields in found for name in fields)
        check_width(len(names), "the JSON records")
        return {name: column_of([fields.get(name) for fields in found]) for name in names}

    def _plain_values(self, record: bytes, shape: int) -> Sequence[Any] | None:
        """The value of each named field, or None if the record must be read whole."""
        if not self._plain or shape in json_shapes.REFUSALS:
            return None
        try:
            values: Sequence[Any] = astuple(self._plain.decode(record.decode() if shape else record))
        except (msgspec.MsgspecError, ValueError):
            return None
        if self._objects:
            nested = self._flattened(dict(zip(self._objects, values[len(self._names) :], strict=False)))
            values = [nested.get(name, value) for name, value in zip(self._names, values, strict=False)]
        for at in self._required_at:
            if values[at] is not None:
                return values[: len(self._names)]
        return None if self._required else values[: len(self._names)]

    def _values_of(self, record: bytes, shape: int) -> list[Any]:
        fields = self._fields_of(record, shape)
        return [fields.get(name) for name in self._names]

    def _fields_of(self, record: bytes, shape: int) -> dict[str, Any]:
        if self.changes_seen and record.lower() in (b"", b"null"):
            raise UnusableRecord("tombstone", f"the record {SKIPS['tombstone']}")
        if shape in json_shapes.REFUSALS:
            raise UnusableRecord(*json_shapes.REFUSALS[shape])
        if shape == json_shapes.MAYBE_NOT_UTF8:
            try:
                record = record.decode("utf-8-sig").encode()
            except UnicodeDecodeError:
                raise UnusableRecord("bad_encoding", "the record is not UTF-8") from None
        whole = _object(record)
        row, change, has_schema = envelopes.opened(whole, reads_times=not self._keeps_paths)
        if change:
            self.changes_seen.add(change)
        if change in self._skipped_changes:
            raise UnusableRecord(change, f"the record {SKIPS[change]}")

        fields: dict[str, Any] = {}
        # A named field that the row lacks may be in the envelope, as ts_ms is.
        if self._keeps_paths or (self._names and row is not whole):
            is_wrapped = row is not whole and whole.keys() == {"payload"}
            fields |= self._flattened(whole["payload"] if is_wrapped and not self._names_payload else whole)
        if isinstance(row, dict) and not self._keeps_paths:
            fields |= self._flattened(row)
        if self._required and fields.keys().isdisjoint(self._required):
            raise UnusableRecord("missing_field", f"{self._required[0]} is missing")
        if change and self._takes_updates:
            self._skip_if_silent(fields)
        if change and isinstance(row, dict) and (self._keeps_paths or not has_schema):
            self._refuse_if_doubtful(fields, row, has_schema)
        return fields

    def _skip_if_silent(self, fields: dict[str, Any]) -> None:
        """A table's row has every column, so a label that is NULL is one that nobody has given yet."""
        if self._required and all(fields.get(name) is None for name in self._required):
            raise UnusableRecord("other_reason", f"the record {SKIPS['other_reason']}")

    def _refuse_if_doubtful(self, fields: dict[str, Any], row: dict[str, Any], has_schema: bool) -> None:
        """Refuse an amount or a time that could be misread, and leave out such an age."""
        if not self._schemaless:
            return
        # The envelope's own times, such as ts_ms, are in UTC.
        columns = {name: value for name, value in fields.items() if name.rpartition(".")[2] in row}
        doubt = None if has_schema else self._schemaless.doubt_of_amount(columns)
        doubt = doubt or self._schemaless.doubt_of_time(columns)
        if doubt:
            raise UnusableRecord(*doubt)
        for name in self._schemaless.doubtful_ages(columns):
            fields[name] = None

    def _flattened(self, record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        """A record's fields on one level.

        Nested fields go by their dotted paths. A decimal is one field, unless a part of it is named.
        """
        fields: dict[str, Any] = {}
        for name, value in record.items():
            if isinstance(value, list):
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


def _plain_decoder(names: list[str], objects: list[str]) -> msgspec.json.Decoder[Any] | None:
    """Reads the named fields, and after them the `objects` in which those with dotted names are nested."""
    if not set(names).isdisjoint(objects) or _NOT_IN_A_STRUCT.search("".join(names)):
        return None
    kinds: dict[str, Any] = dict.fromkeys(names, int | float | str | bool | None)
    kinds |= dict.fromkeys(objects, dict[str, Any] | None)
    # A record could also spell a path out, as {"card.bin": 4} or {"a.b": {"c": 4}}.
    paths = [name.rsplit(".", cut)[0] for name in names for cut in range(name.count("."))]
    kinds |= dict.fromkeys([*paths, *envelopes.ENVELOPE_FIELDS], _Unexpected)
    attributes = {f"field_{at}": name for at, name in enumerate(kinds)}
    fields = [(attribute, kinds[name], None) for attribute, name in attributes.items()]
    return msgspec.json.Decoder(msgspec.defstruct("Record", fields, rename=attributes, gc=False))


def _object(record: bytes) -> dict[str, Any]:
    try:
        try:
            value = _any_json.decode(record)
        except msgspec.DecodeError:
            # Python's json module writes NaN for a missing number, though JSON has no such word.
            value = _any_json.decode(_STRING_OR_NON_FINITE.sub(lambda match: match[1] or b"null", record))
    except (msgspec.MsgspecError, ValueError):
        raise UnusableRecord("bad_json", "the record is not valid JSON") from None
    if not isinstance(value, dict):
        raise UnusableRecord("bad_json", "the record is not a JSON object")
    return value
