"""Finds the columns that should be no features: those that tell of the future, and personal data."""

import re

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.reading.inference.feature_kinds import OF_A_PAYMENT, words_of
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values.cards import are_cards, is_card_number, is_long_number
from streamcs.reading.values.labels import read_label_column
from streamcs.reading.values.text import as_key, is_blank
from streamcs.reading.values.zones import zone_in_name
from streamcs.records.labels import Label
from streamcs.schema import Schema, is_personal_kind, kinds_of, plain
from streamcs.settings import Settings

_FEWEST_FRAUDS = 10
_TOO_GOOD_F1 = 0.9
_TELLTALE_NAME = re.compile(r"fraud|chargeback|suspicious|dispute")
# What happens to a payment after it has been decided on.
_LATER_EVENT = re.compile(
    r"status|outcome|result|response|declined?|failure|failed|refusal|refused|approval|approved|paid"
    r"|authori[sz](ation|ed)|captured?|settled|settlement|fees?|net|commission|interchange|payout|available"
    r"|refund(s|ed)?|reversal|reversed|void(ed)?|cancel(l?ed|lation)|dispute[sd]?|chargeback"
    r"|fulfill?(ed|ment)|shipped|delivered|updated|modified"
)
# Words that leave such a name about this payment, as those in `marital_status` and `refunds_30d` do not.
_DETAIL_OF_AN_EVENT = re.compile(
    rf"{OF_A_PAYMENT}|charge|amount|amt|total|converted|currency|tax(es)?|reason|code|message|type|id|flag"
    r"|date|time|timestamp|at|on|is|was|has|last|evidence|due|details|description|auth|financial|automatic"
    r"|costs?|effective|application|processing|processor|scheme|network|gateway|issuer|acquirer|stripe|paypal"
)
_LATER_NAME = re.compile(
    r"auth(code|id)|sellermessage|transfer(id|date|group)?|balancetransaction(id)?|outstandingbalance"
    r"|(payment|transaction|order)state|merchantservicecharge"
)
_SENSITIVE_NAME = re.compile(
    r"(card|cc|creditcard|account|acct|phone)(no|num|number)|pan|iban|cvv|cvc|ssn|dob|.*birth.*|phone|mobile"
    r"|(customer|user|billing|shipping)?(email|address|street|(first|last|full)name)|name|first|last|ip|ipaddress"
)


def known_only_later(sample: Sample) -> list[str]:
    """The columns whose names say what became of a payment, such as `Amount Refunded` and `Status`."""
    return [name for name in sample.fields if _tells_of_later_event(zone_in_name(name).rest)]


def _tells_of_later_event(name: str) -> bool:
    words = words_of(name)
    details = [word for word in words if not _LATER_EVENT.fullmatch(word)]
    is_only_an_event = len(details) < len(words) and all(map(_DETAIL_OF_AN_EVENT.fullmatch, details))
    return is_only_an_event or bool(_LATER_NAME.fullmatch(plain(name)))


def find_leaks(sample: Sample, settings: Settings, schema: Schema) -> dict[str, str]:
    """Each suspect feature, with the grounds for suspecting it."""
    labels = np.empty(0, np.int8)
    if schema.label in sample.fields:
        labels = read_label_column(sample.fields[schema.label], settings)
    is_known = np.isin(labels, (Label.FRAUD, Label.LEGITIMATE))
    is_fraud = labels[is_known] == Label.FRAUD
    can_be_measured = _FEWEST_FRAUDS <= is_fraud.sum() <= len(is_fraud) / 2

    leaks = {}
    for name in filter(sample.fields.__contains__, (*schema.numbers, *schema.categories)):
        best_f1 = 0.0
        if can_be_measured:
            texts = sample.fields[name].filter(is_known)
            values = texts.dictionary_encode().indices.to_numpy()
            scores = [_fraud_rate_in_other_half(values, is_fraud), 1.0 - is_blank(texts)]
            if name in schema.numbers:
                numbers = np.nan_to_num(sample.numbers(name, settings)[is_known])
                scores += [numbers, -numbers]
            best_f1 = max(_best_f1(score, is_fraud) for score in scores)
        if best_f1 >= _TOO_GOOD_F1:
            leaks[name] = f"it alone picks out the frauds (F1 {best_f1:.2f})"
        elif _TELLTALE_NAME.search(plain(name)):
            leaks[name] = "its name suggests so"
    return leaks


def _fraud_rate_in_other_half(values: Array, is_fraud: Array) -> Array:
    """Score each row by the share of frauds that have its value.

    Each row's value is judged by rows that it is not among, so that a unique value proves nothing.
    """
    half = np.arange(len(values)) % 2
    own_cell = 2 * values + half
    other_cell = 2 * values + 1 - half
    cells = 2 * (values.max() + 1)
    frauds = np.bincount(own_cell, is_fraud, minlength=cells)
    rows = np.bincount(own_cell, minlength=cells)
    return np.asarray((frauds[other_cell] + is_fraud.mean()) / (rows[other_cell] + 1))


def _best_f1(score: Array, is_fraud: Array) -> float:
    """At any threshold. scikit-learn has this curve, but takes a second to import."""
    _, rank = np.unique(-score, return_inverse=True)
    caught = np.bincount(rank, is_fraud).cumsum()
    precision = caught / np.bincount(rank).cumsum()
    recall = caught / is_fraud.sum()
    return float((2 * precision * recall / (precision + recall + 1e-12)).max())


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
        has_its_name = bool(_SENSITIVE_NAME.fullmatch(plain(name)))
        return name in sample.fields and (has_its_name or is_personal_kind(kinds_of(settings).get(name, "")))

    return tuple(
        name for name in (*settings.numbers, *settings.categories, *settings.ages) if is_sensitive(name)
    )
