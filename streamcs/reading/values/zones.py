"""Time zones as exports name them: Europe/Oslo, PST, UTC+05:30 or Pacific Time (US & Canada)."""

import re
from datetime import timedelta, timezone, tzinfo
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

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
