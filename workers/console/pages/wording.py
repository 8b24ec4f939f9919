"""Amounts, chances and times as people write them. The templates have these as filters."""

from datetime import UTC, tzinfo

from streamcs.columns.units import DAY, HOUR, MINUTE, SECOND, moment
from streamcs.reading.values.zones import zone_named
from streamcs.records.actions import Action
from streamcs.settings import Settings


def amount(value: float) -> str:
    return f"{round(value, 2) + 0:,.2f}".replace("-", "\N{MINUS SIGN}")


def whole(value: float) -> str:
    return f"{round(value):,}".replace("-", "\N{MINUS SIGN}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def chance(probability: float) -> str:
    """It never rounds to a certainty.

    >>> [chance(probability) for probability in (0.00001, 0.0123, 0.5, 0.999)]
    ['<0.1%', '1.2%', '50%', '>99%']
    """
    if probability < 0.001:
        return "<0.1%"
    if probability > 0.99:
        return ">99%"
    return f"{probability:.1%}" if probability < 0.0995 else f"{probability:.0%}"


def points(contribution: float) -> str:
    """A change in a chance, in percentage points."""
    decimals = 0 if abs(contribution) >= 0.1 else 1 if abs(contribution) >= 0.001 else 3
    return f"{100 * contribution:+.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def span(duration: int) -> str:
    if duration < MINUTE:
        return f"{max(duration, 0) // SECOND} s"
    if duration < 2 * HOUR:
        return f"{duration // MINUTE} min"
    if duration < 2 * DAY:
        return f"{duration // HOUR} hours"
    return f"{duration // DAY:,} days"


def date(time: int, zone: tzinfo) -> str:
    local = moment(time).astimezone(zone)
    return f"{local.day} {local:%b %Y}"


def date_and_time(time: int, zone: tzinfo) -> str:
    return f"{date(time, zone)}, {moment(time).astimezone(zone):%H:%M}"


def titled(name: str) -> str:
    """A column's name at the start of a heading. One as short as `ip` is taken for an abbreviation."""
    return name.upper() if len(name) <= 2 else name[0].upper() + name[1:]


def action(value: int) -> str:
    return Action(value).name.replace("_", " ").capitalize()


def in_url(key: int) -> str:
    """A signed hash, as sixteen hexadecimal digits."""
    return key.to_bytes(8, signed=True).hex()


def name_of_hash(key: int) -> str:
    """What a value goes by where only its hash is known."""
    return f"#{key % 2**64:016x}"[:7]


def zone_of(settings: Settings) -> tzinfo:
    """That of the payments' own times, so that a case agrees with the export that it came from."""
    return zone_named(settings.time_zone or "UTC") or UTC
