"""Takes a row out of what Kafka Connect and Debezium wrap it in, and reads their decimals and times."""

import re
from base64 import b64decode
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from streamcs.columns.units import DAY, iso

ENVELOPE_FIELDS = ("payload", "after", "before", "__op", "__deleted")  # a record with none has no envelope
ENVELOPE_PATHS = ("payload.", "after.")
_CHANGES = {"c": "insert", "r": "insert", "u": "update", "d": "delete", "t": "delete"}  # r: a snapshot's row
INSERT_OR_UPDATE = "insert or update"  # a flattened event that has no __op does not say which
INFINITY = 9_223_372_036_825_200_000  # the least count that Debezium writes for PostgreSQL's infinity
_MICROSECONDS_IN = {
    "Date": Decimal(DAY),
    "Time": Decimal(1000),
    "Timestamp": Decimal(1000),
    "MicroTime": Decimal(1),
    "MicroTimestamp": Decimal(1),
    "NanoTime": Decimal("0.001"),
    "NanoTimestamp": Decimal("0.001"),
}
ZONELESS_TIMES = (*_MICROSECONDS_IN, "IsoDate", "IsoTime", "IsoTimestamp")
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,40}")
_LONGEST_DECIMAL = 200
_MONGO_SCALARS = {
    "$oid": str,
    "$numberDecimal": str,
    "$numberLong": int,
    "$numberInt": int,
    "$numberDouble": float,
}
# What a value that does not fit its schema may raise.
_MISFIT = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)


class Opened(NamedTuple):
    row: Any
    change: str | None  # "insert", "update", "delete", "tombstone" or INSERT_OR_UPDATE, if it is a change
    has_schema: bool = False


def opened(record: dict[str, Any], *, reads_times: bool = True) -> Opened:
    """The row in a record. Decimals, and with `reads_times` times, are also read in the record itself.

    >>> opened({"op": "c", "before": None, "after": {"amount": {"scale": 2, "value": "B9A="}}})
    Opened(row={'amount': 20.0}, change='insert', has_schema=False)
    """
    payload = record.get("payload")
    if record.keys() == {"schema", "payload"} and isinstance(payload, dict | None):
        return _opened_with_schema(payload, record.pop("schema"), reads_times)
    if len(record) == 1 and isinstance(payload, dict) and "op" in payload:
        return _change_event(payload)
    return _change_event(record)


def _opened_with_schema(payload: dict[str, Any] | None, schema: Any, reads_times: bool) -> Opened:
    if payload is None:
        return Opened(None, "tombstone")
    has_schema = isinstance(schema, dict)
    title = str(schema.get("name")) if has_schema else ""
    is_flattened = title.endswith(".Value")
    is_from_debezium = is_flattened or title.endswith(".Envelope")
    record = _Types(reads_times, is_from_debezium).read(payload, schema)
    if not isinstance(record, dict):
        return Opened(None, None)
    row, change, _ = _change_event(record)
    if is_flattened and not change:
        change = INSERT_OR_UPDATE
    return Opened(row, change, has_schema)


def _change_event(record: dict[str, Any]) -> Opened:
    change = _CHANGES.get(str(record.get("op")))
    if change and ("before" in record or "after" in record):
        if isinstance(record.get("after"), str):
            record["after"] = _mongo_document(record["after"])
        return Opened(_Types().read(record.get("after"), None), change)
    # Debezium's ExtractNewRecordState flattens an event, and may mark it with these fields.
    if str(record.get("__deleted")).lower() == "true":
        return Opened(record, "delete")
    if "__deleted" in record and "__op" not in record:
        return Opened(record, INSERT_OR_UPDATE)
    return Opened(record, _CHANGES.get(str(record.get("__op"))))


