"""Tells by their values which columns hold times, and which of those are only forms of one another."""

import re

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY, HOUR, MINUTE
from streamcs.reading.inference.feature_kinds import OF_A_PAYMENT
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values import times
from streamcs.reading.values.dates import day_and_month
from streamcs.reading.values.zones import zone_in_name
from streamcs.schema import plain, setting_for

_LIKE_A_TIME = re.compile(r"^[-+]?[\d.,eE+]+$|\d+\D+\d+\D+\d|\d{4}")


def holds_times(sample: Sample, name: str) -> bool:
    """Whether a column holds times, in some format, which a setting may have to name."""
    values = sample.distinct(name, most=50)
    return (
        sum(bool(_LIKE_A_TIME.search(value)) and not _is_time_of_day(value) for value in values)
        > len(values) / 2
    )


def distinct_times(columns: list[str], spread: list[str], sample: Sample) -> list[str]:
    """The settings that these columns, and those that a time is `spread` over, could give for the time.

    Where all give one moment in several forms, as a timestamp and its date do, only the most exact remains.
    """
    options = [[name] for name in columns if name not in spread] + ([spread] if spread else [])
    for order in ("day-first", "month-first"):
        read = [times.read_times([sample.fields[name][:200] for name in some], order) for some in options]
        if len(options) > 1 and _are_one_moment(np.array(read)):
            exactness = [
                (bool((moments % DAY).any()), any(zone_in_name(name).sure_zone for name in some))
                for some, moments in zip(options, read, strict=True)
            ]
            options = [options[exactness.index(max(exactness))]]
    return [setting_for(*some) for some in options]


def _are_one_moment(readings: Array) -> bool:
    """Whether the readings, which have a row for each column, differ only by zones and by lacking a clock."""
    readings = readings[:, times.is_time(readings).all(axis=0)]
    if not readings.size:
        return False
    is_date = ~(readings % DAY).any(axis=1)
    exact = readings if is_date.all() else readings[~is_date]
    minutes_apart = exact // MINUTE - exact[0] // MINUTE
    are_zones_apart = (np.abs(exact - exact[0]) < DAY) & (minutes_apart % 15 == 0)
    is_its_date = np.abs(readings[is_date] + 12 * HOUR - exact[0]) < DAY
    return bool(are_zones_apart.all() and is_its_date.all())


def time_over_several_columns(columns: list[str], sample: Sample) -> list[str]:
    """A date, or a year, a month and a day, with the time of day in columns of its own."""
    by_part = {re.sub(f"^{OF_A_PAYMENT}", "", plain(zone_in_name(name).rest)): name for name in columns}
    parts = ["date"] if "date" in by_part else ["year", "month", "day"]
    if any(part not in by_part for part in parts):
        return []
    if "time" in by_part:
        if not all(_is_time_of_day(value) for value in sample.distinct(by_part["time"], most=20)):
            return []
        parts.append("time")
    elif "hour" in by_part and "minute" in by_part:
        parts += [part for part in ("hour", "minute", "second") if part in by_part]
    return [by_part[part] for part in parts] if len(parts) > 1 else []


def _is_time_of_day(text: str) -> bool:
    return bool(re.match(r"\d\d?:\d", text)) or (":" in text and not day_and_month(text) and len(text) < 16)
