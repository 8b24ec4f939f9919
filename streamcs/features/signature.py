"""A few bytes that stand for a transaction's own fields, enough to count how many differ from another's.

Each field's value is hashed to four bits. Beyond 64 fields, several share their bits.
"""

import math

import numpy as np

from streamcs.columns.absent import rearranged
from streamcs.columns.compiled import Array, compiled
from streamcs.records.transactions import Features
from streamcs.schema import Schema

U64 = np.uint64
_MOST_WORDS = 4
_FIELDS_PER_WORD = 16


def signature_words(schema: Schema) -> int:
    """How many 64-bit words a signature takes."""
    numbers, categories = schema.signed
    fields = 1 + len(numbers) + len(categories)  # with the amount
    return min(_MOST_WORDS, math.ceil(fields / _FIELDS_PER_WORD))


def signatures(features: Features, schema: Schema) -> Array:
    """A few bits of each field. Only a deployment's first fields are used, so old and new ones compare."""
    signed_numbers, signed_categories = schema.signed
    numbers = features.numbers
    categories = features.categories
    if schema.signed != (schema.numbers, schema.categories):
        numbers = rearranged(numbers, ("", *schema.numbers), ("", *signed_numbers), np.float32("nan"))
        categories = rearranged(categories, schema.categories, signed_categories, U64(0))
    return _sign(numbers, 1 + len(signed_numbers), categories, signature_words(schema))


@compiled
def _sign(numbers: Array, fields: int, categories: Array, words: int) -> Array:
    signed = np.zeros((len(numbers), words), np.uint64)
    bits = numbers.view(np.uint32)
    for row in range(len(numbers)):
        slot = 0
        for field in range(fields + categories.shape[1]):
            if field >= fields:
                value = categories[row, field - fields]
            else:  # NaN has many bit patterns
                value = U64(1) if np.isnan(numbers[row, field]) else U64(bits[row, field])
            mixed = (value + U64(field)) * U64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> U64(32))) * U64(0xD6E8FEB86659FD93)
            signed[row, slot // _FIELDS_PER_WORD] ^= (mixed >> U64(60)) << U64(4 * (slot % _FIELDS_PER_WORD))
            slot = slot + 1 if slot + 1 < words * _FIELDS_PER_WORD else 0
    return signed


@compiled
def differing(one: np.uint64, other: np.uint64) -> int:
    """How many of two words' four-bit groups differ."""
    bits = one ^ other
    bits |= bits >> U64(2)
    bits = (bits | (bits >> U64(1))) & U64(0x1111111111111111)
    bits = (bits + (bits >> U64(4))) & U64(0x0F0F0F0F0F0F0F0F)
    return int((bits * U64(0x0101010101010101)) >> U64(56))
