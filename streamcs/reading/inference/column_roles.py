"""Finds the columns that settings name, and those for the roles that they leave open."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from streamcs.errors import InputError, listed, suggestion
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values import labels, times
from streamcs.schema import plain, source_of
from streamcs.settings import Settings

_OF = "(tx|txn|trx|trans|transaction|event|payment|order|purchase)"
# For each role, patterns for a plain name, from the surest down.
_NAMES = {
    "id": (f"{_OF}(id|no|num|number|ref|reference|uuid)", "id|uuid"),
    "time": (
        f"{_OF}?(timestamp|datetime|datetranstime|createdat)(utc)?",
        f"{_OF}?(date|time|dt|ts)(utc)?",
        "(?!.*(birth|expir|open|signup|label|report|chargeback)).*(time|date).*|created|step",
    ),
    "amount": (
        f"{_OF}?(amount|amt)",
        "(?!.*(avg|mean|max|min$|prev)).*(amount|amt).*",
        f"{_OF}?(value|total|price)",
    ),
    "label": (
        f"{_OF}?(is)?(fraud|fraudulent|chargeback)(flag|label|bool|ind|indicator)?",
        "label|class|target",
        ".*(fraud|suspicious|chargeback).*",
    ),
    "currency": (f"{_OF}?(currency|ccy|curr)(code)?",),
}
_LISTS = ("ignore", "numbers", "categories", "ages", "sensitive", "pass_through")


def find_column(name: str, columns: Collection[str], setting: str) -> str:
    """Case, spaces and punctuation do not matter, unless two columns differ by nothing else."""
    if name in columns:
        return name
    source, how = source_of(name)
    if how and setting in ("entity", "pass_through"):
        return f"{find_column(source, columns, setting)}:{how}"
    alike = [column for column in columns if plain(column) == plain(name)]
    if len(alike) == 1:
        return alike[0]
    hint = suggestion(name, columns) or f" The columns are {listed(columns)}."
    raise InputError(f"There is no column {name!r}, which {setting} names.{hint}")


def resolve_roles(sample: Sample, settings: Settings, *, needs_label: bool) -> tuple[Settings, list[str]]:
    """The settings with every column spelled as the source has it, and the roles that were detected."""
    columns = sample.fields

    def find(name: str, setting: str) -> str:
        parts = [name] if name in columns or setting not in ("time", "entity") else name.split("+")
        return "+".join(find_column(part.strip(), columns, setting) for part in parts)

    def has(name: str) -> bool:
        return plain(name) in map(plain, columns)

    named: dict[str, Any] = {
        key: tuple(find(name, key) for name in getattr(settings, key)) for key in (*_LISTS, "entity")
    }
    for role in (*_NAMES, "label_time", "incumbent", "blocked"):
        if (name := getattr(settings, role)) and (needs_label or not role.startswith("label") or has(name)):
            named[role] = find(name, role)
    detected = []
    for role in _NAMES:
        if getattr(settings, role):
            continue
        taken = {*named["ignore"], *(name for name in named.values() if isinstance(name, str))}
        if name := _detect(role, [column for column in columns if column not in taken], sample):
            named[role] = name
            detected.append(role)
        elif role in ("time", "amount") or (role == "label" and needs_label):
            lack = "holds times" if role == "time" else f"looks like the {role}"
            raise InputError(
                f"No column {lack}, and every transaction needs one. Name it with --{role}. "
                f"The columns are {listed(columns)}."
            )
    return replace(settings, **named), detected


def _detect(role: str, columns: list[str], sample: Sample) -> str | None:
    if role == "time" and (spread := _spread_time(columns, sample)):
        return spread
    fits: dict[str, Callable[[str], bool]] = {
        "id": lambda name: len(sample.distinct(name)) > 0.9 * sample.events,
        "time": lambda name: _holds_times(sample.distinct(name)[:50]),
        "amount": lambda name: any(map(str.isdigit, "".join(sample.distinct(name)[:20]))),
        "label": lambda name: (
            (labels.read_verdicts(sample.fields[name], Settings()) >= 0).mean() > 0.9
            and len(sample.distinct(name)) < 8
        ),
    }
    for rank, pattern in enumerate(_NAMES[role]):
        found = [name for name in columns if re.fullmatch(pattern, plain(name))]
        if role in fits and (role == "id" or len(found) > 1 or rank > 0):
            found = list(filter(fits[role], found))
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(f"The {role} could be {listed(found, 'or')}. Choose with --{role}.")
    return None


def _holds_times(values: list[str]) -> bool:
    """In some format, which a setting may have to name."""
    return (
        sum(bool(re.search(r"^[-+]?[\d.,eE+]+$|\d+\D+\d+\D+\d|\d{4}", value)) for value in values)
        > len(values) / 2
    )


def id_like(columns: Collection[str]) -> list[str]:
    return [name for pattern in _NAMES["id"] for name in columns if re.fullmatch(pattern, plain(name))]


def check_columns(
    needed: Collection[str], entities: Collection[str], sheets: Mapping[str, tuple[set[str], bool]]
) -> None:
    """`sheets` has each file's columns, and whether it is sparse, so that a feature may just be blank."""
    keyed = [source_of(name)[0] for name in entities]
    for name in (*keyed, *needed):
        for file, (columns, is_sparse) in sheets.items():
            if name not in columns:
                own = (
                    columns - set.intersection(*(other for other, _ in sheets.values()))
                    if len(sheets) > 1
                    else columns.difference(needed)
                )
                hint = suggestion(name, own, 0.8 if is_sparse else 0.5)
                if name in keyed or hint or not is_sparse:
                    raise InputError(f"There is no column {name!r} in {file}.{hint}")


def _spread_time(columns: list[str], sample: Sample) -> str | None:
    """Year, month and day, or a date, with the time of day in columns of its own."""
    by_name = {re.sub(f"^{_OF}", "", plain(name)): name for name in columns}
    if any(re.fullmatch(_NAMES["time"][0], plain(name)) for name in columns):
        return None
    date = [by_name.get(part) for part in (["date"] if "date" in by_name else ["year", "month", "day"])]
    if "time" in by_name:
        values = sample.distinct(by_name["time"])[:20]
        if not all(":" in value and not times.date_parts(value) and len(value) < 16 for value in values):
            return None
        clock = [by_name["time"]]
    else:
        parts = [part for part in ("hour", "minute", "second") if {part, "hour", "minute"} <= by_name.keys()]
        clock = [by_name[part] for part in parts]
    return "+".join(filter(None, date + clock)) if all(date) and len(date + clock) > 1 else None
