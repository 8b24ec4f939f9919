"""Spellings that a value gets by its own look, where nobody says what kind of value it is.

A list does not know which fields it will be tried on, so its entries are stored like this.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import buffers
from streamcs.reading.canonical.addresses import LIKE_A_NAME, LIKE_AN_ADDRESS
from streamcs.reading.canonical.editing import changed_where
from streamcs.reading.canonical.emails import DOMAIN, LIKE_AN_EMAIL
from streamcs.reading.canonical.ips import LIKE_AN_IP
from streamcs.reading.canonical.kinds import LIKE_AN_IBAN, canonical
from streamcs.reading.canonical.phones import LIKE_A_PHONE
from streamcs.reading.values.cards import is_long_number, only_digits
from streamcs.reading.values.text import as_key, is_blank, matches

RANGE_OF_IPS = r"^[\da-fA-F]*[.:][\da-fA-F]*[.:][\da-fA-F:.]*(?:/[\d.]+| ?- ?[\da-fA-F:.]+)$"
RANGE_OF_BINS = r"^(?:\d{6} ?- ?\d{6}|\d{8} ?- ?\d{8})$"
ANY_AT_A_DOMAIN = rf"^\*?@{DOMAIN}$"
UNDER_A_DOMAIN = rf"^(?:\*?@)?\*?\.{DOMAIN}$"
_PATTERN = "|".join([RANGE_OF_IPS, RANGE_OF_BINS, ANY_AT_A_DOMAIN, UNDER_A_DOMAIN])
_EMAIL_OR_DOMAIN = rf"^(?:\S+@)?{DOMAIN}$"
_MAYBE_IPV6 = r"^[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*$"
# The first kind that fits is taken. Each has the characters of which a value needs one, which spares most
# columns the search; its pattern; and a pattern that rules it out.
_LOOKS = {
    "email": ("@", LIKE_AN_EMAIL, None),
    "ip": (".:", LIKE_AN_IP, None),
    "phone": ("+ (-./0", LIKE_A_PHONE, r"^(?:[1-9]\d*|0[1-9]\d*|\d*\.\d+|\d{4}-\d\d-\d\d)$"),
    "account": ("0123456789", LIKE_AN_IBAN, r"^(?:\D*\d){0,9}\D*$|^[\da-f-]+$"),
    "address": (" ", LIKE_AN_ADDRESS, r"^\D*$|^\PL*$"),
    "name": (" ", LIKE_A_NAME, None),
}


def usual_spelling(values: pa.Array) -> pa.StringArray:
    """Emails and domains in lower case, card numbers without gaps, and IPv6 addresses at their shortest.

    >>> usual_spelling(pa.array(["Bad.Guy@Example.com", "2001:DB8:0::1", "Tok_A"])).to_pylist()
    ['bad.guy@example.com', '2001:db8::1', 'Tok_A']
    """
    texts = as_key(values)
    characters = _characters_in(texts)
    if "." in characters:
        texts = changed_where(matches(texts, _EMAIL_OR_DOMAIN), texts, pc.utf8_lower)
    if characters & {" ", "-"}:
        texts = changed_where(is_long_number(texts), texts, only_digits)
    if ":" in characters:
        texts = changed_where(matches(texts, _MAYBE_IPV6), texts, partial(_canonical_or_as_it_is, kind="ip"))
    return texts


class Listed(NamedTuple):
    texts: pa.StringArray
    is_reworded: Array  # it looks like a phone number, an account, an address or a name


def listed_spelling(values: pa.Array) -> Listed:
    """The canonical form of the kind that each looks like, or else its usual spelling.

    >>> entries = pa.array(["A.nn+x@gmail.com", "+1 (202) 555-0103", "1 High Street", "Tok_A"])
    >>> listed_spelling(entries).texts.to_pylist()
    ['ann@gmail.com', '+12025550103', '1 high st', 'Tok_A']
    """
    texts = usual_spelling(values)
    characters = _characters_in(texts)
    has_a_kind = np.zeros(len(texts), bool)
    is_reworded = np.zeros(len(texts), bool)
    for kind, (needed, pattern, exception) in _LOOKS.items():
        if characters.intersection(needed) and (fits := matches(texts, pattern) & ~has_a_kind).any():
            fits &= ~matches(texts, exception) if exception else True
            has_a_kind |= fits
            is_reworded |= fits & (kind not in ("email", "ip"))
            texts = changed_where(fits, texts, partial(_canonical_or_as_it_is, kind=kind))
    return Listed(texts, is_reworded)


def has_other_spellings(text: str, kind: str) -> bool:
    """Whether a value may match this text although their hashes in a field of this kind differ."""
    texts = pa.array([text])
    if matches(texts, _PATTERN)[0]:
        return True
    if kind:
        return bool(is_blank(canonical(texts, kind))[0] or (kind == "email" and "@" not in text))
    has_a_look = matches(texts, f"{_EMAIL_OR_DOMAIN}|{_MAYBE_IPV6}|{LIKE_AN_IP}|^\\+[\\d ().-]{{7,}}$")
    return bool(has_a_look[0] or is_long_number(texts)[0])


def _characters_in(texts: pa.StringArray) -> set[str]:
    return set(map(chr, np.flatnonzero(np.bincount(buffers(texts).content)).tolist()))


def _canonical_or_as_it_is(texts: pa.StringArray, kind: str) -> pa.StringArray:
    """A placeholder can be listed too."""
    forms = canonical(texts, kind)
    return pc.if_else(is_blank(forms), texts, forms)
