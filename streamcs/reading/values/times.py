"""Columns of times: ISO, epochs, dates as people write them, or a time that is spread over columns."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY, EPOCH, HOUR, MINUTE, SECOND, micros
from streamcs.reading.values.dates import read_date
from streamcs.reading.values.numbers import read_numbers
from streamcs.reading.values.text import GUARDS, as_key, as_text, map_distinct
from streamcs.reading.values.zones import zone_named

# What stands for a value that is no time. Both are far below any real time.
BLANK = -(2**62)
UNREADABLE = BLANK + 1
_EARLIEST = micros(datetime(1700, 1, 1, tzinfo=UTC) - EPOCH)
_LATEST = micros(datetime(9999, 1, 1, tzinfo=UTC) - EPOCH)
_MICROSECONDS_IN = {
    "days": DAY,
    "hours": HOUR,
    "minutes": MINUTE,
    "seconds": SECOND,
    "milliseconds": 1000,
    "microseconds": 1,
    "spreadsheet": DAY,
}
_SPREADSHEET_EPOCH = -25_569 * DAY
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")
_HAS_ZONE = re.compile(r"[T ].*[Z+-]")
_MIDNIGHT_OR_Z = r"(?:[T ]00:00:00(?:\.0+)?|(\d)Z)$"


def read_times(
    columns: Sequence[pa.Array], time_format: str | None, zones: pa.StringArray | None = None
) -> Array:
    """Microseconds since the epoch, or `BLANK` or `UNREADABLE`.

    `zones` names a zone for each row, which applies if its time has none. Without them that is UTC.
    """
    column = joined(columns)
    if zones is not None and not getattr(column.type, "tz", None):
        return _read_in_zones(as_text(column), zones, time_format)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _in_range(_from_timestamps(column))
    if not _is_pattern(time_format):
        with suppress(pa.ArrowInvalid):
            return _read_all_at_once(column, time_format)
    return _in_range(map_distinct(as_text(column), lambda text: _read_time(text, time_format), np.int64))


def read_other_times(column: pa.Array, time_format: str | None, zones: pa.StringArray | None = None) -> Array:
    """A second column of times, which need not be written as the transactions' own times are."""
    times = read_times([column], time_format, zones)
    unread = np.flatnonzero(times == UNREADABLE)
    if time_format and len(unread):
        their_zones = None if zones is None else zones.take(unread)
        times[unread] = read_times([column.take(unread)], None, their_zones)
    return times


def is_time(times: Array) -> Array:
    """Whether each is neither `BLANK` nor `UNREADABLE`."""
    return np.asarray(times > UNREADABLE)


def is_unit(time_format: str | None) -> bool:
    """Whether the format says what a number counts."""
    return time_format in _MICROSECONDS_IN


def joined(columns: Sequence[pa.Array]) -> pa.Array:
    """One column from a date's and those of the time of day."""
    if len(columns) == 1:
        return columns[0]
    # A spreadsheet stores a date as a midnight, and Debezium ends one with Z.
    date = pc.replace_substring_regex(as_key(columns[0]), _MIDNIGHT_OR_Z, r"\1")
    rest = [as_key(column) for column in columns[1:]]
    return pc.binary_join_element_wise(date, *rest, " ")


def _is_pattern(time_format: str | None) -> bool:
    return "%" in (time_format or "")


def _read_all_at_once(column: pa.Array, time_format: str | None) -> Array:
    """The quick way, for a column that is all numbers or all ISO. It raises `ArrowInvalid` for any other."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return _from_numbers(read_numbers(column, "."), time_format)
    if not pa.types.is_string(column.type) or not len(column):
        raise pa.ArrowInvalid
    # A failed cast costs more than a good one, so the first value picks the one to try.
    first = column[0].as_py() or ""
    if first[4:5] != "-":
        return _from_numbers(read_numbers(column.cast(pa.float64()), "."), time_format)
    zone = "UTC" if _HAS_ZONE.search(first) else None
    return _in_range(_from_timestamps(column.cast(pa.timestamp("us", zone))))


def _read_in_zones(texts: pa.StringArray, zones: pa.StringArray, time_format: str | None) -> Array:
    def read(pair: str) -> int:
        text, _, zone = pair.rpartition("\n")
        return _read_time(text, time_format, zone)

    pairs = pc.binary_join_element_wise(texts, zones, "\n")
    return _in_range(map_distinct(pairs, read, np.int64))


def _from_timestamps(column: pa.Array) -> Array:
    zone = getattr(column.type, "tz", None)
    times = column.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
    if times.null_count:
        times = times.fill_null(BLANK)
    return np.asarray(times.to_numpy())


def _from_numbers(numbers: Array, time_format: str | None) -> Array:
    unit: Array | int | None = _MICROSECONDS_IN.get(time_format or "")
    if unit is None:  # an epoch's size tells seconds, milliseconds, microseconds and nanoseconds apart
        size = np.abs(numbers)
        unit = np.select([size < 1e11, size < 1e14, size < 1e17], [SECOND, 1000, 1], 0.001)
    with np.errstate(over="ignore"):
        times = numbers * unit
    if time_format == "spreadsheet":  # whose fractions of a day are good to a hundredth of a second
        times = np.round(times.clip(-1e18, 1e18) + _SPREADSHEET_EPOCH, -4)
    is_in_range = (times >= _EARLIEST) & (times < _LATEST)
    whole_times = np.where(is_in_range, np.rint(times), 0).astype(np.int64)
    return np.where(is_in_range, whole_times, np.where(np.isnan(numbers), BLANK, UNREADABLE))


def _in_range(times: Array) -> Array:
    is_in_range = (times >= _EARLIEST) & (times < _LATEST)
    return np.where(is_in_range | (times == BLANK), times, UNREADABLE)


def _read_time(text: str, time_format: str | None, zone_name: str = "UTC") -> int:
    text = text.strip(GUARDS)
    if not text:
        return BLANK
    zone = zone_named(zone_name)
    try:
        if time_format and _is_pattern(time_format):
            moment = datetime.strptime(text, time_format)
        elif _NUMBER.fullmatch(text):
            number = float(text.replace(",", "."))
            time = int(_from_numbers(np.array([number]), time_format)[0])
            if time_format != "spreadsheet" or time == UNREADABLE:  # only a spreadsheet counts local days
                return time
            moment = np.datetime64(time, "us").item()
        else:
            moment = read_date(text, time_format, zone)
        if not moment.tzinfo:
            if zone is None:
                return UNREADABLE
            moment = moment.replace(tzinfo=zone)
        return micros(moment - EPOCH)
    except (ValueError, KeyError, ArithmeticError):
        return UNREADABLE
