"""Refuses a list's entry that can never match the fields that are looked up in it."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.errors import InputError
from streamcs.reading.canonical.countries import country_code
from streamcs.reading.canonical.emails import DOMAIN
from streamcs.reading.canonical.ips import LIKE_AN_IP
from streamcs.reading.canonical.parts import length_of
from streamcs.reading.conditions import spellings
from streamcs.reading.conditions.matching import MOST_BINS_IN_A_RANGE, bins_in
from streamcs.reading.conditions.names import Raw
from streamcs.reading.values.text import as_key, is_blank, map_distinct, matches
from streamcs.rules.list_file import ListedValues
from streamcs.rules.rulebook import Rule
from streamcs.schema import source_of

_DOMAINS = f"^{DOMAIN}$|{spellings.ANY_AT_A_DOMAIN}|{spellings.UNDER_A_DOMAIN}"
# By a field's part or kind: what an entry for it must look like, and that in words.
_LOOKS = {
    "email": (rf"^[^\s*]+@[^\s*]+$|{_DOMAINS}", "an email address, a domain or *.domain"),
    "domain": (_DOMAINS, "a domain or *.domain"),
    "ip": (f"{LIKE_AN_IP}|{spellings.RANGE_OF_IPS}", "an IP address or a range of them"),
    "network": (spellings.RANGE_OF_IPS, "a range of IP addresses, such as 192.0.2.0/24"),
    "phone": (r"^[^\pL*]*\d{2}[^*]*$", "a whole phone number"),
}


def fields_tried_on(list_name: str, rules: Iterable[Rule]) -> list[Raw]:
    """The fields that these rules look up in a list."""
    return [field for rule in rules for name, field in rule.condition.list_tests if name == list_name]


def refuse_hopeless_entries(values: ListedValues, fields: Sequence[Raw]) -> None:
    """The error names the entry's line, and never the entry."""
    if not fields:
        return
    texts = as_key(values.value)
    verdicts = [_could_match(texts, field) for field in fields]
    is_hopeless = ~np.logical_or.reduce([is_blank(texts), *(could for could, _ in verdicts)])
    if is_hopeless.any():
        others = f" Nor can {count:,} more." if (count := is_hopeless.sum() - 1) else ""
        raise InputError(
            f"{values.place(int(is_hopeless.argmax()))}: this can never match {fields[0].field}, which needs "
            f"{verdicts[0][1]}.{others}"
        )


def _could_match(texts: pa.StringArray, field: Raw) -> tuple[Array, str]:
    """Whether each entry could, and what it takes."""
    part = source_of(field.field).part
    kind = field.kind.partition("+")[0]
    if length := length_of(part):
        is_a_range = matches(texts, rf"^\d{{{length}}} ?- ?\d{{{length}}}$")
        is_a_range[is_a_range] = map_distinct(
            texts.filter(is_a_range), lambda text: bool(bins_in(text)), bool
        )
        could = is_a_range | (pc.utf8_length(texts).to_numpy() == length)
        return could, f"{length} characters, or a range of up to {MOST_BINS_IN_A_RANGE:,} BINs that long"
    if kind == "country":
        is_a_code = matches(texts, r"^\w{2,3}$")
        return is_a_code | map_distinct(texts, lambda text: bool(country_code(text)), bool), "a country"
    pattern, needs = _LOOKS.get(part or kind, ("", ""))
    return matches(texts, pattern), needs
