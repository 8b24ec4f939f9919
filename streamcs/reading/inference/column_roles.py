"""Finds the columns that settings name, and those for the roles that they leave open."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from streamcs.errors import InputError, listed, suggestion
from streamcs.reading.derived import Derivations
from streamcs.reading.inference import time_columns
from streamcs.reading.inference.feature_kinds import OF_A_PAYMENT
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values import labels
from streamcs.reading.values.currencies import ISO_DECIMALS
from streamcs.reading.values.text import is_blank
from streamcs.reading.values.zones import zone_in_name
from streamcs.schema import columns_in, plain, setting_for, source_of, spelled_like
from streamcs.settings import Settings

_TIME = "(timestamp|datetime|datetranstime|date|time|dt|ts|created(at|on|date|time)?|(date|time)created)"
_FORM_OF_A_TIME = "(unix|epoch|local|iso|ms|millis)"
_UNIT = f"(in)?(cents|minor|minorunits|pence|paise|{'|'.join(filter(str.isalpha, ISO_DECIMALS)).lower()})"
# For each role, patterns for the whole of a column's plain name, from the surest down.
_PATTERNS = {
    "id": (f"{OF_A_PAYMENT}(id|no|num|number|ref|reference|uuid)", "id|uuid"),
    "time": (
        f"{OF_A_PAYMENT}?{_TIME}",
        f"{OF_A_PAYMENT}?({_FORM_OF_A_TIME}{_TIME}|{_TIME}{_FORM_OF_A_TIME}|creation(date|time))|step",
    ),
    "amount": (
        f"{OF_A_PAYMENT}?(amount|amt)",
        f"{OF_A_PAYMENT}?((total|gross|charge|sale)?(amount|amt)(value)?|value|total|price|gross)({_UNIT})?",
    ),
    "label": (
        f"{OF_A_PAYMENT}?(is)?(fraud|fraudulent|chargeback)(flag|label|bool|ind|indicator)?",
        "label|class|target",
        ".*(fraud|suspicious|chargeback).*",
    ),
    "currency": (f"{OF_A_PAYMENT}?(currency|ccy|curr)(code)?",),
}
# A column with such a word in its name is never taken unasked, and it casts doubt on all but the surest name.
_HINTS = {
    "time": "(?!.*(birth|expir|open|signup|label|report|chargeback|dispute|zone)).*(time|date|created).*",
    "amount": "(?!.*(avg|mean|max|min$|prev|discount|refund|dispute|tax)).*(amount|amt|gross).*",
}
_SETTINGS_OF_ONE_COLUMN = (*_PATTERNS, "label_time", "incumbent", "blocked")
_SETTINGS_OF_SEVERAL = ("ignore", "numbers", "categories", "ages", "sensitive", "pass_through", "entity")


class Roles(NamedTuple):
    settings: Settings  # with every column spelled as the source has it
    detected: list[str]  # the settings that were open


def find_column(name: str, columns: Collection[str], setting: str) -> str:
    """The column that a setting names, or an error that says what there is."""
    source, part = source_of(name)
    if part and name not in columns and setting in _SETTINGS_OF_SEVERAL:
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
        if setting not in ("time", "entity"):
            return find_column(name, columns, setting)
        is_whole = name.casefold() in map(str.casefold, columns)
        parts = [name] if is_whole else columns_in(name)
        return setting_for(*(find_column(part.strip(), columns, setting) for part in parts))

    named: dict[str, Any] = {}
    for name in settings.derived or ():
        if name in columns:
            raise InputError(f"The derived field {name!r} has the name of a column. Give it another.")
    for name in Derivations(replace(settings, ignore=tuple(columns))).sources(settings.derived or ()):
        find_column(name, columns, "derived")
    columns = [*columns, *(settings.derived or ())]
    if settings.kinds:
        named["kinds"] = {find(name, "kinds"): kind for name, kind in settings.kinds.items()}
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
    """The one column that can play a role. Where there is a doubt, the user is asked."""
    hinted = _holding(role, _named(_HINTS[role], role, columns), sample) if role in _HINTS else []
    spread = time_columns.time_over_several_columns(columns, sample) if role == "time" else []
    for rank, pattern in enumerate(_PATTERNS[role]):
        candidates = _named(pattern, role, columns)
        # The surest name of an amount or a label, if only one column has it, needs no look at the values.
        if role in ("id", "time") or len(candidates) > 1 or rank > 0:
            candidates = _holding(role, candidates, sample)
        if candidates and rank > 0:
            candidates = list(dict.fromkeys(candidates + hinted))
        if role == "time":
            candidates = time_columns.distinct_times(candidates, spread, sample)
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            raise InputError(f"The {role} could be {listed(candidates, 'or')}. Choose with --{role}.")
    if hinted:
        raise InputError(
            f"The {role} could be {listed(hinted, 'or')}, or another column. Choose with --{role}."
        )
    return None


def _named(pattern: str, role: str, columns: list[str]) -> list[str]:
    """The columns whose names fit a pattern. A time's name may also have its zone."""
    return [
        name
        for name in columns
        if re.fullmatch(pattern, plain(zone_in_name(name).rest if role == "time" else name))
    ]


def _holding(role: str, columns: list[str], sample: Sample) -> list[str]:
    return [name for name in columns if role not in _HOLDS or _HOLDS[role](sample, name)]


def _holds_ids(sample: Sample, name: str) -> bool:
    """Whether a column holds ids.

    Nearly every row has its own. Rows with none, such as an order's further items, do not count.
    """
    ids = sample.fields[name]
    has_id = ~is_blank(ids)
    return bool(has_id.mean() > 0.2 and len(ids.unique()) > 0.9 * sample.distinct_rows * has_id.mean())


def _holds_amounts(sample: Sample, name: str) -> bool:
    return any(character.isdigit() for value in sample.distinct(name, most=20) for character in value)


def _holds_labels(sample: Sample, name: str) -> bool:
    is_readable = labels.read_label_column(sample.fields[name], Settings()) != labels.UNREADABLE
    return bool(is_readable.mean() > 0.9) and len(sample.distinct(name)) < 8


_HOLDS: dict[str, Callable[[Sample, str], bool]] = {
    "id": _holds_ids,
    "time": time_columns.holds_times,
    "amount": _holds_amounts,
    "label": _holds_labels,
}


class FileColumns(NamedTuple):
    names: set[str]
    is_sparse: bool  # as in JSON, where a field that is always blank may be left out


def check_columns(
    needed: Collection[str], entities: Collection[str], files: Mapping[str, FileColumns]
) -> None:
    """Refuse a file that lacks a column altogether, which would otherwise be scored as blank.

    A sparse file may lack one, unless it is an entity's or seems to be there under another name.
    """
    if len(files) > 1:
        explained = set.intersection(*(columns.names for columns in files.values()))
    else:
        explained = set(needed)
    for name in (*entities, *needed):
        for file, columns in files.items():
            if name in columns.names:
                continue
            hint = suggestion(name, columns.names - explained, cutoff=0.8 if columns.is_sparse else 0.5)
            if name in entities or hint or not columns.is_sparse:
                raise InputError(f"There is no column {name!r} in {file}.{hint}")
