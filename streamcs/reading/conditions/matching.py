"""How a field's value is matched with a list's entry or a rule's text, when only their hashes may be kept.

A value matches in any of its spellings, or by a pattern: a range of IP addresses, or all under a domain.
"""

import ipaddress
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import BLANK, U64, Hasher
from streamcs.reading.canonical.countries import spellings_of
from streamcs.reading.canonical.editing import before, changed_where, one_by_one, replacing
from streamcs.reading.canonical.emails import domains_of
from streamcs.reading.canonical.ips import IPV4_PREFIX, canonical_ips, packed_ipv6
from streamcs.reading.canonical.kinds import canonical
from streamcs.reading.canonical.phones import as_dialled_at_home
from streamcs.reading.conditions import spellings
from streamcs.reading.conditions.spellings import listed_spelling, usual_spelling
from streamcs.reading.values.text import as_exact_key, as_key, is_blank, matches

MOST_BINS_IN_A_RANGE = 10_000
_IPV4 = r"^(?P<a>\d{1,3})\.(?P<b>\d{1,3})\.(?P<c>\d{1,3})\.(?P<d>\d{1,3})$"
_ADDRESS_BYTES = 16  # since every address is taken as IPv6
# The key of a pattern is 40 bits of its hash, this tag, and its number. So a list of keys shows which
# patterns are worth trying. A range's number is the length of its prefix, and a domain's follows those.
_PATTERN_TAG = U64(0xC1D700)
_TAG_BITS = U64(0xFFFF00)
_NUMBER_BITS = U64(0xFF)
_LONGEST_PREFIX = 8 * _ADDRESS_BYTES
_MOST_LABELS = 10  # of a domain
REWORDED = _LONGEST_PREFIX + _MOST_LABELS + 1  # the number for entries such as addresses and names


class EntryKeys(NamedTuple):
    keys: Array
    rows: Array  # the value that each key came from. A blank has none, and a range may have several


def entry_keys(values: pa.Array, hasher: Hasher) -> EntryKeys:
    """The keys under which these values are looked for."""
    written = as_key(values)
    at_a_domain = matches(written, spellings.ANY_AT_A_DOMAIN)
    keys = _listed_keys(changed_where(at_a_domain, written, domains_of), hasher)
    of_patterns: dict[int, Array] = {}
    for pattern, keys_of in (
        (spellings.RANGE_OF_IPS, _keys_of_ips),
        (spellings.RANGE_OF_BINS, _keys_of_bins),
        (spellings.UNDER_A_DOMAIN, _keys_under),
    ):
        for row in np.flatnonzero(matches(written, pattern)).tolist():
            if len(its_keys := keys_of(written[row].as_py(), hasher)):
                of_patterns[row] = its_keys
    keys[list(of_patterns)] = BLANK
    plain_rows = np.flatnonzero(keys)
    rows = np.concatenate([plain_rows, *(np.full(len(its), row) for row, its in of_patterns.items())])
    order = np.argsort(rows, kind="stable")
    return EntryKeys(np.concatenate([keys[plain_rows], *of_patterns.values()])[order], rows[order])


def patterns_among(keys: Array) -> set[int]:
    """The numbers of the patterns among these keys, and now and then one more by chance."""
    numbers = keys[(keys & _TAG_BITS) == _PATTERN_TAG] & _NUMBER_BITS
    return {number for number in np.unique(numbers).tolist() if number <= REWORDED}


def bins_in(text: str) -> range:
    """Those of a range such as 411125-411135. There are none if it runs backwards or is too long."""
    first, last = map(int, text.split("-"))
    return range(first, last + 1) if last - first < MOST_BINS_IN_A_RANGE else range(0)


class Written(NamedTuple):
    """A field's values as they came."""

    values: pa.Array
    kind: str
    hasher: Hasher


