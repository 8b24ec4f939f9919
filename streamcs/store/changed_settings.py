"""Applies new settings to those of a saved state, and refuses the ones that what it has learned rests on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from streamcs.errors import InputError, listed
from streamcs.reading.derived import Derivations
from streamcs.schema import columns_in, plain
from streamcs.settings import Settings
from streamcs.settings.readers import spelled

_FEATURE_LISTS = ("numbers", "categories", "ages")
_FEATURES = ("amount", "entity", "kinds", *_FEATURE_LISTS)
_FIXED = ("id", "time", "preset", *_FEATURES)


def changed_settings(stored: Settings, changes: Mapping[str, Any], *, may_change_features: bool) -> Settings:
    """A fixed setting may be given again, so that one settings file can serve every run."""
    fixed = set(_FIXED).difference(_FEATURES if may_change_features else ())
    free_changes = {name: value for name, value in changes.items() if name not in fixed}
    settings = Settings.of(stored.written() | free_changes | {"hash_key": stored.hash_key})
    settings = _with_earlier_derived_fields(stored, settings)
    if may_change_features and settings.kinds is not None:
        settings = replace(settings, kinds={**(stored.kinds or {}), **settings.kinds})
    for name in sorted(changes.keys() & fixed):
        given = getattr(Settings.of({name: changes[name]}), name)
        settings = _with_new_derived_fields(settings, name, given)
        if not _agrees(settings, name, given):
            value = spelled(getattr(stored, name)) or "none"
            raise InputError(
                f"The state was made with {name} = {value}, which cannot change. "
                "Make a new one with a backtest."
            )
    ignored_before = stored.ignore
    if may_change_features:
        settings = _with_earlier_derived_features(stored, settings)
        _check_change_of_features(stored, settings)
        added = set(_features_of(settings)) - set(_features_of(stored))
        ignored_before = tuple(name for name in ignored_before if name not in added)
    return replace(settings, ignore=tuple(dict.fromkeys(ignored_before + settings.ignore)))


def _with_earlier_derived_fields(stored: Settings, settings: Settings) -> Settings:
    """Those that are given join the stored ones. One that has been learned from cannot change."""
    derived = {**(stored.derived or {}), **(settings.derived or {})}
    learned_from = {*_features_of(stored), *(name for entity in stored.entity for name in columns_in(entity))}
    for name, expression in (stored.derived or {}).items():
        if name in learned_from and derived[name] != expression:
            raise InputError(
                f"The state has learned from {name} = {expression}. Give the new field another name."
            )
    return replace(settings, derived=derived or None)


def _with_earlier_derived_features(stored: Settings, settings: Settings) -> Settings:
    """The usual ones came unasked, so settings that do not name them keep them. `ignore` drops one."""
    derivations = Derivations(stored)
    named = {*_features_of(settings), *settings.ignore}
    for kind in _FEATURE_LISTS:
        kept = [name for name in getattr(stored, kind) if name in derivations and name not in named]
        settings = replace(settings, **{kind: (*getattr(settings, kind), *kept)})  # type: ignore[arg-type]
    return settings


def _with_new_derived_fields(settings: Settings, name: str, given: Any) -> Settings:
    """Any run may add a derived field as a feature or an entity, since it needs no new column."""
    derivations = Derivations(settings)
    if name == "kinds" and given:
        new_kinds = {field: kind for field, kind in given.items() if field in derivations}
        return replace(settings, kinds=(new_kinds | dict(settings.kinds or {})) or settings.kinds)
    if name not in ("entity", *_FEATURE_LISTS):
        return settings
    new = [field for field in given if field in derivations and field not in getattr(settings, name)]
    return replace(settings, **{name: (*getattr(settings, name), *new)}) if new else settings  # type: ignore[arg-type]


def _features_of(settings: Settings) -> list[str]:
    return [name for kind in _FEATURE_LISTS for name in getattr(settings, kind)]


def _check_change_of_features(stored: Settings, settings: Settings) -> None:
    """The settings that made a state may have named fewer features than were found, so none goes unasked."""
    if settings.entity[:1] != stored.entity[:1]:
        raise InputError(
            f"The state's first entity is {spelled(stored.entity[:1]) or 'none'}, which cannot change. "
            "Make a new one with a backtest."
        )
    accounted_for = {*_features_of(settings), *settings.ignore, *settings.sensitive, *stored.ignore}
    if missing := [name for name in _features_of(stored) if name not in accounted_for]:
        raise InputError(
            f"The state also uses {listed(missing)}. List them too, as `streamcs init --state` does, or to "
            "drop them, name them in ignore."
        )


def _agrees(stored: Settings, name: str, given: Any) -> bool:
    if name == "kinds":  # more may have been recognised than were given
        return bool((given or {}).items() <= (stored.kinds or {}).items())
    if name not in _FEATURE_LISTS:
        return plain(spelled(given)) == plain(spelled(getattr(stored, name)))
    # The settings that made the state may have named fewer features than were then found.
    known = {plain(column) for column in (*getattr(stored, name), *stored.ignore, *stored.sensitive)}
    return {plain(column) for column in given} <= known
