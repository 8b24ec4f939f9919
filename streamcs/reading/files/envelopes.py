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
_MICROSECONDS_IN = {
    "Date": Decimal(DAY),
    "Timestamp": Decimal(1000),
    "MicroTimestamp": Decimal(1),
    "NanoTimestamp": Decimal("0.001"),
}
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
    change: str | None  # "insert", "update", "delete" or "tombstone", or None if it is no change event


def opened(record: dict[str, Any], *, reads_times: bool = True) -> Opened:
    """The row in a record. Decimals, and with `reads_times` times, are also read in the record itself.

    >>> opened({"op": "c", "before": None, "after": {"amount": {"scale": 2, "value": "B9A="}}})
    Opened(row={'amount': 20.0}, change='insert')
    """
    payload = record.get("payload")
    if record.keys() == {"schema", "payload"} and isinstance(payload, dict | None):
        if payload is None:
            return Opened(None, "tombstone")
        record = _typed(payload, record.pop("schema"), reads_times)
    elif len(record) == 1 and isinstance(payload, dict) and "op" in payload:
        record = payload
    if not isinstance(record, dict):
        return Opened(None, None)

    change = _CHANGES.get(str(record.get("op")))
    if change and ("before" in record or "after" in record):
        if isinstance(record.get("after"), str):
            record["after"] = _mongo_document(record["after"])
        return Opened(_typed(record.get("after"), None, reads_times), change)
    # Debezium's ExtractNewRecordState flattens an event, and marks it with these fields.
    if str(record.get("__deleted")).lower() == "true":
        return Opened(record, "delete")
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


def time_from_connect(count: int, kind: str) -> str | int:
    """A count of days, or of parts of a second, as ISO text. One beyond the calendar stays as it is."""
    try:
        return iso(int(count * _MICROSECONDS_IN[kind]))
    except OverflowError:
        return count


def _is_scaled_number(value: dict[str, Any]) -> bool:
    return "scale" in value and value.keys() - {"precision"} == {"scale", "value"}


def _scaled(units: int, scale: Any) -> float | int:
    """A decimal from its digits and its scale. A whole number stays exact, since it may be an id."""
    if not int(scale):
        return units
    return float(Decimal(units).scaleb(-int(scale)))


def _typed(value: Any, schema: Any, reads_times: bool) -> Any:
    """A value as its schema means it.

    Connect's decimals become numbers, and its times text. A value that does not fit its schema stays.
    """
    with suppress(*_MISFIT):
        schema = schema or {}
        kind = schema.get("name", "").rpartition(".")[2]
        if isinstance(value, dict) and _is_scaled_number(value):
            return decimal_from_base64(value["value"], value["scale"])
        if isinstance(value, dict):
            schemas = {field["field"]: field for field in schema.get("fields", ())}
            for name in value:
                value[name] = _typed(value[name], schemas.get(name), reads_times)
        elif kind == "Decimal" and isinstance(value, str):
            return decimal_from_base64(value, schema["parameters"]["scale"])
        elif kind in _MICROSECONDS_IN and type(value) is int and reads_times:
            return time_from_connect(value, kind)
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
