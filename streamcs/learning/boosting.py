"""The default member: gradient-boosted trees, trained by LightGBM and flattened."""

from typing import Any

import lightgbm
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ensemble.member import LEAF, Member
from streamcs.learning import encoding
from streamcs.learning.encoding import Encoded
from streamcs.learning.flattening import Tree, flatten
from streamcs.learning.likelihood import best_shift, bias_of, objective, smoothed_rate
from streamcs.learning.memory import Memory
from streamcs.schema import Layout

TREES = 220
FRAUDS_PER_LEAF, _FEWEST_LEAVES, _MOST_LEAVES = 50, 8, 40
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
_FEWEST_TO_SPLIT, _FEWEST_TO_CHECK, FEW_FRAUDS = 5, 20, 1000
_ROUNDS_TO_TRY_EVERY_COLUMN = 20  # if none of them finds a split, no later round would
_BINS, _AMOUNT_BINS = 63, 255
TAIL = 0.95
_ZERO = float(np.float32(1e-35))
_DEFAULT_LEFT, _MISSING_TYPE = 0b10, 0b1100


def train_boosted(memory: Memory, layout: Layout, seed: int) -> Member:
    fraud = memory.fraud
    if min(fraud.sum(), (~fraud).sum()) < _FEWEST_TO_SPLIT:
        rate = smoothed_rate(fraud / memory.chance, memory.reported / memory.chance)
        return Member.constant(rate, layout, fraud)
    encoded, bias = encode(memory, layout), bias_of(memory)
    if _FEWEST_TO_CHECK <= fraud.sum() < FEW_FRAUDS:
        # Half as many frauds are learned by heart about twice as much.
        bias += best_shift(_unseen_scores(encoded, memory, seed), memory) / 2
    return flatten(trees_of(fit(encoded, memory, seed)), encoded, layout, fraud, "logistic", bias)


def _unseen_scores(encoded: list[Encoded], memory: Memory, seed: int) -> Array:
    """Trees that have learned from few frauds expect too few new ones. Each half is scored by the other's."""
    scores, inputs, is_odd = np.zeros(len(memory)), encoding.matrix(encoded), memory.periods(6) % 2 == 1
    for seen in (is_odd, ~is_odd):
        booster = fit([one._replace(values=one.values[seen]) for one in encoded], memory[seen], seed)
        scores[~seen] = np.add(booster.predict(inputs[~seen], num_threads=1), bias_of(memory[seen]))
    return scores - bias_of(memory)


def encode(memory: Memory, layout: Layout) -> list[Encoded]:
    encoded = encoding.numbers(memory, layout)
    # The money is in the largest amounts, which quantile bins blur. A copy that is flat below them
    # gets bins of its own, and its thresholds hold for the amount itself.
    amount = encoded[0].values
    usual = np.quantile(amount[~memory.fraud], TAIL, method="lower")  # frauds would push it into the tail
    tail = encoded[0]._replace(values=np.maximum(amount, usual))
    return [*encoded, tail, *encoding.by_fraud_rate(memory, layout)]


def fit(encoded: list[Encoded], memory: Memory, seed: int) -> lightgbm.Booster:
    bins = [_AMOUNT_BINS if column.input == encoded[0].input else _BINS for column in encoded]
    own = {"seed": seed, "max_bin_by_feature": bins, **_capacity(int(memory.fraud.sum()))}
    data, slopes = lightgbm.Dataset(encoding.matrix(encoded), params=PARAMETERS | own), objective(memory)
    booster, fruitless = lightgbm.Booster(PARAMETERS | own, data), 0
    for _ in range(TREES):
        fruitless = fruitless + 1 if booster.update(fobj=slopes) else 0
        if fruitless == _ROUNDS_TO_TRY_EVERY_COLUMN:
            break
    return booster


def _capacity(frauds: int) -> dict[str, float]:
    """Large trees and long steps learn a few frauds by heart, and then give new ones far too low a P."""
    leaves = min(max(frauds // FRAUDS_PER_LEAF, _FEWEST_LEAVES), _MOST_LEAVES)
    step = _LONGEST_STEP * (leaves / _MOST_LEAVES) ** 0.5
    share = min(1, frauds / (FRAUDS_PER_LEAF * _FEWEST_LEAVES))  # or a handful of frauds would teach nothing
    restraints = {name: value * share for name, value in _RESTRAINTS.items()}
    return {"num_leaves": leaves, "learning_rate": step, "min_data_in_leaf": leaves // 2, **restraints}


def trees_of(booster: lightgbm.Booster) -> list[Tree]:
    blocks = booster.model_to_string().partition("end of trees")[0].split("\nTree=")[1:]
    return [_tree(dict(line.split("=") for line in block.splitlines() if "=" in line)) for block in blocks]


def _tree(lines: dict[str, str]) -> Tree:
    """LightGBM lists splits and leaves apart, and names leaf n as child ~n."""

    def read(name: str, dtype: type = int) -> Array:
        return np.array(lines[name].split(), dtype)

    def for_nodes(for_splits: Array, for_leaves: Array | int) -> Array:
        nodes = np.empty(2 * splits + 1, for_splits.dtype)
        nodes[:splits], nodes[splits:] = for_splits, for_leaves
        return nodes

    splits = int(lines["num_leaves"]) - 1
    threshold, kind = read("threshold", float), read("decision_type")
    threshold[threshold == -_ZERO] *= 1 + 1e-9  # it reads -_ZERO itself as zero, which goes right
    # A column that had no blanks in training takes a blank for zero.
    missing_left = np.where(kind & _MISSING_TYPE, kind & _DEFAULT_LEFT, threshold >= 0) != 0
    left, right = (
        np.where(child < 0, splits + ~child, child) for child in map(read, ("left_child", "right_child"))
    )
    return Tree(
        for_nodes(read("split_feature"), LEAF),
        for_nodes(threshold, 0),
        for_nodes(missing_left, 0),
        for_nodes(left, 0),
        for_nodes(right, 0),
        for_nodes(read("internal_value", float), read("leaf_value", float)),
        for_nodes(read("internal_count"), read("leaf_count") if splits else 0),
    )
