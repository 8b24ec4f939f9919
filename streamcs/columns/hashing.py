"""Stable keyed hashes of text: SipHash-2-4 over a whole Arrow column. Zero stands for a blank."""

from hashlib import blake2b

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array, compiled

BLANK = np.uint64(0)
U64 = np.uint64


class Hasher:
    def __init__(self, secret: str = "") -> None:
        self.key = np.frombuffer(blake2b(secret.encode(), digest_size=16).digest(), "<u8")

    def __call__(self, texts: pa.StringArray) -> Array:
        """Blanks must be empty strings or nulls that take no bytes."""
        return _hash_all(*buffers(texts), self.key)

    def one(self, text: str) -> int:
        return int(self(pa.array([text]))[0])


def buffers(texts: pa.Array) -> tuple[Array, Array]:
    """The offsets and the bytes of a string or binary column, without a copy."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int32, len(texts) + 1, texts.offset * 4)
    content = np.frombuffer(data or b"", np.uint8)
    # One array type, and so one compilation, whoever owns the memory.
    starts.flags.writeable = content.flags.writeable = False
    return starts, content


def combine(parts: list[Array]) -> Array:
    """One key for an entity of several columns. It is blank if any part is."""
    key = parts[0]
    for part in parts[1:]:
        mixed = ((key ^ (key >> U64(29))) * U64(0x9E3779B97F4A7C15) + part) | U64(1 << 63)
        key = np.where((key == BLANK) | (part == BLANK), BLANK, mixed)
    return key


@compiled
def _rotate(word: np.uint64, bits: int) -> np.uint64:
    return (word << U64(bits)) | (word >> U64(64 - bits))


@compiled
def _round(a: U64, b: U64, c: U64, d: U64) -> tuple[U64, U64, U64, U64]:
    a, c = a + b, c + d
    b, d = _rotate(b, 13) ^ a, _rotate(d, 16) ^ c
    a, c = _rotate(a, 32) + d, c + b
    return a, _rotate(b, 17) ^ c, _rotate(c, 32), _rotate(d, 21) ^ a


@compiled
def _hash_all(offsets: Array, data: Array, key: Array) -> Array:
    hashes = np.zeros(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        start, end = offsets[row], offsets[row + 1]
        if start == end:
            continue
        a, b = key[0] ^ U64(0x736F6D6570736575), key[1] ^ U64(0x646F72616E646F6D)
        c, d = key[0] ^ U64(0x6C7967656E657261), key[1] ^ U64(0x7465646279746573)
        for at in range(start, end + 1, 8):
            word = U64(end - start) << U64(56) if at + 8 > end else U64(0)
            for byte in range(min(8, end - at)):
                word |= U64(data[at + byte]) << U64(8 * byte)
            a, b, c, d = _round(a, b, c, d ^ word)
            a, b, c, d = _round(a, b, c, d)
            a ^= word
        c ^= U64(0xFF)
        for _ in range(4):
            a, b, c, d = _round(a, b, c, d)
        hashes[row] = max(a ^ b ^ c ^ d, U64(1))
    return hashes