class FieldKeys:
    """The keys that one field of a batch may match by. Zero is a blank."""

    def __init__(self, usual: Array, written: Written | None = None, logged: Sequence[Array] = ()) -> None:
        """Hold the keys of a field's canonical or usual spelling.

        With nothing `written`, as in the decision log, those and any others that were `logged` are all.
        """
        self.usual = usual
        self.list_matches: dict[str, Array] = {}  # by list, since several rules may ask
        self._written = written
        self._logged = logged

    @classmethod
    def of(cls, values: pa.Array, hasher: Hasher, kind: str = "") -> Self:
        texts = canonical(values, kind) if kind else usual_spelling(values)
        return cls(hasher(texts), Written(values, kind, hasher))

    @cached_property
    def is_present(self) -> Array:
        """A placeholder has no canonical form, but can be named as it is written."""
        if self._written and self._written.kind:
            return ~is_blank(as_key(self._written.values))
        return np.asarray(self.usual != BLANK)

    def candidates(self, patterns: Iterable[int]) -> Iterator[Array]:
        """A key for each row, for each way in which it may match. These `patterns` are tried too."""
        spelled = [self.usual, *(self._other_spellings if self._written else self._logged)]
        yield from spelled
        for number in patterns:
            if number == REWORDED:
                yield from (_tagged(keys, REWORDED) for keys in spelled)
            elif self._written:
                yield self._in_ranges(number) if number <= _LONGEST_PREFIX else self._under_domains(number)

    @cached_property
    def _other_spellings(self) -> list[Array]:
        """Earlier releases stored an entry as it was written, or in its usual spelling."""
        assert self._written
        values, kind, hasher = self._written
        forms = [as_exact_key(values)]
        if kind or not pa.types.is_integer(values.type):
            forms += [usual_spelling(values), listed_spelling(values).texts, *_aliases(values, kind)]
        if pc.match_substring(forms[0], "@").true_count:
            forms.append(domains_of(forms[0]))
        distinct = {keys.tobytes(): keys for keys in map(hasher, forms)}
        return [keys for keys in distinct.values() if not np.array_equal(keys, self.usual)]

    def _in_ranges(self, length: int) -> Array:
        assert self._written
        rows, addresses = self._addresses
        keys = np.zeros(len(self.usual), np.uint64)
        keys[rows] = _range_keys(addresses, length, self._written.hasher)
        return keys

    def _under_domains(self, number: int) -> Array:
        assert self._written
        last_labels = rf"(?s)^(?:.*[@.])?((?:[^@.]+\.){{{number - _LONGEST_PREFIX - 1}}}[^@.]+)$"
        domains = replacing(last_labels, r"\1")(pc.utf8_lower(as_key(self._written.values)))
        return _tagged(self._written.hasher(domains), number)

    @cached_property
    def _addresses(self) -> tuple[Array, Array]:
        """The rows that hold an IP address or a network, and the 16 bytes of each."""
        assert self._written
        written = before("/", as_key(self._written.values))
        texts = canonical_ips(written)
        texts = pc.if_else(is_blank(texts), written, texts)
        ipv4_rows = np.flatnonzero(matches(texts, _IPV4))
        parts = pc.extract_regex(texts.take(ipv4_rows), _IPV4).flatten()
        octets = np.column_stack([part.cast(pa.int32()).to_numpy() for part in parts])
        is_valid = (octets < 256).all(axis=1)
        addresses = np.zeros((len(texts), _ADDRESS_BYTES), np.uint8)
        addresses[ipv4_rows, :12] = np.frombuffer(IPV4_PREFIX, np.uint8)
        addresses[ipv4_rows, 12:] = octets
        rows = ipv4_rows[is_valid].tolist()
        for row in np.flatnonzero(matches(texts, ":")).tolist():
            if address := packed_ipv6(texts[row].as_py()):
                addresses[row] = np.frombuffer(address, np.uint8)
                rows.append(row)
        return np.array(rows, np.int64), addresses[rows]


def _aliases(values: pa.Array, kind: str) -> list[pa.StringArray]:
    """How an entry that does not look like its kind, such as `ng` or a local number, may have been stored."""
    kind_name, _, calling_code = kind.partition("+")
    if kind_name not in ("phone", "country", "name"):
        return []
    texts = canonical(values, kind)
    if kind_name == "phone":
        return [pc.utf8_ltrim(texts, "+"), *(as_dialled_at_home(texts, calling_code) if calling_code else ())]
    forms = [texts]
    if kind_name == "country":
        most = max(map(len, map(spellings_of, texts.unique().to_pylist())), default=0)
        forms = [one_by_one(partial(_spelling_of_country, at))(texts) for at in range(most)]
    return [
        listed_spelling(cased).texts
        for one in forms
        for cased in (one, pc.utf8_lower(one), pc.utf8_upper(one), pc.utf8_title(one))
    ]


def _spelling_of_country(number: int, code: str) -> str:
    return spellings_of(code)[min(number, len(spellings_of(code)) - 1)]


def _listed_keys(texts: pa.StringArray, hasher: Hasher) -> Array:
    listed = listed_spelling(texts)
    keys = hasher(listed.texts)
    return np.where(listed.is_reworded, _tagged(keys, REWORDED), keys)


def _keys_of_ips(text: str, hasher: Hasher) -> Array:
    blocks = [(np.frombuffer(address, np.uint8)[None], length) for address, length in _ranges_in(text)]
    return np.array([_range_keys(address, length, hasher)[0] for address, length in blocks], np.uint64)


def _keys_of_bins(text: str, hasher: Hasher) -> Array:
    """An id may look like a range, so the text itself is among the keys."""
    digits = len(text.partition("-")[0].strip())
    bins = [str(one).zfill(digits) for one in bins_in(text)]
    return np.append(hasher(pa.array(bins, pa.string())), _listed_keys(pa.array([text]), hasher))


def _keys_under(text: str, hasher: Hasher) -> Array:
    domain = text.lstrip("*@.").lower()
    labels = min(domain.count(".") + 1, _MOST_LABELS)
    return _tagged(hasher(pa.array([domain])), _LONGEST_PREFIX + labels)


def _ranges_in(text: str) -> list[tuple[bytes, int]]:
    """The first address and the prefix's length of each block in 192.0.2.0/24 or 192.0.2.1-192.0.2.9."""
    blocks: list[Any]
    try:
        if "-" in text:
            first, last = (ipaddress.ip_address(end) for end in re.split(" ?- ?", text))
            blocks = list(ipaddress.summarize_address_range(first, last))
        else:
            blocks = [ipaddress.ip_network(text, strict=False)]
    except (ValueError, TypeError):
        return []
    prefix = IPV4_PREFIX if blocks[0].version == 4 else b""
    return [(prefix + block.network_address.packed, 8 * len(prefix) + block.prefixlen) for block in blocks]


def _range_keys(addresses: Array, length: int, hasher: Hasher) -> Array:
    """The key of the range of this length that holds each address."""
    mask = np.packbits(np.arange(8 * _ADDRESS_BYTES) < length)
    starts = _ADDRESS_BYTES * np.arange(len(addresses) + 1, dtype=np.int32)
    content = [None, pa.py_buffer(starts), pa.py_buffer(addresses & mask)]
    hashes = hasher(pa.Array.from_buffers(pa.binary(), len(addresses), content))
    return _tagged(hashes, length)


def _tagged(hashes: Array, pattern: int) -> Array:
    return np.asarray(hashes & ~(_TAG_BITS | _NUMBER_BITS) | _PATTERN_TAG | U64(pattern))
