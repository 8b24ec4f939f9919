"""Says a feature's value as a person would. None of these rounds a small number down to a zero."""

from collections.abc import Callable

Phrase = Callable[[float], str]

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# Each unit's name and its length in days, longest first.
_UNITS = (("year", 365.25), ("month", 30.44), ("day", 1), ("hour", 1 / 24), ("minute", 1 / 1440))


def number(value: float) -> str:
    return f"{value:,.10g}"


def count_of(one: str, several: str = "") -> Phrase:
    """For counts that fade with time, and so are only about right.

    >>> [count_of("payment")(count) for count in (0, 0.2, 1.2, 14.6)]
    ['no payments', 'next to no payments', 'one payment', 'about 15 payments']
    """
    several = several or f"{one}s"

    def phrase(value: float) -> str:
        if value <= 0.5:
            return f"{'next to ' if value > 0.05 else ''}no {several}"
        return f"one {one}" if value < 1.5 else f"about {value:,.0f} {several}"

    return phrase


def exact_count_of(one: str, several: str, most: int) -> Phrase:
    """For counts that stop at `most`.

    >>> [exact_count_of("fraud", "frauds", most=8)(count) for count in (0, 1, 3, 8)]
    ['no frauds', 'one fraud', '3 frauds', '8 or more frauds']
    """

    def phrase(value: float) -> str:
        if value < 2:
            return f"one {one}" if value else f"no {several}"
        return f"{value:.0f}{' or more' if value >= most else ''} {several}"

    return phrase


def money(value: float) -> str:
    if value < 1:
        return "next to nothing" if value > 0 else "nothing"
    return f"about {value:,.0f}"


def days(value: float) -> str:
    """A length of time, in the longest unit of which it has two, or else in minutes.

    >>> [days(length) for length in (0, 0.001, 0.05, 1.5, 45, 800)]
    ['moments', 'a minute', '72 minutes', '36 hours', '45 days', '2 years']
    """
    for unit, length in _UNITS:
        if value >= 2 * length:
            return f"{value / length:,.0f} {unit}s"
    return "a minute" if value >= 1 / 1440 else "moments"


def hours(value: float) -> str:
    return days(value / 24)


def days_before(value: float) -> str:
    return f"{days(abs(value))} {'before' if value >= 0 else 'after'}"


def share(value: float) -> str:
    if value < 0.01:
        return "almost none" if value > 0 else "none"
    return f"{value:.0%}"


def multiple(value: float) -> str:
    """How one amount compares with another.

    >>> [multiple(ratio) for ratio in (0.001, 0.4, 1.02, 6.23, 140)]
    ['a tiny part of', '40% of', 'about the same as', '6.2 times', '140 times']
    """
    if value < 0.95:
        return f"{value:.0%} of" if value >= 0.01 else "a tiny part of"
    if value <= 1.05:
        return "about the same as"
    return f"{value:.1f} times" if value < 9.95 else f"{value:,.0f} times"


def deviations(value: float) -> str:
    """For a number of standard deviations from a mean."""
    if abs(value) < 1:
        return "within"
    how_far = "far " if abs(value) >= 3 else ""
    return how_far + ("above" if value > 0 else "below")


def hour_of_day(value: float, zone: str = "UTC") -> str:
    """For the hour that starts at this one, which in some zones is not a whole number.

    >>> hour_of_day(23.5, "Asia/Kolkata")
    'between 23:30 and 00:30 Asia/Kolkata'
    """
    hour, minute = divmod(round(value * 60), 60)
    end = hour + 1 if minute == 0 else (hour + 1) % 24
    return f"between {hour:02}:{minute:02} and {end:02}:{minute:02} {zone}"


def weekday(value: float) -> str:
    return _WEEKDAYS[int(value) - 1]
