"""Turns features into the numbers that a tree splits on, in a way that a member can repeat."""

from typing import NamedTuple

import numpy as np

from streamcs import limits
from streamcs.columns.compiled import Array
from streamcs.ensemble.member import Input
from streamcs.learning.memory import Memory
from streamcs.records.transactions import Features
from streamcs.schema import Layout

# A value that fewer rows have says more about one row than about fraud, and would name that row in a member.
RAREST = 20
ONE_HOT_MOST = 64
FEW_VALUES = 20  # a category with no more than these cannot name anyone
PERIODS = 5
PRIOR = 3  # imaginary frauds, as many as were expected


class Encoded(NamedTuple):
    """One column for training. For a category, `keys` and `codes` are the table that a member keeps."""

    input: Input
    values: Array
    keys: Array = np.empty(0, np.uint64)
    codes: Array = np.empty(0, np.float32)


class _Values(NamedTuple):
    """The values of one category."""

    keys: Array  # the distinct hashes, sorted
    key_of_row: Array
    common: Array  # the positions in `keys` of those that get a code


def numbers(features: Features, layout: Layout) -> list[Encoded]:
    """Every number that has a value in some row."""
    columns = np.ascontiguousarray(features.numbers.T)
    named = zip(layout.numbers, columns, strict=True)
    return [Encoded(Input(name), column) for name, column in named if not np.isnan(column).all()]


def by_fraud_rate(memory: Memory, layout: Layout) -> list[Encoded]:
    """Code each value by its frauds against what its traffic predicts, so one split parts risky from safe."""
    periods = memory.periods(PERIODS)
    encoded = []
    for name, hashes in zip(layout.categories, memory.categories.T, strict=True):
        values = _values_of(hashes, limits.CATEGORIES_PER_FIELD)
        if len(values.common):
            encoded.append(_coded_by_fraud_rate(name, values, memory, periods))
    return encoded


def one_hot(features: Features, layout: Layout) -> list[Encoded]:
    """A column of ones and zeros for each common value of each category."""
    encoded = []
    for name, hashes in zip(layout.categories, features.categories.T, strict=True):
        values = _values_of(hashes, ONE_HOT_MOST)
        item = Input(name, is_category=True, table_size=1, unseen_code=0.0)
        for key in values.common:
            has_it = (values.key_of_row == key).astype(np.float32)
            encoded.append(Encoded(item, has_it, values.keys[[key]], np.ones(1, np.float32)))
    return encoded


def matrix(encoded: list[Encoded]) -> Array:
    return np.stack([column.values for column in encoded]).T


def _coded_by_fraud_rate(name: str, values: _Values, memory: Memory, periods: Array) -> Encoded:
    """Where there are many values, a row is coded from the other periods alone.

    A card then says only what it says of the future, and does not name its own frauds.
    """
    keys, key_of_row, common = values

    def by_period_and_key(weights: Array | None) -> Array:
        cells = periods * len(keys) + key_of_row
        return np.bincount(cells, weights, PERIODS * len(keys)).reshape(PERIODS, -1).astype(float)

    rows = by_period_and_key(None)
    frauds = by_period_and_key(memory.fraud / memory.inclusion)
    known = by_period_and_key(memory.completeness / memory.inclusion)
    expected = known * frauds.sum(axis=1, keepdims=True) / (known.sum(axis=1, keepdims=True) + 1e-9)

    is_common = np.isin(np.arange(len(keys)), common)
    codes = _excess(frauds.sum(axis=0), expected.sum(axis=0)) * is_common
    if len(keys) <= FEW_VALUES:
        row_codes = codes[key_of_row]
    else:
        is_common_elsewhere = is_common & (_in_other_periods(rows) >= _rarest(len(key_of_row)))
        codes_elsewhere = _excess(_in_other_periods(frauds), _in_other_periods(expected))
        row_codes = (codes_elsewhere * is_common_elsewhere)[periods, key_of_row]
    item = Input(name, is_category=True, table_size=len(common), unseen_code=0.0)
    return Encoded(item, row_codes, keys[common], codes[common])


def _in_other_periods(by_period: Array) -> Array:
    return np.asarray(by_period.sum(axis=0) - by_period)


def _excess(frauds: Array, expected: Array) -> Array:
    return np.asarray(np.log((frauds + PRIOR) / (expected + PRIOR)), np.float32)


def _values_of(hashes: Array, most: int) -> _Values:
    keys, key_of_row, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    common = np.argsort(-counts, kind="stable")[:most]
    common = np.sort(common[counts[common] >= _rarest(len(hashes))])
    if len(keys) == 1:  # nothing to split on
        common = common[:0]
    return _Values(keys, key_of_row, common)


def _rarest(rows: int) -> int:
    return min(RAREST, max(2, rows // 250))
