"""Settles how a source writes its times, and in which zone, or says why it cannot."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.errors import InputError, listed
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values import times
from streamcs.reading.values.dates import day_and_month
from streamcs.reading.values.text import as_key, matches
from streamcs.reading.values.zones import zone_in_name, zone_named
from streamcs.schema import columns_in, plain, spelled_like
from streamcs.settings import Settings

_YEAR_LAST = r"^\d\d?[-/. ]+\d\d?[-/. ]+\d"
_COMPACT_PATTERNS = ("%Y%m%d", "%Y%m%d%H%M%S", "%Y%m%d%H%M")
_SPREADSHEET_DAY = r"^[34]\d{4}([.,]\d+)?$"
_ZONE_COLUMN = re.compile(
    r"(tx|txn|transaction|event|payment|order)?(timezone|tz)(name|id|offset)?|utcoffset"
)


def find_time_format(texts: pa.StringArray, name: str, if_in_doubt: str | None = None) -> str | None:
    """The `time_format` that a column needs, or None if it can be read without one."""
    refuse_swapped_dates(texts, name)
    values = texts.unique()
    values = values.filter(pc.not_equal(values, ""))
    if not len(values):
        return None
    year_last = values.filter(matches(values, _YEAR_LAST)).to_pylist()
    if len(year_last) * 100 > len(values) and (order := _order_of_day_and_month(year_last, name)):
        return order
    if matches(values, r"^\d{8,14}$").all():
        for pattern in _COMPACT_PATTERNS:
            if all(_fits(text, pattern) for text in values.to_pylist()):
                return pattern
    if not matches(values, _SPREADSHEET_DAY).all():
        return None
    if if_in_doubt in ("spreadsheet", "seconds"):
        return if_in_doubt
    raise InputError(
        f"In {name!r}, {values[0]} could be a spreadsheet's date or a number of seconds. "
        "Set time_format to spreadsheet or seconds (--time-format)."
    )


def refuse_swapped_dates(texts: pa.StringArray, name: str) -> None:
    """Refuse dates that a spreadsheet has damaged.

    A spreadsheet that expects the month first turns 03/11/2024 into March, and leaves 13/11/2024 as text.

    So the column has two forms, which split at the 12th.
    """
    year_last = texts.filter(matches(texts, _YEAR_LAST)).unique().to_pylist()
    left_as_text = [parts for parts in map(day_and_month, year_last) if parts]
    if not left_as_text or any(max(parts) <= 12 for parts in left_as_text):
        return
    converted = _dates_of_a_spreadsheet(texts)
    if not converted or any(date.day > 12 for date in converted):
        return
    # Two exports in different forms may split there too, but then the days belong to the months beside them.
    months = {min(parts) for parts in left_as_text}
    converted_months = {date.month for date in converted}
    if len(converted_months) == 1 and converted_months <= months | {month % 12 + 1 for month in months}:
        return
    raise InputError(
        f"In {name!r}, dates after the 12th are text, such as {year_last[0]}, and the others are in another "
        "form. A spreadsheet has done that, and has swapped their days and months. Use the export as it was "
        "before a spreadsheet opened it."
    )


def find_time_zone(sample: Sample, settings: Settings) -> str | None:
    """The `time_zone` setting: as given, or else a column of zones, if the times lack their own."""
    if settings.time_zone and zone_named(settings.time_zone):
        return settings.time_zone
    if settings.time_zone:
        column = spelled_like(settings.time_zone, sample.fields)
        if not column:
            raise InputError(f"time_zone is {settings.time_zone!r}, which is neither a zone nor a column.")
    else:
        column = _zone_column(sample, settings)
    if column:
        names = as_key(sample.fields[column]).unique().to_pylist()
        unknown = [name for name in names if name and not zone_named(name)]
        if unknown:
            raise InputError(
                f"{column!r} holds {listed(unknown)}, which does not name one time zone. Name the zone of "
                "the times, such as --time-zone America/Chicago or --time-zone UTC."
            )
    else:
        refuse_doubtful_zone(sample, columns_in(settings.time or ""), settings.time_format)
    return column


def refuse_doubtful_zone(sample: Sample, columns: Sequence[str], time_format: str | None) -> None:
    """Ask for the zone of times whose column's name has only an abbreviation of it."""
    for name in columns:
        zoned = zone_in_name(name)
        if zoned.zone and not zoned.sure_zone and _need_a_zone(sample, columns, time_format):
            raise InputError(
                f"{name!r} is in {zoned.zone}, which may be one offset or a region's clocks. Name the zone, "
                "such as --time-zone America/Los_Angeles or --time-zone UTC-8."
            )


def _need_a_zone(sample: Sample, columns: Sequence[str], time_format: str | None) -> bool:
    """Whether a zone changes these times, as it does not for epochs and those with a zone of their own."""
    some = [sample.fields[name][:200] for name in columns]
    in_utc = times.read_times(some, time_format)
    elsewhere = times.read_times(some, time_format, pa.repeat("+01:00", len(in_utc)))
    return not np.array_equal(in_utc, elsewhere)


def _zone_column(sample: Sample, settings: Settings) -> str | None:
    has_other_use = {*settings.ignore, *settings.categories, *settings.numbers, *settings.entity}
    columns = [
        name for name in sample.fields if _ZONE_COLUMN.fullmatch(plain(name)) and sample.distinct(name)
    ]
    time = columns_in(settings.time or "")
    if len(columns) != 1 or columns[0] in has_other_use or any(zone_in_name(name).sure_zone for name in time):
        return None
    return columns[0] if _need_a_zone(sample, time, settings.time_format) else None


def _order_of_day_and_month(texts: list[str], name: str) -> str | None:
    dates = {text: parts for text in texts if (parts := day_and_month(text))}
    if not dates:
        return None
    day_first = sum(first > 12 >= second for first, second in dates.values())
    month_first = sum(second > 12 >= first for first, second in dates.values())
    if max(day_first, month_first) > 20 * min(day_first, month_first):
        return "day-first" if day_first > month_first else "month-first"
    examples = [text for text, (first, second) in dates.items() if first != second] or list(dates)
    raise InputError(
        f"In {name!r}, {examples[0]} could have the day or the month first. "
        "Set time_format to day-first or month-first (--time-format)."
    )


def _fits(text: str, pattern: str) -> bool:
    try:
        moment = datetime.strptime(text, pattern)
    except ValueError:
        return False
    return moment.strftime(pattern) == text and 1970 <= moment.year < 2100


def _dates_of_a_spreadsheet(texts: pa.StringArray) -> list[datetime]:
    """The dates that are written with the year first, or as a spreadsheet's count of days."""
    year_first = pc.utf8_slice_codeunits(texts.filter(matches(texts, r"^\d{4}-\d\d-\d\d")), 0, 10).unique()
    days = pc.utf8_slice_codeunits(texts.filter(matches(texts, _SPREADSHEET_DAY)), 0, 5).unique()
    dates = pc.strptime(year_first, "%Y-%m-%d", "s", error_is_null=True).drop_null().to_pylist()
    return [*dates, *(datetime(1899, 12, 30) + timedelta(days=int(day)) for day in days.to_pylist())]
