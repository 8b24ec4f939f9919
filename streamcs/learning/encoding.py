"""Turns features into the numbers that a tree splits on, in a way that a member can repeat."""

from typing import NamedTuple

import numpy as np

from streamcs import limits
from streamcs.columns.batches import Features
from streamcs.columns.compiled import Array
from streamcs.ensemble.member import Input
from streamcs.schema import Layout

_NO_KEYS, _NO_CODES = np.empty(0, np.uint64), np.empty(0, np.float32)
# A rarer category says more about one row than about fraud, and would name that row in a member.
RAREST = 20
ONE_HOT_MOST = 64


class Encoded(NamedTuple):
    input: Input
    values: Array
    keys: Array = _NO_KEYS
    codes: Array = _NO_CODES


def numbers(features: Features, layout: Layout) -> list[Encoded]:
    """Every number that has a value."""
    columns = np.ascontiguousarray(features.numbers.T)
    named = zip(layout.numbers, columns, strict=True)
    return [Encoded(Input(name), column) for name, column in named if not np.isnan(column).all()]


def by_fraud_rate(features: Features, layout: Layout, fraud: Array, weight: Array) -> list[Encoded]:
    """Each category's rank by smoothed fraud rate, so that one split parts risky from safe."""
    encoded, base_rate = [], np.average(fraud, weights=weight)
    for name, hashes in zip(layout.categories, features.categories.T, strict=True):
        keys, which, common = _commonest(hashes, limits.CATEGORIES_PER_FIELD)
        if len(common):
            frauds, total = np.bincount(which, weight * fraud), np.bincount(which, weight)
            rate = (frauds + RAREST * base_rate) / (total + RAREST)
            codes = np.full(len(keys), np.nan, np.float32)
            codes[common] = rate[common].argsort(kind="stable").argsort()
            encoded.append(Encoded(Input(name, True, len(common)), codes[which], keys[common], codes[common]))
    return encoded


def one_hot(features: Features, layout: Layout) -> list[Encoded]:
    encoded, one = [], np.ones(1, np.float32)
    for name, hashes in zip(layout.categories, features.categories.T, strict=True):
        keys, which, common = _commonest(hashes, ONE_HOT_MOST)
        item = Input(name, True, 1, 0.0)
        encoded += [Encoded(item, (which == at).astype(np.float32), keys[[at]], one) for at in common]
    return encoded


def matrix(encoded: list[Encoded]) -> Array:
    return np.stack([column.values for column in encoded]).T


def _commonest(hashes: Array, most: int) -> tuple[Array, Array, Array]:
    """The distinct hashes, each row's place among them, and the places of the common ones."""
    keys, which, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    common = np.argsort(-counts, kind="stable")[:most]
    common = np.sort(common[counts[common] >= min(RAREST, max(2, len(hashes) // 250))])
    return keys, which, common if len(keys) > 1 else common[:0]
