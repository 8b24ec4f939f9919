"""Turns features into the numbers that a tree splits on, in a way that a member can repeat."""

from typing import NamedTuple

import numpy as np

from streamcs import limits
from streamcs.columns.compiled import Array
from streamcs.ensemble.member import Input
from streamcs.learning.memory import Memory
from streamcs.records.transactions import Features
from streamcs.schema import Layout

_NO_KEYS, _NO_CODES = np.empty(0, np.uint64), np.empty(0, np.float32)
# A rarer category says more about one row than about fraud, and would name that row in a member.
RAREST = 20
ONE_HOT_MOST = 64
FEW_VALUES = 20  # too few to name anyone
PERIODS = 5
PRIOR = 3  # imaginary frauds, as many as expected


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


def by_fraud_rate(memory: Memory, layout: Layout) -> list[Encoded]:
    """Each category's fraud against what its traffic predicts, so that one split parts risky from safe.

    Where there are many values, a row is coded from the other periods alone. A card then says only
    what it says of the future, and does not name its own frauds.
    """
    encoded, periods = [], memory.periods(PERIODS)
    for name, hashes in zip(layout.categories, memory.categories.T, strict=True):
        keys, which, common = _commonest(hashes, limits.CATEGORIES_PER_FIELD)
        if not len(common):
            continue
        frauds, known, rows = (
            np.bincount(periods * len(keys) + which, counted, PERIODS * len(keys)).reshape(PERIODS, -1)
            for counted in (memory.fraud / memory.chance, memory.reported / memory.chance, None)
        )
        counts = np.array([frauds, known * frauds.sum(1)[:, None] / (known.sum(1)[:, None] + 1e-9), rows])
        whole, is_common = counts.sum(axis=1), np.isin(np.arange(len(keys)), common)
        codes = _excess(*whole[:2]) * is_common
        values = codes[which]
        if len(keys) > FEW_VALUES:
            others = whole[:, None] - counts
            is_common = is_common & (others[2] >= _rarest(len(hashes)))
            values = (_excess(*others[:2]) * is_common)[periods, which]
        encoded.append(Encoded(Input(name, True, len(common), 0.0), values, keys[common], codes[common]))
    return encoded


def _excess(frauds: Array, expected: Array) -> Array:
    return np.asarray(np.log((frauds + PRIOR) / (expected + PRIOR)), np.float32)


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
    common = np.sort(common[counts[common] >= _rarest(len(hashes))])
    return keys, which, common if len(keys) > 1 else common[:0]


def _rarest(rows: int) -> int:
    return min(RAREST, max(2, rows // 250))
