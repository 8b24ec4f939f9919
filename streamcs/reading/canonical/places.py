"""Looks IP addresses up in the user's own files of MaxMind's format. Nothing is fetched."""

from contextlib import suppress
from functools import cache
from typing import Any

from streamcs.errors import InputError

# Where MaxMind, DB-IP and IPinfo keep each, in that order.
_PATHS = {
    "country": (("country", "iso_code"), ("registered_country", "iso_code"), ("country_code",), ("country",)),
    "owner": (("autonomous_system_organization",), ("isp",), ("as_name",), ("name",)),
}
PARTS = tuple(_PATHS)


def look_up(address: str, part: str, files: tuple[str, ...]) -> str:
    """An address's "country" or "owner", from the first file that has it, or else a blank."""
    for file in files:
        reader = opened(file)
        record = None
        with suppress(ValueError):  # it is no address, or is IPv6 in a file without any
            record = reader.get(address)
        for path in _PATHS[part]:
            if found := _text_at(path, record):
                return found
    return ""


@cache
def opened(file: str) -> Any:
    try:
        import maxminddb
    except ImportError:
        raise InputError("The geoip setting needs: pip install 'streamcs[geoip]'") from None
    try:
        return maxminddb.open_database(file)
    except (OSError, ValueError, maxminddb.InvalidDatabaseError):
        raise InputError(f"Cannot read {file}, which geoip names, as a MaxMind database.") from None


def _text_at(path: tuple[str, ...], record: Any) -> str:
    for key in path:
        record = record.get(key) if isinstance(record, dict) else None
    return record if isinstance(record, str) else ""
