"""Stable keyed hashes of text: SipHash-2-4 over a whole Arrow column. Zero stands for a blank."""

from hashlib import blake2b
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array, compiled

BLANK = np.uint64(0)
U64 = np.uint64


class Hasher:
    """Hashes columns with a key made from a secret. With no secret, anyone can make the same hashes."""

    def __init__(self, secret: str = "") -> None:
        self.key = np.frombuffer(blake2b(secret.encode(), digest_size=16).digest(), "<u8")

    def __call__(self, texts: pa.StringArray) -> Array:
        """Blanks must be empty strings, or nulls that take no bytes."""
        starts, content = buffers(texts)
        return _siphash_all(starts, content, self.key)

    def one(self, text: str) -> int:
        return int(self(pa.array([text]))[0])

    @property
    def check(self) -> str:
        """What is stored beside hashes, to tell later whether a key is the one that made them."""
        return f"{self.one('streamcs'):x}"[:8]


class Buffers(NamedTuple):
    starts: Array  # where each value starts in the content, and lastly where they all end
    content: Array


def buffers(texts: pa.Array) -> Buffers:
    """The bytes of a string or binary column, without a copy."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int32, count=len(texts) + 1, offset=texts.offset * 4)
    content = np.frombuffer(data or b"", np.uint8)
    # Read-only whoever owns the memory, so that Numba sees one type and compiles once.
    starts.flags.writeable = False
    content.flags.writeable = False
    return Buffers(starts, content)


def combine(parts: list[Array]) -> Array:
    """One key for an entity of several columns. It is blank if any part is."""
    key = parts[0]
    for part in parts[1:]:
        scrambled = (key ^ (key >> U64(29))) * U64(0x9E3779B97F4A7C15)
        never_blank = (scrambled + part) | U64(1 << 63)
        key = np.where((key == BLANK) | (part == BLANK), BLANK, never_blank)
    return key


@compiled
def _rotate(word: np.uint64, bits: int) -> np.uint64:
    return (word << U64(bits)) | (word >> U64(64 - bits))


@compiled
def _sip_round(v0: U64, v1: U64, v2: U64, v3: U64) -> tuple[U64, U64, U64, U64]:
    v0 += v1
    v2 += v3
    v1 = _rotate(v1, 13) ^ v0
    v3 = _rotate(v3, 16) ^ v2
    v0 = _rotate(v0, 32) + v3
    v2 += v1
    v1 = _rotate(v1, 17) ^ v2
    v3 = _rotate(v3, 21) ^ v0
    return v0, v1, _rotate(v2, 32), v3


@compiled
def _siphash_all(starts: Array, content: Array, key: Array) -> Array:
    """The names are those of Aumasson and Bernstein's paper."""
    hashes = np.zeros(len(starts) - 1, np.uint64)
    for row in range(len(hashes)):
        start = starts[row]
        end = starts[row + 1]
        if start == end:
            continue
        v0 = key[0] ^ U64(0x736F6D6570736575)
        v1 = key[1] ^ U64(0x646F72616E646F6D)
        v2 = key[0] ^ U64(0x6C7967656E657261)
        v3 = key[1] ^ U64(0x7465646279746573)
        for at in range(start, end + 1, 8):
            word = U64(end - start) << U64(56) if at + 8 > end else U64(0)  # the last word has the length
            for byte in range(min(8, end - at)):
                word |= U64(content[at + byte]) << U64(8 * byte)
            v0, v1, v2, v3 = _sip_round(v0, v1, v2, v3 ^ word)
            v0, v1, v2, v3 = _sip_round(v0, v1, v2, v3)
            v0 ^= word
        v2 ^= U64(0xFF)
        for _ in range(4):
            v0, v1, v2, v3 = _sip_round(v0, v1, v2, v3)
        hashes[row] = max(v0 ^ v1 ^ v2 ^ v3, U64(1))
    return hashes
