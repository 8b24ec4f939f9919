"""Inside streamcs a time is whole microseconds since the epoch, in UTC."""

from datetime import UTC, datetime, timedelta

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
# Far beyond any real time, yet safe to add a duration to.
NEVER = 2**61
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def micros(duration: timedelta) -> int:
    return duration // timedelta(microseconds=1)


def moment(time: int) -> datetime:
    """A time as Python has it."""
    return EPOCH + timedelta(microseconds=int(time))


def iso(time: int) -> str:
    """A time as text, such as 2024-06-01T12:00:00Z."""
    return moment(time).isoformat().replace("+00:00", "Z")
