"""IP addresses, and the networks that they are in."""

import re
from contextlib import suppress
from socket import AF_INET6, inet_ntop, inet_pton

import pyarrow as pa
import pyarrow.compute as pc

from streamcs.reading.canonical.editing import Characters, before, blank_where, changed_where, one_by_one

_IPV4 = r"(?:\d{1,3}\.){3}\d{1,3}"
_IPV6 = r"[\da-fA-F]{0,4}(?::[\da-fA-F]{0,4}){2,7}(?:\.\d+){0,3}(?:%\w+)?"
LIKE_AN_IP = rf"^(?:{_IPV4}(?::\d+)?|{_IPV6}|\[{_IPV6}\](?::\d+)?)(?: *,.*)?$"
IPV4_PREFIX = bytes(10) + b"\xff\xff"  # of an IPv4 address, when it is written as IPv6

_NOT_IN_IPV4 = Characters("0123456789.", is_inverted=True)
_LEADING_ZEROS = r"\b0+(\d)"
_WITH_A_PORT = re.compile(r"\[([\w:.%]+)\](?::\d+)?|([\d.]+):\d+")
_NOBODYS_ADDRESSES = pa.array(["0.0.0.0", "127.0.0.1", "::", "::1"])


def canonical_ips(texts: pa.StringArray) -> pa.StringArray:
    """The caller's own address, at its shortest. One that every machine has is blank.

    >>> spellings = ["192.0.2.07:443", "192.0.2.7, 10.0.0.1", "::ffff:c000:207", "[2001:DB8:0::1]:80", "::1"]
    >>> canonical_ips(pa.array(spellings)).to_pylist()
    ['192.0.2.7', '192.0.2.7', '192.0.2.7', '2001:db8::1', '']
    """
    texts = changed_where(_NOT_IN_IPV4.are_in(texts), texts, _bare_addresses)
    texts = changed_where(_may_have_leading_zeros(texts), texts, _without_leading_zeros)
    return blank_where(pc.is_in(texts, _NOBODYS_ADDRESSES), texts)


def networks_of(addresses: pa.StringArray) -> pa.StringArray:
    """Of canonical addresses.

    >>> networks_of(pa.array(["192.0.2.77", "2001:db8:7::1", "2001:db8::1", "unknown"])).to_pylist()
    ['192.0.2.0/24', '2001:db8:7::/48', '2001:db8::/48', '']
    """
    is_ipv4 = pc.and_(pc.equal(pc.count_substring(addresses, "."), 3), ~_NOT_IN_IPV4.are_in(addresses))
    first_octets = pc.list_element(pc.split_pattern(addresses, ".", max_splits=1, reverse=True), 0)
    networks = pc.if_else(is_ipv4, pc.binary_join_element_wise(first_octets, "0/24", "."), addresses)
    return changed_where(pc.invert(is_ipv4), networks, one_by_one(_ipv6_network))


def packed_ipv6(text: str) -> bytes | None:
    with suppress(OSError, ValueError):
        return inet_pton(AF_INET6, text)
    return None


def _bare_addresses(texts: pa.StringArray) -> pa.StringArray:
    """Each proxy adds an address after the caller's."""
    return one_by_one(_bare_address)(pc.utf8_trim_whitespace(before(",", texts)))


def _bare_address(text: str) -> str:
    if with_port := _WITH_A_PORT.fullmatch(text):
        text = with_port[1] or with_port[2] or text
    packed = packed_ipv6(text.partition("%")[0]) if ":" in text else None
    if packed is None:
        return text
    return ".".join(map(str, packed[12:])) if packed.startswith(IPV4_PREFIX) else inet_ntop(AF_INET6, packed)


def _may_have_leading_zeros(texts: pa.StringArray) -> pa.BooleanArray:
    return pc.or_(pc.starts_with(texts, "0"), pc.match_substring(texts, ".0"))


def _without_leading_zeros(texts: pa.StringArray) -> pa.StringArray:
    shorter = pc.replace_substring_regex(texts, _LEADING_ZEROS, r"\1")
    return pc.if_else(_NOT_IN_IPV4.are_in(texts), texts, shorter)


def _ipv6_network(text: str) -> str:
    packed = packed_ipv6(text)
    return f"{inet_ntop(AF_INET6, packed[:6] + bytes(10))}/48" if packed else ""
