"""Finds the columns that settings name, and those for the roles that they leave open."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from streamcs.errors import InputError, listed, suggestion
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values import labels
from streamcs.reading.values.dates import day_and_month
from streamcs.reading.values.text import is_blank
from streamcs.schema import plain, source_of
from streamcs.settings import Settings

_OF_A_PAYMENT = "(tx|txn|trx|trans|transaction|event|payment|order|purchase)"
# For each role, patterns for a column's plain name, from the surest down.
_PATTERNS = {
    "id": (f"{_OF_A_PAYMENT}(id|no|num|number|ref|reference|uuid)", "id|uuid"),
    "time": (
        f"{_OF_A_PAYMENT}?(timestamp|datetime|datetranstime|createdat)(utc)?",
        f"{_OF_A_PAYMENT}?(date|time|dt|ts)(utc)?",
        "(?!.*(birth|expir|open|signup|label|report|chargeback|zone)).*(time|date).*|created|step",
    ),
    "amount": (
        f"{_OF_A_PAYMENT}?(amount|amt)",
        "(?!.*(avg|mean|max|min$|prev|discount|refund)).*(amount|amt).*",
        f"{_OF_A_PAYMENT}?(value|total|price|gross)",
    ),
    "label": (
        f"{_OF_A_PAYMENT}?(is)?(fraud|fraudulent|chargeback)(flag|label|bool|ind|indicator)?",
        "label|class|target",
        ".*(fraud|suspicious|chargeback).*",
    ),
    "currency": (f"{_OF_A_PAYMENT}?(currency|ccy|curr)(code)?",),
}
_SETTINGS_OF_ONE_COLUMN = (*_PATTERNS, "label_time", "incumbent", "blocked")
_SETTINGS_OF_SEVERAL = ("ignore", "numbers", "categories", "ages", "sensitive", "pass_through", "entity")
_LIKE_A_TIME = re.compile(r"^[-+]?[\d.,eE+]+$|\d+\D+\d+\D+\d|\d{4}")


class Roles(NamedTuple):
    settings: Settings  # with every column spelled as the source has it
    detected: list[str]  # the settings that were open


def spelled_like(name: str, columns: Collection[str]) -> str | None:
    """The column with this name. Case, spaces and punctuation matter only if two differ by nothing else."""
    if name in columns:
        return name
    alike = [column for column in columns if plain(column) == plain(name)]
    return alike[0] if len(alike) == 1 else None


def find_column(name: str, columns: Collection[str], setting: str) -> str:
    """The column that a setting names, or an error that says what there is."""
    source, part = source_of(name)
    if part and name not in columns and setting in ("entity", "pass_through"):
        return f"{find_column(source, columns, setting)}:{part}"
    column = spelled_like(name, columns)
    if column is None:
        hint = suggestion(name, columns) or f" The columns are {listed(columns)}."
        raise InputError(f"There is no column {name!r}, which {setting} names.{hint}")
    return column


def resolve_roles(sample: Sample, settings: Settings, *, needs_label: bool) -> Roles:
    named = _named_columns(sample.fields, settings, needs_label)
    detected = []
    for role in _PATTERNS:
        if getattr(settings, role):
            continue
        taken = {*named["ignore"], *(named.get(other) for other in _SETTINGS_OF_ONE_COLUMN)}
        column = _detect(role, [name for name in sample.fields if name not in taken], sample)
        if column:
            named[role] = column
            detected.append(role)
        elif role in ("time", "amount") or (role == "label" and needs_label):
            lack = "holds times" if role == "time" else f"looks like the {role}"
            raise InputError(
                f"No column {lack}, and every transaction needs one. Name it with --{role}. "
                f"The columns are {listed(sample.fields)}."
            )
    return Roles(replace(settings, **named), detected)


def named_like(role: str, columns: Collection[str]) -> list[str]:
    """The columns whose names suit a role, from the surest down."""
    return [name for pattern in _PATTERNS[role] for name in columns if re.fullmatch(pattern, plain(name))]


def plainly_labels(sample: Sample) -> list[str]:
    """The columns that both have a name such as `is_fraud` and hold labels."""
    surest = _PATTERNS["label"][0]
    return [
        name for name in sample.fields if re.fullmatch(surest, plain(name)) and _holds_labels(sample, name)
    ]


def _named_columns(columns: Collection[str], settings: Settings, needs_label: bool) -> dict[str, Any]:
    def find(name: str, setting: str) -> str:
        is_joined = setting in ("time", "entity") and name not in columns
        parts = name.split("+") if is_joined else [name]
        return "+".join(find_column(part.strip(), columns, setting) for part in parts)

    named: dict[str, Any] = {}
    for setting in _SETTINGS_OF_SEVERAL:
        given = getattr(settings, setting)
        named[setting] = tuple(find(name, setting) for name in given) if given else given
    for setting in _SETTINGS_OF_ONE_COLUMN:
        name = getattr(settings, setting)
        may_be_elsewhere = setting in ("label", "label_time") and not needs_label
        if name and (not may_be_elsewhere or spelled_like(name, columns)):
            named[setting] = find(name, setting)
    return named


def _detect(role: str, columns: list[str], sample: Sample) -> str | None:
    if role == "time" and (spread := _time_over_several_columns(columns, sample)):
        return spread
    for rank, pattern in enumerate(_PATTERNS[role]):
        candidates = [name for name in columns if re.fullmatch(pattern, plain(name))]
        # The surest name, if only one column has it, needs no look at the values. An id always does.
        if role in _HOLDS and (role == "id" or len(candidates) > 1 or rank > 0):
            candidates = [name for name in candidates if _HOLDS[role](sample, name)]
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            raise InputError(f"The {role} could be {listed(candidates, 'or')}. Choose with --{role}.")
    return None


def _holds_ids(sample: Sample, name: str) -> bool:
    """Whether a column holds ids.

    Nearly every row has its own. Rows with none, such as an order's further items, do not count.
    """
    ids = sample.fields[name]
    has_id = ~is_blank(ids)
    return bool(has_id.mean() > 0.2 and len(ids.unique()) > 0.9 * sample.distinct_rows * has_id.mean())


def _holds_times(sample: Sample, name: str) -> bool:
    """Whether a column holds times, in some format, which a setting may have to name."""
    values = sample.distinct(name, most=50)
    return sum(bool(_LIKE_A_TIME.search(value)) for value in values) > len(values) / 2


def _holds_amounts(sample: Sample, name: str) -> bool:
    return any(character.isdigit() for value in sample.distinct(name, most=20) for character in value)


def _holds_labels(sample: Sample, name: str) -> bool:
    is_readable = labels.read_label_column(sample.fields[name], Settings()) != labels.UNREADABLE
    return bool(is_readable.mean() > 0.9) and len(sample.distinct(name)) < 8


_HOLDS: dict[str, Callable[[Sample, str], bool]] = {
    "id": _holds_ids,
    "time": _holds_times,
    "amount": _holds_amounts,
    "label": _holds_labels,
}


def _time_over_several_columns(columns: list[str], sample: Sample) -> str | None:
    """A date, or a year, a month and a day, with the time of day in columns of its own."""
    if any(re.fullmatch(_PATTERNS["time"][0], plain(name)) for name in columns):
        return None
    by_part = {re.sub(f"^{_OF_A_PAYMENT}", "", plain(name)): name for name in columns}
    parts = ["date"] if "date" in by_part else ["year", "month", "day"]
    if any(part not in by_part for part in parts):
        return None
    if "time" in by_part:
        if not all(_is_time_of_day(value) for value in sample.distinct(by_part["time"], most=20)):
            return None
        parts.append("time")
    elif "hour" in by_part and "minute" in by_part:
        parts += [part for part in ("hour", "minute", "second") if part in by_part]
    return "+".join(by_part[part] for part in parts) if len(parts) > 1 else None


def _is_time_of_day(text: str) -> bool:
    return bool(re.match(r"\d\d?:\d", text)) or (":" in text and not day_and_month(text) and len(text) < 16)


class FileColumns(NamedTuple):
    names: set[str]
    is_sparse: bool  # as in JSON, where a field that is always blank may be left out


def check_columns(
    needed: Collection[str], entities: Collection[str], files: Mapping[str, FileColumns]
) -> None:
    """Refuse a file that lacks a column altogether, which would otherwise be scored as blank.

    A sparse file may lack one, unless it is an entity's or seems to be there under another name.
    """
    entity_columns = [source_of(name).field for name in entities]
    if len(files) > 1:
        explained = set.intersection(*(columns.names for columns in files.values()))
    else:
        explained = set(needed)
    for name in (*entity_columns, *needed):
        for file, columns in files.items():
            if name in columns.names:
                continue
            hint = suggestion(name, columns.names - explained, cutoff=0.8 if columns.is_sparse else 0.5)
            if name in entity_columns or hint or not columns.is_sparse:
                raise InputError(f"There is no column {name!r} in {file}.{hint}")
