"""Refuses the amounts and times of a change event that only its schema could explain."""

import re
from typing import Any, NamedTuple

from streamcs.reading.files.envelopes import INFINITY
from streamcs.reading.values.times import is_unit
from streamcs.schema import columns_in
from streamcs.settings import Settings

_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}(?:[A-Za-z0-9+/][A-Za-z0-9+/=]|==)")
_MOST_DAYS = 3_000_000  # which reach the year 9999, and as seconds only February 1970
_NO_SCALE = (
    "is a decimal in base64, whose scale is only in the schema "
    "(set the converter's schemas.enable to true, or Debezium's decimal.handling.mode to string)"
)
_READ_THE_SCHEMA = "set the converter's schemas.enable to true, and name the field as in the row"
_NO_UNIT = f"is a count of days or of another unit ({_READ_THE_SCHEMA}, or else set time_format to its unit)"
_NO_ZONE = (
    "is a count that may be in UTC or in time_zone "
    f"({_READ_THE_SCHEMA}, or if it is in UTC set time_format to its unit)"
)


class Doubt(NamedTuple):
    reason: str
    detail: str


class Schemaless:
    """Judges the rows of change events whose schema was left out, or was not used."""

    def __init__(self, settings: Settings, has_registry: bool = False) -> None:
        """A registry's schemas have made text of the times that lack a zone, so a count is in UTC."""
        self._amount = settings.amount or "amount"
        self._times = columns_in(settings.time or "time")
        self._ages = () if settings.time_format == "days" else settings.ages
        self._knows_unit = is_unit(settings.time_format)
        self._has_zone = not has_registry and (settings.time_zone or "UTC").upper() not in ("UTC", "GMT")
        self._amounts_are_base64 = False

    def doubt_of_amount(self, row: dict[str, Any]) -> Doubt | None:
        """Base64 can pass for money: 821.69 is written AUD5, and -26,297.63 is written 1999."""
        amount = row.get(self._amount)
        if not isinstance(amount, str):
            return None
        if not _BASE64.fullmatch(amount):
            self._amounts_are_base64 = False
        elif not amount.isdigit():  # digits alone are whatever the amount before them was
            self._amounts_are_base64 = True
        return Doubt("bad_amount", f"{self._amount} {_NO_SCALE}") if self._amounts_are_base64 else None

    def doubt_of_time(self, row: dict[str, Any]) -> Doubt | None:
        """Debezium writes a date as days, and a timestamp that has no zone as if it were in UTC."""
        for name in self._times:
            count = row.get(name)
            if type(count) is not int or name.startswith("__"):  # __ts_ms is the connector's own, in UTC
                continue
            if abs(count) >= INFINITY:
                return Doubt("bad_time", f"{name} is infinity")
            if abs(count) < _MOST_DAYS and not self._knows_unit:
                return Doubt("bad_time", f"{name} {_NO_UNIT}")
            if self._has_zone and not self._knows_unit:
                return Doubt("bad_time", f"{name} {_NO_ZONE}")
        return None

    def doubtful_ages(self, row: dict[str, Any]) -> list[str]:
        """The ages that seem to be counts of days. A payment still deserves a decision without them."""
        counts = [name for name in self._ages if type(row.get(name)) is int]
        return [name for name in counts if abs(row[name]) < _MOST_DAYS]
