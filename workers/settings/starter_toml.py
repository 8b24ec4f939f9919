"""The commented streamcs.toml that `streamcs init` writes."""

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace

import tomlkit

from streamcs.reading.inference.complete_settings import Findings
from streamcs.reading.inference.sample import Sample
from streamcs.reading.inference.suggestions import fitting_chunk_size, likely_entities, likely_sensitive
from streamcs.settings import DEFAULT_MATURITY, Settings
from streamcs.settings.readers import spelled

from .loading import FORMAT_VERSION

# Written even when they have their default value.
_WORTH_A_LOOK = {"entity", "ignore", "numbers", "categories", "sensitive", "pass_through"}
_WORTH_A_LOOK |= {"cost", "label_delay", "brokers"}
_COMMENTS = {
    "entity": "Check these. Each gets a history. The first cannot change, and keys the scorers' topic.",
    "sensitive": "A guess. Masked in output, and no features. A sensitive entity needs STREAMCS_HASH_KEY.",
    "ignore": "Columns that are no features, such as those that may give the label away.",
    "numbers": "Features. To change them later, restart the workers one at a time.",
    "categories": "Features that are names or codes.",
    "pass_through": "Columns that are copied into alerts.",
    "chunk_size": "Transactions per member.",
}


def first_settings(sample: Sample, found: Findings, *, is_whole: bool) -> str:
    """`is_whole` says that the sample knows how much data there is."""
    settings = found.settings
    entities = settings.entity or likely_entities(sample, settings)
    sensitive = settings.sensitive + likely_sensitive(sample, settings)
    left_out = {*found.leaks, *sensitive}
    settings = replace(
        settings,
        entity=entities,
        sensitive=sensitive,
        ignore=settings.ignore + found.leaks,
        numbers=tuple(name for name in settings.numbers if name not in left_out),
        categories=tuple(name for name in settings.categories if name not in left_out),
        ages=tuple(name for name in settings.ages if name not in left_out),
        pass_through=settings.pass_through
        or tuple(name for entity in entities for name in entity.split("+")),
        chunk_size=settings.chunk_size or (fitting_chunk_size(sample.rows, settings) if is_whole else None),
    )
    return as_toml(
        settings, found.warnings, sample.distinct(settings.currency)[:1] if settings.currency else ()
    )


def as_toml(settings: Settings, warnings: Iterable[str] = (), currencies: Iterable[str] = ()) -> str:
    paragraphs = [
        _comment("Settings for streamcs. A flag or a STREAMCS_* variable overrides each.")
        + f"version = {FORMAT_VERSION}\n"
    ]
    paragraphs += [_comment(f"WARNING: {warning}") for warning in warnings]
    for item in fields(settings):
        value, help = getattr(settings, item.name), _COMMENTS.get(item.name, item.metadata["help"])
        if not item.metadata["secret"] and (item.name in _WORTH_A_LOOK or value != item.default):
            paragraphs.append(f"{_comment(help)}{item.name} = {_toml(value)}\n")
        elif item.name == "maturity":
            paragraphs.append(f"{_comment(help)}# maturity = {_toml(DEFAULT_MATURITY)}\n")
        elif item.name == "label":
            paragraphs.append(_comment('There was no label column. A label record is {ID: ..., "label": 1}.'))
        elif item.name == "rates" and settings.currency:
            paragraphs.append(f"{_comment(help)}rates = {_toml(dict.fromkeys(currencies, 1))}\n")
    return "\n".join(paragraphs)


def _comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in textwrap.wrap(text, 100))


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        (table := tomlkit.inline_table()).update(value)
        return table.as_string()
    if type(value) is tuple:
        return str(tomlkit.item(list(value)).multiline(len(repr(value)) > 80).as_string())
    return tomlkit.item(value if isinstance(value, int | float) else spelled(value)).as_string()
