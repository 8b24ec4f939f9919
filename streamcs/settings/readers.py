"""How a setting is declared, and how its value is read from a flag, a variable or TOML."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import field
from datetime import timedelta
from typing import Any, NamedTuple

Reader = Callable[[Any], Any]  # raises a ValueError that says what it expected
_UNITS = ("days", "hours", "minutes", "seconds", "milliseconds", "microseconds")
TIME_FORMATS = ("day-first", "month-first", *_UNITS, "spreadsheet")
KINDS = ("email", "phone", "ip", "address", "name", "account", "country", "id", "text")
_ACTIONS = ("review", "step_up", "decline")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_LONGEST_SECONDS = 100 * 365 * 86_400


class Budget(NamedTuple):
    """At most so many reviews in each period."""

    alerts: int
    period: timedelta


def setting(default: object, read: Reader, help: str, *, secret: bool = False) -> Any:
    """Declares a field of the settings. A secret has no flag, and is never printed or stored."""
    metadata = {"read": read, "help": help, "secret": secret}
    return field(default=default, repr=not secret, metadata=metadata)


def text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError("expected text")
    return str(value)


def name(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", text(value)):
        raise ValueError("expected letters, digits, '.', '_' or '-'")
    return str(value)


def texts(value: object) -> tuple[str, ...]:
    """A list, or one string with commas between the items."""
    if isinstance(value, str | int):
        value = [item.strip() for item in text(value).split(",") if item.strip()]
    if not isinstance(value, list | tuple):
        raise ValueError("expected a list of names")
    return tuple(dict.fromkeys(text(item) for item in value))


class Open(tuple[str, ...]):
    """No names, because the user gave none. Unlike an empty list, it leaves streamcs to choose."""


class Usual(timedelta):
    """A duration that the user did not give. Unlike one that they did, it says nothing of their data."""


def entities(value: object) -> tuple[str, ...]:
    if isinstance(value, Open):
        return value
    names = texts(value)
    return () if names == ("none",) else names


def actions(value: object) -> tuple[str, ...]:
    """In their usual order. Approving is always allowed, so it need not be named."""
    named = {word.lower().replace("-", "_").replace(" ", "_") for word in texts(value)} - {"approve"}
    if not named or not named <= set(_ACTIONS):
        raise ValueError(f"expected one or more of {', '.join(_ACTIONS)}")
    return tuple(action for action in _ACTIONS if action in named)


def duration(value: object) -> timedelta:
    if isinstance(value, timedelta) and value >= timedelta(0):
        return value
    if value in (0, "0"):
        return timedelta(0)
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)", str(value).strip())
    seconds = float(match[1]) * _SECONDS[match[2]] if match else math.inf
    if seconds > _LONGEST_SECONDS:
        raise ValueError("expected a duration such as 90s, 30m, 4h or 7d")
    return timedelta(seconds=seconds)


def number(least: float, most: float = math.inf) -> Reader:
    def read(value: Any) -> float:
        try:
            parsed = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError):
            parsed = math.nan
        if not (least <= parsed <= most and math.isfinite(parsed)):
            upper = f"to {most:,.12g}" if math.isfinite(most) else "up"
            raise ValueError(f"expected a number from {least:,.12g} {upper}")
        return parsed

    return read


def whole(least: int, most: float = math.inf) -> Reader:
    def read(value: object) -> int:
        parsed: float = number(least, most)(value)
        if not parsed.is_integer():
            raise ValueError("expected a whole number")
        return int(parsed)

    return read


def choice(*options: str) -> Reader:
    def read(value: object) -> str:
        if value not in options:
            raise ValueError(f"expected one of {', '.join(map(repr, options))}")
        return str(value)

    return read


def table(value: Any) -> dict[str, Any]:
    """A TOML table, or KEY=VALUE pairs."""
    if isinstance(value, Mapping):
        return dict(value)
    pairs = [item.partition("=") for entry in texts(value) for item in texts(entry)]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("expected KEY=VALUE pairs")
    entries: dict[str, Any] = {}
    for key, _, item in pairs:
        if entries.setdefault(key.strip(), item.strip()) != item.strip():
            raise ValueError(f"expected one value for {key.strip()}")
    return entries


def kinds(value: object) -> dict[str, str]:
    found = {} if value in ("none", ["none"]) else table(value)
    if not all(re.fullmatch(rf"{'|'.join(KINDS)}|phone\+[1-9]\d?\d?", str(kind)) for kind in found.values()):
        raise ValueError(f"expected COL=KIND, where a kind is {', '.join(KINDS)}, or such as phone+44")
    return found


def expressions(value: object) -> dict[str, str]:
    """A TOML table, or NAME=EXPRESSION, or a list of those. An expression may have commas."""
    if not isinstance(value, Mapping):
        pairs = [
            text(item).partition("=") for item in (value if isinstance(value, list | tuple) else [value])
        ]
        value = {name.strip(): expression.strip() for name, _, expression in pairs}
    if not all(re.fullmatch(r"[^\W\d]\w{0,99}", name) and expression for name, expression in value.items()):
        raise ValueError("expected NAME=EXPRESSION, with a name of letters, digits and '_'")
    return {name: text(expression) for name, expression in value.items()}


def minor_units(value: object) -> int | str:
    if value in ("currency", "stripe", "adyen"):
        return str(value)
    try:
        return int(whole(0, 8)(value))
    except ValueError:
        raise ValueError("expected a whole number from 0 to 8, 'currency', 'stripe' or 'adyen'") from None


def rate_table(value: object) -> dict[str, float]:
    return {code.strip().upper(): number(1e-12)(rate) for code, rate in table(value).items()}


def alert_budget(value: object) -> Budget:
    if isinstance(value, Budget):
        return value
    match = re.fullmatch(r"([1-9]\d*) ?/ ?(day|hour)", str(value).strip())
    if not match:
        raise ValueError("expected a limit such as 200/day or 10/hour")
    return Budget(int(match[1]), timedelta(hours=24 if match[2] == "day" else 1))


def encoding(value: object) -> str:
    try:
        "a".encode(text(value))
    except LookupError:
        raise ValueError("expected an encoding such as utf-8, cp1251 or shift_jis") from None
    return text(value)


def time_format(value: object) -> str:
    if "%" not in text(value) and value not in TIME_FORMATS:
        raise ValueError(f"expected {', '.join(TIME_FORMATS)} or a strptime pattern such as %Y%m%d")
    return text(value)


def written(value: object) -> object:
    """A setting's value as JSON or TOML would hold it."""
    if isinstance(value, Budget | timedelta):
        return spelled(value)
    return list(value) if isinstance(value, tuple) else value


def spelled(value: object) -> str:
    """A setting's value as a user would write it."""
    if isinstance(value, Budget):
        return f"{value.alerts}/{'day' if value.period.days else 'hour'}"
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
        whole_units = [unit for unit in "dhm" if seconds and seconds % _SECONDS[unit] == 0]
        unit = whole_units[0] if whole_units else "s"
        return f"{seconds / _SECONDS[unit]:.12g}{unit}"
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={spelled(item)}" for key, item in value.items())
    if isinstance(value, tuple):
        return ", ".join(value)
    if isinstance(value, float):
        return f"{value:.12g}"
    return "" if value is None else str(value)
