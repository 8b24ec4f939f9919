"""Gives a field's values the canonical form of their kind.

Hashes of these forms are stored, so a form that has been released must never change.
"""

import pyarrow as pa
import pyarrow.compute as pc

from streamcs.reading.canonical.addresses import canonical_addresses, canonical_names
from streamcs.reading.canonical.countries import canonical_countries
from streamcs.reading.canonical.editing import Change, Characters, blank_where
from streamcs.reading.canonical.emails import canonical_emails
from streamcs.reading.canonical.ips import canonical_ips
from streamcs.reading.canonical.phones import canonical_phones
from streamcs.reading.values.text import as_key

LIKE_AN_IBAN = r"^[A-Za-z]{2}\d\d(?:[ -]?[A-Za-z\d]){11,30}$"

_NO_GAPS = Characters(" -.", is_inverted=True)
_WORDS_FOR_NOBODY = ["0", "-1", "-", "?", "n a", "n/a", "none", "null", "nan", "unknown", "undefined"]
_WORDS_FOR_NOBODY += ["guest", "anonymous", "not provided", "x", "xx", "xxx"]
PLACEHOLDERS = pa.array(
    [cased for word in _WORDS_FOR_NOBODY for cased in (word, word.upper(), word.capitalize())]
    + ["0" * length for length in range(2, 35)]
    + ["00000000-0000-0000-0000-000000000000"]
)


def _canonical_accounts(texts: pa.StringArray) -> pa.StringArray:
    return pc.ascii_upper(_NO_GAPS.kept_in(texts))


_FORMS: dict[str, Change] = {
    "email": canonical_emails,
    "ip": canonical_ips,
    "address": canonical_addresses,
    "name": canonical_names,
    "account": _canonical_accounts,
    "country": canonical_countries,
    "domain": pc.utf8_lower,
    "id": lambda texts: texts,
}


def canonical(column: pa.Array, kind: str) -> pa.StringArray:
    """The text that is hashed. A placeholder, such as the guest id 0, is blank. With no kind it is `as_key`.

    >>> canonical(pa.array(["gb82 west 1234 5698 7654 32", "unknown"]), "account").to_pylist()
    ['GB82WEST12345698765432', '']
    """
    texts = as_key(column)
    if not kind:
        return texts
    kind, _, calling_code = kind.partition("+")
    texts = canonical_phones(texts, calling_code) if kind == "phone" else _FORMS[kind](texts)
    return blank_where(pc.is_in(texts, PLACEHOLDERS), texts)
