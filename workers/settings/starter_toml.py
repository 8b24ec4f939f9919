"""The commented streamcs.toml that `streamcs init` writes."""

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import Field, fields, replace
from typing import Any

import tomlkit

from streamcs.reading.inference.complete_settings import Findings
from streamcs.reading.inference.sample import Sample
from streamcs.reading.inference.unfit_features import likely_sensitive
from streamcs.schema import columns_in
from streamcs.settings import DEFAULT_MATURITY, Settings
from streamcs.settings.readers import Budget, spelled

from .loading import FORMAT_VERSION

# These are written even when they have their default value.
_WORTH_A_LOOK = {
    "entity",
    "ignore",
    "numbers",
    "categories",
    "sensitive",
    "pass_through",
    "kinds",
    "cost",
    "brokers",
}
_COMMENTS = {
    "entity": "Check these. Each gets a history. The first cannot change, and keys the scorers' topic.",
    "sensitive": "Check these. They are masked in output, and are no features, but may be entities.",
    "ignore": "Columns that are no features, such as those that a checkout does not yet know.",
    "numbers": "Features. To change them later, restart the workers one at a time.",
    "categories": "Features that are names or codes.",
    "pass_through": "Columns that are copied into alerts.",
    "kinds": "Check these. All the spellings of such a value are one. A change restarts its histories.",
    "derived": "Fields that are made from others. Each can be a feature or an entity, or be in a rule.",
    "fraud_value": "Check these. They are the labels, or the reasons for a dispute, that mean fraud.",
    "rates": "What one unit of each currency is worth in the currency of the cost. Any other is rejected.",
}
_LONGEST_LIST_ON_ONE_LINE = 80


def first_settings(sample: Sample, found: Findings) -> str:
    """The completed settings, with guesses at the rest."""
    settings = found.settings
    entities = tuple(settings.entity)
    sensitive = settings.sensitive + likely_sensitive(sample, settings)

    def still_features(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if name not in (*found.leaks, *sensitive))

    settings = replace(
        settings,
        entity=entities,
        sensitive=sensitive,
        ignore=settings.ignore + found.leaks,
        numbers=still_features(settings.numbers),
        categories=still_features(settings.categories),
        ages=still_features(settings.ages),
        pass_through=settings.pass_through
        or tuple(name for entity in entities for name in columns_in(entity)),
    )
    return as_toml(settings, found.warnings)


def as_toml(settings: Settings, warnings: Iterable[str] = ()) -> str:
    settings = replace(settings, kinds=settings.kinds or {})
    heading = _comment("Settings for streamcs. A flag or a STREAMCS_* variable overrides each.")
    paragraphs = [f"{heading}version = {FORMAT_VERSION}\n"]
    paragraphs += [_comment(f"WARNING: {warning}") for warning in warnings]
    paragraphs += [
        _paragraph(setting, settings) for setting in fields(settings) if not setting.metadata["secret"]
    ]
    return "\n".join(paragraph for paragraph in paragraphs if paragraph)


def _paragraph(setting: Field[Any], settings: Settings) -> str:
    """A setting below its comment, or a blank if it has its default and there is nothing to say of it."""
    name = setting.name
    value = getattr(settings, name)
    comment = _comment(_COMMENTS.get(name, setting.metadata["help"]))
    if name in ("kinds", "derived") and value:
        lines = (f"{name}.{tomlkit.key(key).as_string()} = {_toml(item)}\n" for key, item in value.items())
        return comment + "".join(lines)
    if name in _WORTH_A_LOOK or value != setting.default:
        return f"{comment}{name} = {_toml(value)}\n"
    if name == "maturity":
        return f"{comment}# maturity = {_toml(DEFAULT_MATURITY)}\n"
    if name == "label":
        return _comment('There was no label column. A label record is {ID: ..., "label": 1}.')
    if name == "rates" and settings.currency:
        return f"{comment}# rates = {_toml({'USD': 1})}\n"
    return ""


def _comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in textwrap.wrap(text, 100))


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        table = tomlkit.inline_table()
        table.update(value)
        return table.as_string()
    if isinstance(value, tuple) and not isinstance(value, Budget):
        is_long = len(repr(value)) > _LONGEST_LIST_ON_ONE_LINE
        return str(tomlkit.item(list(value)).multiline(is_long).as_string())
    if isinstance(value, int | float):
        return tomlkit.item(value).as_string()
    return tomlkit.item(spelled(value)).as_string()
