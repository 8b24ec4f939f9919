"""Fields that are a part of another, such as `card:first6`, `card:last4` and `email:domain`."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from streamcs.reading.values.cards import is_long_number
from streamcs.reading.values.text import as_key
from streamcs.schema import source_of

_ALL_BUT_THE_DOMAIN = r"(?s)^(?:.*@|[^@]*$)"
_IPV4 = r"^(\d{1,3}\.\d{1,3}\.\d{1,3})\.\d{1,3}$"
_IPV6 = r"^([\da-f]{1,4}:[\da-f]{1,4}:[\da-f]{1,4}):[\da-f:]+$"


class WithBlanks(dict[str, pa.Array]):
    """A batch's fields, in which any name can be looked up. A part is derived, and an absent one blank."""

    def __init__(self, fields: Mapping[str, pa.Array], rows: int) -> None:
        super().__init__(fields)
        self.rows = rows

    def __missing__(self, name: str) -> pa.Array:
        source, part = source_of(name)
        if part:
            return _part_of(self[source], part)
        return pa.nulls(self.rows, pa.string())


def _part_of(column: pa.Array, part: str) -> pa.StringArray:
    """The domain, the network, the issuer's BIN, or the first or last characters of each value.

    A value that is too short for the part, or has no such part, gives a blank.
    """
    texts = as_key(column)
    if part == "domain":
        return pc.utf8_lower(pc.replace_substring_regex(texts, _ALL_BUT_THE_DOMAIN, ""))
    if part == "network":
        return _networks(pc.utf8_lower(texts))
    if part == "bin":
        is_card = is_long_number(texts)
        return (
            _part_of(pc.if_else(is_card, texts, ""), "first6") if is_card.any() else pa.repeat("", len(texts))
        )
    for separator in " -":  # as card numbers are grouped
        texts = pc.replace_substring(texts, separator, "")
    if part.startswith("first"):
        length = int(part.removeprefix("first"))
        characters = pc.utf8_slice_codeunits(texts, 0, length)
    else:
        length = int(part.removeprefix("last"))
        characters = pc.utf8_slice_codeunits(texts, -length)
    return pc.if_else(pc.less(pc.utf8_length(texts), length), "", characters)


def _networks(texts: pa.StringArray) -> pa.StringArray:
    """
    >>> _networks(pa.array(["192.0.2.77", "2001:db8:7::1", "unknown"])).to_pylist()
    ['192.0.2.0/24', '2001:db8:7::/48', '']
    """
    networks = pc.replace_substring_regex(texts, _IPV4, r"\1.0/24")
    networks = pc.replace_substring_regex(networks, _IPV6, r"\1::/48")
    return pc.if_else(pc.equal(networks, texts), "", networks)
