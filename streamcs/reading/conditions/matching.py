"""How a field's value is matched with a list's entry or a rule's text, when only their hashes may be kept.

A value matches as it is written, in its usual spelling, or as an address within a range.
"""

import ipaddress
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import BLANK, U64, Hasher, buffers
from streamcs.reading.values.cards import is_long_number, only_digits
from streamcs.reading.values.text import as_exact_key, as_key, matches

_EMAIL_OR_DOMAIN = r"^(?:\S+@)?(?:[\pL\pN_-]+\.)+\pL[\pL\pN-]+$"
_IPV4 = r"^(?P<a>\d{1,3})\.(?P<b>\d{1,3})\.(?P<c>\d{1,3})\.(?P<d>\d{1,3})$"
_MAYBE_IPV6 = r"^[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*$"
_MAYBE_A_RANGE = r"^[\da-fA-F]*[.:][\da-fA-F]*[.:][\da-fA-F:.]*(?:/[\d.]+| ?- ?[\da-fA-F:.]+)$"
# Every address is taken as IPv6, in which those of IPv4 have these first 96 bits.
_IPV4_PREFIX = bytes(10) + b"\xff\xff"
_ADDRESS_BYTES = 16
# The key of a range is 40 bits of its hash, this tag, and the length of its prefix. So a list of keys shows
# which lengths are worth trying.
_RANGE_TAG = U64(0xC1D700)
_TAG_BITS = U64(0xFFFF00)
_LENGTH_BITS = U64(0xFF)


class EntryKeys(NamedTuple):
    keys: Array
    rows: Array  # the value that each key came from. A blank has none, and a range may have several


def entry_keys(values: pa.Array, hasher: Hasher) -> EntryKeys:
    """The keys under which these values are looked for."""
    texts = usual_spelling(values)
    keys = hasher(texts)
    range_keys = []
    range_rows = []
    for row in np.flatnonzero(matches(texts, _MAYBE_A_RANGE)).tolist():
        for address, length in _ranges_in(texts[row].as_py()):
            range_keys.append(_range_keys(np.frombuffer(address, np.uint8)[None], length, hasher))
            range_rows.append(row)
            keys[row] = BLANK
    plain_rows = np.flatnonzero(keys)
    rows = np.append(plain_rows, np.array(range_rows, np.int64))
    order = np.argsort(rows, kind="stable")
    return EntryKeys(np.concatenate([keys[plain_rows], *range_keys])[order], rows[order])


def prefix_lengths(keys: Array) -> set[int]:
    """The lengths of the ranges among these keys, and now and then one more by chance."""
    lengths = keys[(keys & _TAG_BITS) == _RANGE_TAG] & _LENGTH_BITS
    return {length for length in np.unique(lengths).tolist() if length <= 8 * _ADDRESS_BYTES}


def usual_spelling(values: pa.Array) -> pa.StringArray:
    """Emails and domains in lower case, card numbers without gaps, and IPv6 addresses at their shortest.

    >>> usual_spelling(pa.array(["Bad.Guy@Example.com", "2001:DB8:0::1", "Tok_A"])).to_pylist()
    ['bad.guy@example.com', '2001:db8::1', 'Tok_A']
    """
    texts = as_key(values)
    has_byte = np.bincount(buffers(texts).content, minlength=256) > 0  # which spares most columns any search
    if has_byte[ord(".")]:
        texts = pc.if_else(matches(texts, _EMAIL_OR_DOMAIN), pc.utf8_lower(texts), texts)
    if has_byte[ord(" ")] or has_byte[ord("-")]:
        texts = pc.if_else(is_long_number(texts), only_digits(texts), texts)
    if has_byte[ord(":")]:
        is_ipv6 = matches(texts, _MAYBE_IPV6)
        shortest = pa.array([_shortest(text) for text in texts.filter(is_ipv6).to_pylist()], pa.string())
        texts = pc.replace_with_mask(texts, pa.array(is_ipv6), shortest)
    return texts


