"""Time zones as exports name them: Europe/Oslo, PST, UTC+05:30 or Pacific Time (US & Canada)."""

import re
from datetime import timedelta, timezone, tzinfo
from functools import cache, lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from streamcs.schema import WORD_START

# CST, CDT and IST are left out, because each stands for several zones.
_HOURS_AHEAD = {
    "UTC": 0,
    "UT": 0,
    "GMT": 0,
    "Z": 0,
    "WET": 0,
    "WEST": 1,
    "BST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "MSK": 3,
    "SAST": 2,
    "SGT": 8,
    "HKT": 8,
    "JST": 9,
    "KST": 9,
    "BRT": -3,
    "AWST": 8,
    "ACST": 9.5,
    "ACDT": 10.5,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
    "EST": -5,
    "EDT": -4,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "AKST": -9,
    "AKDT": -8,
    "HST": -10,
}
# As Square, and other programs that are written in Rails, name them.
_REGIONS = {
    "eastern time (us & canada)": "America/New_York",
    "central time (us & canada)": "America/Chicago",
    "mountain time (us & canada)": "America/Denver",
    "pacific time (us & canada)": "America/Los_Angeles",
    "atlantic time (canada)": "America/Halifax",
}
_OFFSET = re.compile(r"(?:UTC|GMT)? ?(?P<sign>[-+−])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?", re.I)
# In a column's name, each of these stands for a region's clocks about as often as for one offset.
_ABBREVIATIONS = {*_HOURS_AHEAD, "CST", "CDT", "IST", "ET", "CT", "MT", "PT"} - {"UTC", "UT", "GMT", "Z"}
_ZONES_IN_A_NAME = (
    re.compile(rf"{WORD_START}((?i:UTC|GMT)(?: ?[-+−]\d[\d:]*)?)(?![a-z])"),
    re.compile(r"[(\[]([^\[\]]+)[)\]]$"),
    re.compile(rf"{WORD_START}((?i:{'|'.join(sorted(_ABBREVIATIONS))}))$"),
)


class ZonedName(NamedTuple):
    """A column's name, parted from the zone that is written in it."""

    rest: str
    zone: str  # blank if there is none

    @property
    def sure_zone(self) -> str | None:
        """The zone, unless it is an abbreviation such as PST, which does not say if summer time applies."""
        return self.zone if self.zone and self.zone.upper() not in _ABBREVIATIONS else None


@lru_cache(1024)
def zone_in_name(column: str) -> ZonedName:
    """Find the zone in a column's name.

    >>> zone_in_name("Time(UTC+8)").zone, zone_in_name("paid_pst").zone, zone_in_name("outcome").zone
    ('UTC+8', 'pst', '')
    """
    for pattern in _ZONES_IN_A_NAME:
        match = pattern.search(column)
        if match and (match[1].upper() in _ABBREVIATIONS or zone_named(match[1])):
            return ZonedName(column[: match.start()] + column[match.end() :], match[1])
    return ZonedName(column, "")


@lru_cache(1024)
def zone_named(name: str) -> tzinfo | None:
    """The zone, or None if the name is unknown or could mean several.

    >>> zone_named("GMT+9"), zone_named("CST")
    (datetime.timezone(datetime.timedelta(seconds=32400)), None)
    """
    if name.upper() in _HOURS_AHEAD:
        return timezone(timedelta(hours=_HOURS_AHEAD[name.upper()]))
    if offset := _OFFSET.fullmatch(name):
        ahead = timedelta(hours=int(offset["hours"]), minutes=int(offset["minutes"] or 0))
        return timezone(ahead if offset["sign"] == "+" else -ahead)
    region = _regions().get(name.lower())
    return ZoneInfo(region) if region else None


@cache
def _regions() -> dict[str, str]:
    """The time zone database's names, by each name in lower case and by each city."""
    names = sorted(name for name in available_timezones() if "/" in name)
    cities = [name for name in names if not name.startswith(("Etc/", "US/", "Canada/", "Brazil/"))]
    by_city = {name.rpartition("/")[2].replace("_", " ").lower(): name for name in cities}
    return by_city | {name.lower(): name for name in names} | _REGIONS
