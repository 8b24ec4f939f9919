"""Times as people write them: ISO, epochs, day-first, month-first, or spread over columns."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY, EPOCH, HOUR, MINUTE, SECOND, micros
from streamcs.reading.values.numbers import read_numbers
from streamcs.reading.values.text import as_key, as_text, map_distinct

BLANK, UNREADABLE = -(2**62), -(2**62) + 1
_EARLIEST, _LATEST = (micros(datetime(year, 1, 1, tzinfo=UTC) - EPOCH) for year in (1700, 9999))
_UNITS = {
    "days": DAY,
    "hours": HOUR,
    "minutes": MINUTE,
    "seconds": SECOND,
    "milliseconds": 1000,
    "microseconds": 1,
    "spreadsheet": DAY,
}
_SPREADSHEET_EPOCH = -25_569 * DAY
_DATE = re.compile(r"(\d{1,4})[-/. ]+(\d{1,2})[-/. ]+(\d{1,4})\.?(?:[T ,]+(.+))?")
_MONTH_NAME = re.compile(r"(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.IGNORECASE)
_NAMED_ZONE = re.compile(r"(.+?) ?(?:\[([\w/+:-]+)\]| ([A-Za-z]+/[\w/+-]+))")
_DOTTED_CLOCK = re.compile(r"(?<=\d\d)[- ](\d\d?)\.(\d\d)\.(\d\d)(?:[.,](\d+))?(?![\d.])")
_ZONE_HOURS = {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "EST": -5, "EDT": -4, "PST": -8, "PDT": -7}


def read_times(columns: Sequence[pa.Array], time_format: str | None) -> Array:
    """Microseconds since the epoch. A time without a zone is UTC."""
    column = joined(columns)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _in_range(_from_timestamps(column))
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        if "%" not in (time_format or ""):
            return _from_numbers(read_numbers(column, "."), time_format)
    elif pa.types.is_string(column.type) and "%" not in (time_format or ""):
        # A failed cast costs more than a good one, so the first value picks the one to try.
        first = (column[0].as_py() or "") if len(column) else ""
        with suppress(pa.ArrowInvalid):
            if first[4:5] != "-":
                return _from_numbers(read_numbers(column.cast(pa.float64()), "."), time_format)
            zone = "UTC" if re.search(r"[T ].*[Z+-]", first) else None
            return _in_range(_from_timestamps(column.cast(pa.timestamp("us", zone))))
    return _in_range(map_distinct(as_text(column), lambda text: _read_time(text, time_format), np.int64))


def read_other_times(column: pa.Array, time_format: str | None) -> Array:
    """A second column of times need not be written as the first is."""
    times = read_times([column], time_format)
    if time_format and (unread := np.flatnonzero(times == UNREADABLE)).size:
        times[unread] = read_times([column.take(unread)], None)
    return times


def joined(columns: Sequence[pa.Array]) -> pa.Array:
    if len(columns) == 1:
        return columns[0]
    # A spreadsheet stores a date as a midnight.
    date = pc.replace_substring_regex(as_key(columns[0]), r"[T ]00:00:00(\.0+)?$", "")
    return pc.binary_join_element_wise(date, *map(as_key, columns[1:]), " ")


def date_parts(text: str) -> tuple[str, ...] | None:
    """The three numbers of a date whose year does not come first, so that their order is open."""
    match = _DATE.fullmatch(text)
    return match.groups()[:3] if match and len(match[1]) <= 2 else None


def _from_timestamps(column: pa.Array) -> Array:
    stamps = column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False).cast(pa.int64())
    return np.asarray((stamps.fill_null(BLANK) if stamps.null_count else stamps).to_numpy())


def _from_numbers(numbers: Array, time_format: str | None) -> Array:
    size = np.abs(numbers)
    plainly = np.where(size < 1e11, SECOND, np.where(size < 1e14, 1000, np.where(size < 1e17, 1, 0.001)))
    with np.errstate(over="ignore"):
        times = numbers * _UNITS.get(time_format or "", plainly)
    if time_format == "spreadsheet":
        times = np.round(times.clip(-1e18, 1e18) + _SPREADSHEET_EPOCH, -4)
    times = np.where((times >= _EARLIEST) & (times < _LATEST), np.rint(times), 0.0 + BLANK).astype(np.int64)
    return np.where((times == BLANK) & ~np.isnan(numbers), UNREADABLE, times)


def _in_range(times: Array) -> Array:
    return np.where((times == BLANK) | ((times >= _EARLIEST) & (times < _LATEST)), times, UNREADABLE)


def _read_time(text: str, time_format: str | None) -> int:
    if not text:
        return BLANK
    try:
        if time_format and "%" in time_format:
            moment = datetime.strptime(text, time_format)
        elif re.fullmatch(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?", text):
            return int(_from_numbers(np.array([float(text.replace(",", "."))]), time_format)[0])
        else:
            moment = _read_date(" ".join(text[:100].split()), time_format)
        return micros((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - EPOCH)
    except (ValueError, KeyError, ArithmeticError):
        return UNREADABLE


def _read_date(text: str, order: str | None) -> datetime:
    if named := _NAMED_ZONE.fullmatch(text):  # as Java and Oracle end a time
        moment = _read_date(named[1], order)
        return (
            moment
            if moment.tzinfo
            else moment.replace(tzinfo=ZoneInfo(_zones()[(named[2] or named[3]).lower()]))
        )
    text = _DOTTED_CLOCK.sub(lambda clock: f" {clock[1]}:{clock[2]}:{clock[3]}.{(clock[4] or '0')[:6]}", text)
    if match := _DATE.fullmatch(text):
        first, second, third, clock = match.groups()
        if len(first) > 2:
            year, month, day = first, second, third
        elif order in ("day-first", "month-first"):
            year, (day, month) = third, (first, second) if order == "day-first" else (second, first)
        else:
            raise ValueError("the order of day and month is not known")
        century = 0 if len(year) > 2 else 2000 if int(year) < 70 else 1900
        clock = re.sub(r"^(\d\d?) (\d\d?)(?: (\d\d?))?$", _clock_of_columns, clock or "00:00")
        text = f"{int(year) + century:04}-{int(month):02}-{int(day):02} {clock}"
        datetime.fromisoformat(text[:10])  # an impossible date fails here, and is never swapped round
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if not match and not _MONTH_NAME.search(text):
        raise ValueError("not a date")
    # dateutil fills a missing part from the default, so two defaults reveal one.
    one, other = (
        parser.parse(text, default=datetime(year, 1, year % 2 + 1), tzinfos=_zone) for year in (2000, 2001)
    )
    if one != other:
        raise ValueError("an incomplete date")
    return one


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def _clock_of_columns(match: re.Match[str]) -> str:
    return ":".join(part.zfill(2) for part in match.groups("0"))


def _zone(name: str | None, offset: int | None) -> int | None:
    if offset is None and name and name not in _ZONE_HOURS:
        raise ValueError("an unknown time zone")
    return offset if offset is not None else _ZONE_HOURS[name] * 3600 if name else None
