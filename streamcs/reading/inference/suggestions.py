"""Which columns are sensitive. A person should confirm the guesses."""

import re

from streamcs.reading.inference.sample import Sample
from streamcs.reading.values.cards import are_cards, is_card_number, is_long_number
from streamcs.reading.values.text import as_key
from streamcs.schema import plain
from streamcs.settings import Settings

_SENSITIVE_NAME = re.compile(
    r"(card|cc|creditcard|account|acct|phone)(no|num|number)|pan|iban|cvv|cvc|ssn|dob|.*birth.*|phone|mobile"
    r"|(customer|user|billing|shipping)?(email|address|street|(first|last|full)name)|name|first|last|ip|ipaddress"
)
_EMAIL_OR_IBAN = re.compile(r"[^@\s]+@[^@\s]+\.\w+|[A-Z]{2}\d\d[A-Z0-9]{11,30}")


def card_columns(sample: Sample) -> list[str]:
    """The columns that hold card numbers, even if they hold tokens or account numbers as well."""
    columns = []
    for name, texts in sample.fields.items():
        values = as_key(texts.unique())
        if are_cards(is_card_number(values).sum(), is_long_number(values).sum()):
            columns.append(name)
    return columns


def likely_sensitive(sample: Sample, settings: Settings) -> tuple[str, ...]:
    """The features that seem to be personal data, by their names or their values."""

    def is_sensitive(name: str) -> bool:
        values = sample.distinct(name, most=200)
        personal = sum(bool(_EMAIL_OR_IBAN.fullmatch(value)) for value in values)
        return bool(_SENSITIVE_NAME.fullmatch(plain(name))) or personal > 0.8 * len(values)

    return tuple(
        name for name in (*settings.numbers, *settings.categories, *settings.ages) if is_sensitive(name)
    )
