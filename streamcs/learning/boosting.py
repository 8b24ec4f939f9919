"""The default member: gradient-boosted trees, trained by LightGBM and flattened."""

import math
from dataclasses import replace
from typing import Any

import lightgbm
import msgspec
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ensemble.member import Member
from streamcs.learning import encoding
from streamcs.learning.encoding import Encoded
from streamcs.learning.flattening import flatten
from streamcs.learning.lightgbm_trees import trees_of
from streamcs.learning.likelihood import best_shift, bias_of, objective, smoothed_rate
from streamcs.learning.memory import Memory
from streamcs.schema import Layout

TREES = 220
FRAUDS_PER_LEAF = 50
_FEWEST_LEAVES = 8
_MOST_LEAVES = 40
_LONGEST_STEP = 0.08
# In frauds. With them an easy problem gets small trees, which are quicker to train and to apply.
_RESTRAINTS = {"lambda_l2": 4, "min_sum_hessian_in_leaf": 1, "min_gain_to_split": 2}
PARAMETERS: dict[str, Any] = {
    "objective": "none",
    "feature_fraction": 0.4,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}

_FEWEST_TO_SPLIT = 5  # rows of each class
# Between these numbers of frauds, a member's level is checked on rows that its trees have not seen.
_FEWEST_TO_CHECK = 20
FEW_FRAUDS = 1000
_ROUNDS_TO_TRY_EVERY_COLUMN = 20  # if none of them finds a split, no later round would

_BINS = 63
_AMOUNT_BINS = 255
TAIL = 0.95  # the amounts above this quantile get bins of their own


def train_boosted(memory: Memory, layout: Layout, seed: int, shift: float = 0.0) -> Member:
    """`shift` is added to the log odds that the trees give."""
    fraud = memory.fraud
    if min(fraud.sum(), (~fraud).sum()) < _FEWEST_TO_SPLIT:
        rate = smoothed_rate(fraud / memory.inclusion, memory.completeness / memory.inclusion)
        return Member.constant(rate, layout, fraud)
    encoded = encode(memory, layout)
    bias = bias_of(memory)
    if _FEWEST_TO_CHECK <= fraud.sum() < FEW_FRAUDS:
        # Trees that have learned from few frauds expect too few new ones. The check's trees have only half
        # of the frauds, so they err about twice as much as the member's will.
        bias += best_shift(_out_of_sample_scores(encoded, memory, seed), memory) / 2
    trees = trees_of(fit(encoded, memory, seed))
    member = flatten(trees, encoded, layout, fraud, "logistic", bias + shift)
    return replace(member, header=msgspec.structs.replace(member.header, shift=shift))


def encode(memory: Memory, layout: Layout) -> list[Encoded]:
    """The columns to train on.

    The money is in the largest amounts, which quantile bins blur. So there is a copy of the amount that is
    flat below them. It gets bins of its own, and its thresholds hold for the amount itself.
    """
    numbers = encoding.numbers(memory, layout)
    amount = numbers[0]
    tail_start = np.quantile(amount.values[~memory.fraud], TAIL, method="lower")  # frauds would raise it
    tail = amount._replace(values=np.maximum(amount.values, tail_start))
    return [*numbers, tail, *encoding.by_fraud_rate(memory, layout)]


def fit(encoded: list[Encoded], memory: Memory, seed: int) -> lightgbm.Booster:
    amount = encoded[0].input
    parameters = PARAMETERS | _capacity(int(memory.fraud.sum()))
    parameters["seed"] = seed
    parameters["max_bin_by_feature"] = [_AMOUNT_BINS if one.input == amount else _BINS for one in encoded]
    booster = lightgbm.Booster(parameters, lightgbm.Dataset(encoding.matrix(encoded), params=parameters))
    derivatives = objective(memory)
    rounds_without_split = 0
    for _ in range(TREES):
        found_no_split = booster.update(fobj=derivatives)
        rounds_without_split = rounds_without_split + 1 if found_no_split else 0
        if rounds_without_split == _ROUNDS_TO_TRY_EVERY_COLUMN:
            break
    return booster


def _out_of_sample_scores(encoded: list[Encoded], memory: Memory, seed: int) -> Array:
    """Each half of the rows, scored by trees that were trained on the other half."""
    inputs = encoding.matrix(encoded)
    is_odd_period = memory.periods(6) % 2 == 1
    scores = np.zeros(len(memory))
    for seen in (is_odd_period, ~is_odd_period):
        half = memory[seen]
        booster = fit([column._replace(values=column.values[seen]) for column in encoded], half, seed)
        scores[~seen] = np.add(booster.predict(inputs[~seen], num_threads=1), bias_of(half))
    return scores - bias_of(memory)


def _capacity(frauds: int) -> dict[str, Any]:
    """Large trees and long steps learn a few frauds by heart, and then give new ones far too low a P."""
    leaves = min(max(frauds // FRAUDS_PER_LEAF, _FEWEST_LEAVES), _MOST_LEAVES)
    # In full, the restraints would keep a handful of frauds from teaching anything.
    restraint = min(1, frauds / (FRAUDS_PER_LEAF * _FEWEST_LEAVES))
    return {
        "num_leaves": leaves,
        "learning_rate": _LONGEST_STEP * math.sqrt(leaves / _MOST_LEAVES),
        "min_data_in_leaf": leaves // 2,
        **{name: value * restraint for name, value in _RESTRAINTS.items()},
    }
