"""Reads the trees out of a LightGBM booster. Its text form is several times quicker to get than its JSON."""

import lightgbm
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ensemble.member import LEAF
from streamcs.learning.flattening import Tree

_ZERO = float(np.float32(1e-35))  # LightGBM takes anything this near to zero for zero
# Bits of a split's decision_type.
_DEFAULT_LEFT = 0b10
_MISSING_TYPE = 0b1100


def trees_of(booster: lightgbm.Booster) -> list[Tree]:
    text, _, _ = booster.model_to_string().partition("end of trees")
    trees = []
    for block in text.split("\nTree=")[1:]:
        lines = dict(line.split("=") for line in block.splitlines() if "=" in line)
        trees.append(_tree(lines))
    return trees


def _tree(lines: dict[str, str]) -> Tree:
    """LightGBM lists splits and leaves apart, and names leaf n as child ~n. Here the leaves come last."""
    splits = int(lines["num_leaves"]) - 1

    def read(name: str, dtype: type = int) -> Array:
        return np.array(lines[name].split(), dtype)

    def for_nodes(of_splits: Array, of_leaves: Array | int) -> Array:
        nodes = np.empty(2 * splits + 1, of_splits.dtype)
        nodes[:splits] = of_splits
        nodes[splits:] = of_leaves
        return nodes

    def children(name: str) -> Array:
        child = read(name)
        return for_nodes(np.where(child < 0, splits + ~child, child), 0)

    threshold = read("threshold", float)
    threshold[threshold == -_ZERO] *= 1 + 1e-9  # it takes -_ZERO itself for zero, which goes right
    kind = read("decision_type")
    # A column that had no blanks in training takes a blank for zero.
    missing_left = np.where(kind & _MISSING_TYPE, kind & _DEFAULT_LEFT, threshold >= 0) != 0
    return Tree(
        column=for_nodes(read("split_feature"), LEAF),
        threshold=for_nodes(threshold, 0),
        missing_left=for_nodes(missing_left, 0),
        left=children("left_child"),
        right=children("right_child"),
        value=for_nodes(read("internal_value", float), read("leaf_value", float)),
        rows=for_nodes(read("internal_count"), read("leaf_count") if splits else 0),
    )
