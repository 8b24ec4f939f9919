"""Guesses that a person should confirm: which columns are entities, and which are sensitive."""

import re

from streamcs.reading.inference.sample import Sample
from streamcs.schema import plain
from streamcs.settings import Settings

_SUFFIX = r"(id|no|num|number|hash|token|key|name|info|\d)?"
# Payers first, since the first entity keys the topic.
_ENTITIES = (
    r"card|cc|pan|creditcard",
    r"account|acct|iban|customer|cust|user|client|sender|payer|nameorig",
    r"merchant|terminal|shop|store|receiver|payee|counterparty|namedest",
    r"device|email|ip|ipaddress",
)
_SENSITIVE_NAME = re.compile(
    r"(card|cc|creditcard|account|acct|phone)(no|num|number)|pan|iban|cvv|cvc|ssn|dob|.*birth.*|phone|mobile"
    r"|(customer|user|billing|shipping)?(email|address|street|(first|last|full)name)|name|first|last|ip|ipaddress"
)
_SENSITIVE_VALUE = re.compile(r"[^@\s]+@[^@\s]+\.\w+|[A-Z]{2}\d\d[A-Z0-9]{11,30}")
_FEWEST_VALUES, _MOST_ENTITIES = 3, 3


def likely_entities(sample: Sample, settings: Settings) -> tuple[str, ...]:
    """Of each kind, the column with the most values that still recur."""
    found = []
    for kind in _ENTITIES:
        columns = (*settings.numbers, *settings.categories)
        named = [name for name in columns if re.fullmatch(f"({kind}){_SUFFIX}", plain(name))]
        sizes = {name: len(sample.distinct(name)) for name in named}
        recurring = [
            name for name in named if _FEWEST_VALUES <= sizes[name] < 0.98 * len(sample.fields[name])
        ]
        found += sorted(recurring, key=sizes.__getitem__)[-1:]
    return tuple(found[:_MOST_ENTITIES])


def likely_sensitive(sample: Sample, settings: Settings) -> tuple[str, ...]:
    def is_sensitive(name: str) -> bool:
        values = sample.distinct(name)[:200]
        telling = sum(bool(_SENSITIVE_VALUE.fullmatch(value)) or _is_card_number(value) for value in values)
        return bool(_SENSITIVE_NAME.fullmatch(plain(name))) or telling > 0.8 * len(values)

    return tuple(filter(is_sensitive, (*settings.numbers, *settings.categories, *settings.ages)))


def fitting_chunk_size(rows: int, settings: Settings) -> int:
    """The default, unless the data would not fill enough chunks for the ensemble to roll."""
    fitting = rows // (2 * settings.members_kept) // 500 * 500
    return max(500, min(settings.rows_per_chunk, fitting))


def _is_card_number(text: str) -> bool:
    digits = re.sub(r"[ -]", "", text)
    if not re.fullmatch(r"[0-9]{13,19}", digits):
        return False
    luhn = sum(sum(divmod(int(digit) * (1 + at % 2), 10)) for at, digit in enumerate(reversed(digits)))
    return luhn % 10 == 0