def scaled_number(value: dict[str, Any]) -> float | int | None:
    """The number that an object with a `value` and a `scale` stands for, or None for any other object.

    The value is a whole number, which Protobuf's JSON writes as text, or else bytes in base64.

    >>> scaled_number({"value": "1999", "scale": 2}), scaled_number({"value": "B88=", "scale": 2})
    (19.99, 19.99)
    """
    if _is_scaled_number(value):
        with suppress(*_MISFIT):
            if _WHOLE_NUMBER.fullmatch(str(value["value"])):
                return _scaled(int(value["value"]), value["scale"])
            return decimal_from_base64(value["value"], value["scale"])
    return None


def decimal_from_base64(text: str, scale: Any) -> float | int:
    return decimal_from_bytes(b64decode(text[:_LONGEST_DECIMAL], validate=True), scale)


def decimal_from_bytes(digits: bytes, scale: Any) -> float | int:
    return _scaled(int.from_bytes(digits, signed=True), scale)


def zoneless_time(value: int | str, kind: str) -> str:
    """One of Debezium's `ZONELESS_TIMES` as ISO text, with no zone, so that `time_zone` applies to it.

    Debezium writes what the database's clock showed as if that were UTC.

    >>> zoneless_time(19_723, "Date"), zoneless_time(52_215_000_000, "MicroTime")
    ('2024-01-01T00:00:00', '14:30:15')
    """
    text = value if isinstance(value, str) else _time_in_utc(value, kind)
    return text.removesuffix("Z")


def _time_in_utc(count: int, kind: str) -> str:
    """A count of days, or of parts of a second, as ISO text. One beyond the calendar is "infinity"."""
    if abs(count) >= INFINITY:
        return "infinity"
    try:
        text = iso(int(count * _MICROSECONDS_IN[kind]))
    except OverflowError:
        return "infinity"
    return text.partition("T")[2] if kind.endswith("Time") else text


def _is_scaled_number(value: dict[str, Any]) -> bool:
    return "scale" in value and value.keys() - {"precision"} == {"scale", "value"}


def _scaled(units: int, scale: Any) -> float | int:
    """A decimal from its digits and its scale. A whole number stays exact, since it may be an id."""
    if not int(scale):
        return units
    return float(Decimal(units).scaleb(-int(scale)))


class _Types(NamedTuple):
    """Reads values as their schemas mean them."""

    reads_times: bool = True
    is_from_debezium: bool = False  # which uses Connect's own types, too, for times that have no zone

    def read(self, value: Any, schema: Any) -> Any:
        """Connect's decimals become numbers, and its times text. A value that does not fit stays."""
        with suppress(*_MISFIT):
            schema = schema or {}
            package, _, kind = schema.get("name", "").rpartition(".")
            if isinstance(value, dict) and _is_scaled_number(value):
                return decimal_from_base64(value["value"], value["scale"])
            if isinstance(value, dict):
                schemas = {field["field"]: field for field in schema.get("fields", ())}
                for name in value:
                    value[name] = self.read(value[name], schemas.get(name))
            elif kind == "Decimal" and isinstance(value, str):
                return decimal_from_base64(value, schema["parameters"]["scale"])
            elif kind in ZONELESS_TIMES and type(value) in (int, str) and self.reads_times:
                if self.is_from_debezium or package == "io.debezium.time":
                    return zoneless_time(value, kind)
                return _time_in_utc(value, kind)
        return value


def _mongo_document(text: str) -> Any:
    """Decode the row of a MongoDB change event.

    MongoDB's connector sends the row as text, in Extended JSON.
    """
    try:
        return _without_mongo_types(msgspec.json.decode(text))
    except (msgspec.MsgspecError, RecursionError, *_MISFIT):
        return None


def _without_mongo_types(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if len(value) == 1:
        ((name, inside),) = value.items()
        if name in _MONGO_SCALARS:
            return _MONGO_SCALARS[name](inside)
        if name == "$date":
            time = _without_mongo_types(inside)
            return iso(time * 1000) if isinstance(time, int) else time
    return {name: _without_mongo_types(inside) for name, inside in value.items()}
