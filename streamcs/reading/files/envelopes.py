"""Takes a row out of what Kafka Connect and Debezium wrap it in."""

from base64 import b64decode
from contextlib import suppress
from decimal import Decimal
from typing import Any

from streamcs.columns.units import DAY, iso

# A record with none of these fields has no envelope.
SIGNS = ("payload", "after", "before", "__op", "__deleted")
PATHS = ("payload.", "after.")
_CHANGES = {"c": "", "r": "", "u": "update", "d": "delete", "t": "delete"}  # r is a snapshot's row
_MICROSECONDS = {"Date": DAY, "Timestamp": 1000, "MicroTimestamp": 1, "NanoTimestamp": 0.001}


def opened(record: dict[str, Any], *, reads_times: bool = True) -> tuple[Any, str | None]:
    """The row, and what kind of change it is: "" for a new row, and None if this is no change event.

    >>> opened({"op": "c", "before": None, "after": {"amount": {"scale": 2, "value": "B9A="}}})
    ({'amount': 20.0}, '')
    """
    if record.keys() == {"schema", "payload"} and isinstance(record["payload"], dict | None):
        if record["payload"] is None:
            return None, "tombstone"
        record["payload"] = record = typed(record["payload"], record.pop("schema"), reads_times)
    elif isinstance(inside := record.get("payload"), dict) and len(record) == 1:
        record = inside if "op" in inside else record
    if (change := _CHANGES.get(str(record.get("op")))) is not None and record.keys() & {"before", "after"}:
        return typed(record.get("after")), change
    if str(record.get("__deleted")).lower() == "true":  # as ExtractNewRecordState marks them
        return record, "delete"
    return record, _CHANGES.get(str(record.get("__op")))


def typed(value: Any, schema: Any = None, reads_times: bool = True) -> Any:
    """Decimals become numbers and times text, in place. A value that does not fit its schema stays."""
    with suppress(ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
        schema = schema or {}
        kind = schema.get("name", "").rpartition(".")[2]
        if isinstance(value, dict) and value.keys() - {"precision"} == {"scale", "value"}:
            return _decimal(value["value"], value["scale"])
        if isinstance(value, dict):
            schemas = {one["field"]: one for one in schema.get("fields", ())}
            value |= {name: typed(one, schemas.get(name), reads_times) for name, one in value.items()}
        elif kind == "Decimal" and isinstance(value, str):
            return _decimal(value, schema["parameters"]["scale"])
        elif kind in _MICROSECONDS and type(value) is int and reads_times:
            return iso(int(value * Decimal(str(_MICROSECONDS[kind]))))
    return value


def _decimal(text: str, scale: Any) -> float | int:
    """A whole one stays exact, since it may be an id."""
    units = int.from_bytes(b64decode(text[:200], validate=True), signed=True)
    return float(Decimal(units).scaleb(-int(scale))) if int(scale) else units
