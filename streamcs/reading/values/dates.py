"""One date and time of day, in words or digits, as people and programs write it."""

import re
from contextlib import suppress
from datetime import datetime, tzinfo
from typing import NamedTuple

from dateutil import parser

from streamcs.reading.values.zones import zone_named

_LONGEST = 100
_NUMERIC_DATE = re.compile(r"(\d{1,4})[-/. ]+(\d{1,2})[-/. ]+(\d{1,4})\.?(?:[T ,]+(.+))?")
_MONTH_NAME = re.compile(r"(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.IGNORECASE)
_REGION_AT_THE_END = re.compile(r"(.+?) ?(?:\[([\w/+:-]+)\]| ([A-Za-z]+/[\w/+-]+))")  # Java and Oracle
_REMARK_AFTER_AN_OFFSET = re.compile(r"(?<=[-+]\d{4}) \([^()]*\)$")  # JavaScript
_DATE_WITH_A_ZONE = re.compile(r"^(\d{4}-\d\d-\d\d)(Z|[-+]\d\d:\d\d)$")  # Debezium and XML
_DOTTED_CLOCK = re.compile(r"(?<=\d\d)[- ](\d\d?)\.(\d\d)\.(\d\d)(?:[.,](\d+))?(?![\d.])")  # Oracle and Db2
_CLOCK_FROM_COLUMNS = re.compile(r"^(\d\d?) (\d\d?)(?: (\d\d?))?$")
_OFFSET_AFTER_A_NAME = re.compile(
    r"(?P<clock>:\d\d(?:[.,]\d+)?(?:\ ?[AP]M)?) \ ? (?![AP]M)[A-Z]{1,5} \ ?"
    r"(?P<sign>[-+]) (?P<hours>\d\d?) (?::?(?P<minutes>\d\d))? (?!\d)",
    re.VERBOSE | re.IGNORECASE,
)


class DayAndMonth(NamedTuple):
    """The first two numbers of a date whose year comes last. Either may be the day."""

    first: int
    second: int


def day_and_month(text: str) -> DayAndMonth | None:
    """The first two numbers of a date in digits, or None if it is no such date or its year comes first."""
    match = _NUMERIC_DATE.fullmatch(text)
    if not match or len(match[1]) > 2:
        return None
    return DayAndMonth(int(match[1]), int(match[2]))


def read_date(text: str, order: str | None, local_zone: tzinfo | None = None) -> datetime:
    """Read one date. Raises `ValueError` for what is no date, or could be several.

    `order` is "day-first" or "month-first". `local_zone` settles an abbreviation such as CST, and is not
    otherwise applied.

    >>> read_date("1 Nov 2024 10:00 UTC+05:30", None).isoformat()
    '2024-11-01T10:00:00+05:30'
    """
    text = " ".join(text[:_LONGEST].split())
    if with_region := _REGION_AT_THE_END.fullmatch(text):
        moment = read_date(with_region[1], order)
        return moment if moment.tzinfo else moment.replace(tzinfo=_zone(with_region[2] or with_region[3]))
    text = _in_usual_punctuation(text)
    if numeric := _NUMERIC_DATE.fullmatch(text):
        text = _with_the_year_first(numeric, order)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if not numeric and not _MONTH_NAME.search(text):
        raise ValueError("not a date")
    return _read_with_dateutil(text, local_zone)


def _in_usual_punctuation(text: str) -> str:
    text = text.replace("−", "-")
    text = _REMARK_AFTER_AN_OFFSET.sub("", text)
    text = _DATE_WITH_A_ZONE.sub(r"\1T00:00\2", text)
    text = _DOTTED_CLOCK.sub(_clock_with_colons, text)
    # dateutil reads UTC+5 as POSIX does, five hours behind UTC. People mean five hours ahead.
    return _OFFSET_AFTER_A_NAME.sub(_clock_with_a_bare_offset, text)


def _clock_with_colons(match: re.Match[str]) -> str:
    hour, minute, second, fraction = match.groups("0")
    return f" {hour}:{minute}:{second}.{fraction[:6]}"


def _clock_with_a_bare_offset(match: re.Match[str]) -> str:
    minutes = match["minutes"] or "00"
    return f"{match['clock']} {match['sign']}{match['hours'].zfill(2)}:{minutes}"


def _with_the_year_first(numeric: re.Match[str], order: str | None) -> str:
    first, second, third, clock = numeric.groups()
    if len(first) > 2:
        year, month, day = first, second, third
    elif order == "day-first":
        day, month, year = first, second, third
    elif order == "month-first":
        month, day, year = first, second, third
    else:
        raise ValueError("the order of day and month is not known")
    full_year = int(year)
    if len(year) <= 2:
        full_year += 2000 if full_year < 70 else 1900
    # An impossible date fails here, before dateutil can swap its day and month.
    date = datetime(full_year, int(month), int(day)).date()
    clock = clock or "00:00"
    if from_columns := _CLOCK_FROM_COLUMNS.fullmatch(clock):
        clock = ":".join(part.zfill(2) for part in from_columns.groups("0"))
    return f"{date.isoformat()} {clock}"


def _read_with_dateutil(text: str, local_zone: tzinfo | None) -> datetime:
    def zone_of(name: str | None, offset: int | None) -> tzinfo | int | None:
        if offset is not None or not name:
            return offset
        return _local_offset(name, local_zone) or _zone(name)

    # dateutil fills a missing part from the default, so two defaults reveal that one is missing.
    moment = parser.parse(text, default=datetime(2000, 1, 1), tzinfos=zone_of)
    again = parser.parse(text, default=datetime(2001, 1, 2), tzinfos=zone_of)
    if moment != again:
        raise ValueError("an incomplete date")
    return moment


def _local_offset(abbreviation: str, local_zone: tzinfo | None) -> int | None:
    """The seconds ahead of UTC, if the local zone has this abbreviation in winter or in summer."""
    for month in (1, 7):
        moment = datetime(2024, month, 1, tzinfo=local_zone)
        offset = moment.utcoffset()
        if offset is not None and moment.tzname() == abbreviation:
            return int(offset.total_seconds())
    return None


def _zone(name: str) -> tzinfo:
    zone = zone_named(name)
    if zone is None:
        raise ValueError("an unknown time zone")
    return zone
