"""Recognises the columns that hold emails, phones, addresses and the like."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.reading.canonical.addresses import LIKE_AN_ADDRESS
from streamcs.reading.canonical.countries import country_codes
from streamcs.reading.canonical.emails import LIKE_AN_EMAIL
from streamcs.reading.canonical.ips import LIKE_AN_IP
from streamcs.reading.canonical.kinds import LIKE_AN_IBAN, PLACEHOLDERS
from streamcs.reading.canonical.phones import CALLING_CODE, LIKE_A_PHONE, canonical_phones
from streamcs.reading.inference.feature_kinds import words_of
from streamcs.reading.inference.sample import Sample
from streamcs.reading.values.cards import is_card_number
from streamcs.reading.values.text import as_key, is_blank, matches
from streamcs.schema import plain

_VALUES_JUDGED = 300
_MOST = 0.8  # of a column's values
_FEWEST_COUNTRIES_WITH_NO_NAME = 10
_STREET = (
    r"(?i)\b(?:st|street|rd|road|ave?|avenue|ln|lane|dr|drive|way|pl|place|ct|court|close|blvd|apt|flat|suite"
    r"|rue|calle|via|rua)\b|(?:str|stra(?:ss|ß)e|weg|straat|laan|gatan|gade|gata|veien|vej|katu)\b"
)
# What a column's plain name may say that it holds.
_NAMES = {
    "phone": r".*(phone|mobile|msisdn|tel|cell)(no|num|number)?\d?",
    "address": r".*(address|addr|street|line|shipto|billto)1?|(ship|shipping|delivery|billing)",
    "name": r"(.*(first|last|sur|full|given|family|holder|customer|buyer|payer|user|recipient"
    r"|billing|shipping))?name|first|last|(card)?holder",
    "account": r".*(iban|(account|acct)(no|num|number))",
    "country": r".*(country|nationality)(code|iso\d?|name)?",
}
_PAYERS_WORDS = {"customer", "cust", "user", "userid", "customerid", "client", "account", "buyer", "member"}
_OTHER_IDS_WORDS = {"device", "card", "session", "fingerprint"}


def recognise_kinds(sample: Sample, names: list[str]) -> dict[str, str]:
    """The kind of each of these columns that has one."""
    kinds = {name: kind for name in names if (kind := _kind_of(name, sample.fields[name]))}
    has_people = any(kind in ("email", "address") for kind in kinds.values())
    for name in names:
        words = set(words_of(name))
        is_a_payer = bool(words & _PAYERS_WORDS) and words <= {*_PAYERS_WORDS, "id", "no", "number", "uuid"}
        may_be_nobodys = words & (_PAYERS_WORDS | _OTHER_IDS_WORDS) and _has_guests(sample.fields[name])
        if name not in kinds and (may_be_nobodys or (is_a_payer and has_people)):
            kinds[name] = "id"
    return {name: kinds[name] for name in names if name in kinds}


def _kind_of(name: str, column: pa.StringArray) -> str | None:
    values = as_key(column[: 100 * _VALUES_JUDGED].unique())
    values = values.filter(~is_blank(values) & ~pc.is_in(values, PLACEHOLDERS).to_numpy(zero_copy_only=False))
    values = values[:_VALUES_JUDGED]
    if not len(values):
        return None
    named = {kind for kind, pattern in _NAMES.items() if re.fullmatch(pattern, plain(name))}
    if not named and pc.max(pc.binary_length(values)).as_py() > 3 and _mostly(values, r"^-?\d{0,11}\.?\d+$"):
        return "account" if is_card_number(values).mean() > _MOST else None

    if _mostly(values, LIKE_AN_EMAIL):
        return "email"
    if _mostly(values, LIKE_AN_IP) and not _mostly(values, r"^\d\d?:\d\d:\d\d"):
        return "ip"
    if _mostly(values, LIKE_AN_IBAN) and ("account" in named or _mostly(values, r"^[A-Z]{2}.*\d{4}")):
        return "account"
    if is_card_number(values).mean() > _MOST or ("account" in named and _mostly(values, r"^[\d .-]{6,}$")):
        return "account"
    if _mostly(values, LIKE_A_PHONE) and ("phone" in named or matches(values, r"^\+").mean() > 0.3):
        return _phone_kind(values)
    if "country" in named or len(values) >= _FEWEST_COUNTRIES_WITH_NO_NAME:
        is_country = np.mean([code is not None for code in country_codes(values[:50])])
        if is_country > 0.5 if "country" in named else is_country > 0.95 and _mostly(values, r"^\D+$"):
            return "country"
    has_number_and_words = matches(values, r"\d") & matches(values, r"\pL.*\s|\s.*\pL")
    is_like_a_street = matches(values, LIKE_AN_ADDRESS) & matches(values, _STREET)
    if (has_number_and_words & ("address" in named or is_like_a_street)).mean() > 0.5:
        return "address"
    return "name" if "name" in named and _mostly(values, r"^[\pL\pM .,'’-]+$") else None


def _mostly(values: pa.StringArray, pattern: str) -> bool:
    return bool(matches(values, pattern).mean() > _MOST)


def _phone_kind(values: pa.StringArray) -> str:
    """A number with no calling code is taken to have the commonest."""
    codes = pc.extract_regex(canonical_phones(values), CALLING_CODE).drop_null().field("code").to_pylist()
    return "phone" + "".join(f"+{code}" for code, _ in Counter(codes).most_common(1))


def _has_guests(column: pa.StringArray) -> bool:
    """Whether a placeholder is far commoner than any true id, among which there may well be a zero."""
    values, counts = pc.value_counts(as_key(column)).flatten()
    is_placeholder = pc.is_in(values, PLACEHOLDERS).to_numpy(zero_copy_only=False)
    of_ids = counts.to_numpy()[~is_placeholder & ~is_blank(values)]
    has_many = len(of_ids) >= 10
    return has_many and bool(counts.to_numpy()[is_placeholder].max(initial=0) > 3 * of_ids.max())