def has_other_spellings(text: str) -> bool:
    """Whether a value that is written differently may match this one."""
    texts = pa.array([text])
    is_address = matches(texts, f"{_EMAIL_OR_DOMAIN}|{_MAYBE_IPV6}|{_MAYBE_A_RANGE}")
    return bool(is_address[0] or is_long_number(texts)[0])


class FieldKeys:
    """The keys that one field of a batch may match by. Zero is a blank."""

    def __init__(self, usual: Array, column: pa.Array | None = None, hasher: Hasher | None = None) -> None:
        """Hold the keys of a field's usual spelling.

        With no column, as in the decision log, the hashes that were stored are all that there is.
        """
        self.usual = usual
        self.list_matches: dict[str, Array] = {}  # by list, since several rules may ask
        self._column = column
        self._hasher = hasher

    @classmethod
    def of(cls, column: pa.Array, hasher: Hasher) -> "FieldKeys":
        return cls(hasher(usual_spelling(column)), column, hasher)

    def candidates(self, lengths: Iterable[int]) -> Iterator[Array]:
        """A key for each row, for each way in which it may match. Ranges of these `lengths` are tried."""
        yield self.usual
        if self._column is None or self._hasher is None or pa.types.is_integer(self._column.type):
            return
        if self._as_written is not None:  # which is how earlier releases stored a list's entries
            yield self._as_written
        for length in lengths:
            rows, addresses = self._addresses
            if len(rows):
                keys = np.zeros(len(self.usual), np.uint64)
                keys[rows] = _range_keys(addresses, length, self._hasher)
                yield keys

    @cached_property
    def _as_written(self) -> Array | None:
        assert self._hasher
        keys = self._hasher(as_exact_key(self._column))
        return None if np.array_equal(keys, self.usual) else keys

    @cached_property
    def _addresses(self) -> tuple[Array, Array]:
        """The rows that hold an IP address, and the 16 bytes of each."""
        texts = usual_spelling(self._column)
        ipv4_rows = np.flatnonzero(matches(texts, _IPV4))
        parts = pc.extract_regex(texts.take(ipv4_rows), _IPV4).flatten()
        octets = np.column_stack([part.cast(pa.int32()).to_numpy() for part in parts])
        is_valid = (octets < 256).all(axis=1)
        addresses = np.zeros((len(texts), _ADDRESS_BYTES), np.uint8)
        addresses[ipv4_rows, :12] = np.frombuffer(_IPV4_PREFIX, np.uint8)
        addresses[ipv4_rows, 12:] = octets
        rows = ipv4_rows[is_valid].tolist()
        for row in np.flatnonzero(matches(texts, _MAYBE_IPV6)).tolist():
            for address, _ in _ranges_in(texts[row].as_py()):
                addresses[row] = np.frombuffer(address, np.uint8)
                rows.append(row)
        return np.array(rows, np.int64), addresses[rows]


def _shortest(text: str) -> str:
    try:
        address = ipaddress.IPv6Address(text)
    except ValueError:
        return text
    return str(address.ipv4_mapped or address)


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
    prefix = _IPV4_PREFIX if blocks[0].version == 4 else b""
    return [(prefix + block.network_address.packed, 8 * len(prefix) + block.prefixlen) for block in blocks]


def _range_keys(addresses: Array, length: int, hasher: Hasher) -> Array:
    """The key of the range of this length that holds each address."""
    mask = np.packbits(np.arange(8 * _ADDRESS_BYTES) < length)
    starts = _ADDRESS_BYTES * np.arange(len(addresses) + 1, dtype=np.int32)
    content = [None, pa.py_buffer(starts), pa.py_buffer(addresses & mask)]
    hashes = hasher(pa.Array.from_buffers(pa.binary(), len(addresses), content))
    return np.asarray(hashes & ~(_TAG_BITS | _LENGTH_BITS) | _RANGE_TAG | U64(length))
