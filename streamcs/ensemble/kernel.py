"""The compiled loops that score a whole ensemble.

A few rows walk down each tree. Many rows are swept instead: every split of a tree is applied to a
block of rows at once, with no branch, which the compiler turns into vector instructions.
"""

import math
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array, compiled, inner
from streamcs.ensemble.member import LEAF

MEMBER = np.dtype([("inputs", "<i4", 2), ("trees", "<i4", 2), ("bias", "<f8"), ("is_logistic", "<i8")])
INPUT = np.dtype([("column", "<i4"), ("is_category", "<i4"), ("table", "<i4", 2), ("unseen", "<f4")])
TREE = np.dtype([("root", "<i4"), ("splits", "<i4", 2)])
NODE = np.dtype([("input", "<i4"), ("threshold", "<f4"), ("right", "<i4"), ("missing_left", "<i4")])
# A split names the leftmost leaf below it and the leftmost leaf below its right child.
SPLIT = np.dtype(
    [("input", "<i4"), ("threshold", "<f4"), ("missing_left", "<i4"), ("leaf", "<f4"), ("right_leaf", "<f4")]
)

BLOCK = 256
FEWEST_TO_SWEEP = 5
MOST_SPLITS_TO_SWEEP = 256


class Forest(NamedTuple):
    """Every member's arrays, end to end."""

    members: Array
    inputs: Array
    keys: Array  # the category tables
    codes: Array
    trees: Array
    nodes: Array
    splits: Array
    values: Array  # one for each node
    changes: Array  # for each split, how the value changes on going left, and on going right


@compiled
def probabilities(forest: Forest, numbers: Array, categories: Array) -> Array:
    """The members' average P for each row."""
    members = forest.members
    inputs = forest.inputs
    trees = forest.trees
    total = np.zeros(len(numbers))
    width = min(BLOCK, len(numbers))
    block = np.empty((widest(members), width), np.float32)
    score = np.empty(width)
    leaves = np.empty(width, np.float32)
    for start in range(0, len(numbers), BLOCK):
        rows = min(BLOCK, len(numbers) - start)
        for member in members:
            own_inputs = inputs[member["inputs"][0] : member["inputs"][1]]
            gather(forest, own_inputs, numbers, categories, start, rows, block)
            score[:] = member["bias"]
            own_trees = trees[member["trees"][0] : member["trees"][1]]
            if rows >= FEWEST_TO_SWEEP:
                _add_for_many(forest, own_trees, block, rows, leaves, score)
            else:
                for row in range(rows):
                    for leaf in _descend_together(own_trees, forest.nodes, block, row):
                        score[row] += forest.values[leaf]
            for row in range(rows):
                total[start + row] += link(score[row], member["is_logistic"])
    return total / len(members)


@inner
def _add_for_many(forest: Forest, trees: Array, block: Array, rows: int, leaves: Array, score: Array) -> None:
    """Add each tree's value to the scores of a block's rows. `leaves` is room to work in."""
    nodes = forest.nodes
    splits = forest.splits
    values = forest.values
    for tree in trees:
        first = tree["splits"][0]
        last = tree["splits"][1]
        if 0 < last - first <= MOST_SPLITS_TO_SWEEP:
            _sweep(splits, first, last, block, rows, leaves)
            for row in range(rows):
                score[row] += values[np.uint32(tree["root"] + np.int32(leaves[row]))]
        else:
            for row in range(rows):
                node = int(tree["root"])
                while nodes[node]["input"] != LEAF:
                    node = child(nodes, node, block, row)
                score[row] += values[node]


@compiled
def _descend_together(trees: Array, nodes: Array, block: Array, row: int) -> Array:
    """Each tree's leaf for one row. The trees take a step in turn, so that no step waits for the last."""
    reached = np.empty(len(trees), np.uint32)
    walking = np.empty(len(trees), np.uint32)
    walkers_left = 0
    for tree in range(len(trees)):
        reached[tree] = trees[tree]["root"]
        walking[walkers_left] = tree
        walkers_left += nodes[reached[tree]]["input"] != LEAF
    while walkers_left:
        walkers = walkers_left
        walkers_left = 0
        for turn in range(walkers):
            tree = walking[turn]
            reached[tree] = child(nodes, reached[tree], block, row)
            walking[walkers_left] = tree
            walkers_left += nodes[reached[tree]]["input"] != LEAF
    return reached


@compiled
def widest(members: Array) -> int:
    """The most inputs that any member has."""
    most = 0
    for member in members:
        most = max(most, member["inputs"][1] - member["inputs"][0])
    return most


@compiled
def link(score: float, is_logistic: int) -> float:
    return 1 / (1 + math.exp(-score)) if is_logistic else min(1.0, max(0.0, score))


@inner
def child(nodes: Array, at: int, block: Array, row: int) -> int:
    """The node that a row goes to from this split. It has no branch for the processor to mispredict."""
    node = nodes[at]
    value = block[np.uint32(node["input"]), np.uint32(row)]
    goes_left = (value <= node["threshold"]) | ((value != value) & (node["missing_left"] != 0))
    return int(node["right"] + goes_left * (np.int32(at) + 1 - node["right"]))


@inner
def gather(
    forest: Forest, inputs: Array, numbers: Array, categories: Array, start: int, rows: int, out: Array
) -> None:
    """Copy one member's inputs for some rows to `out`, a line for each input. A category becomes its code."""
    keys = forest.keys
    codes = forest.codes
    for at in range(len(inputs)):
        item = inputs[at]
        column = item["column"]
        first = item["table"][0]
        last = item["table"][1]
        if not item["is_category"]:
            for row in range(rows):
                out[at, row] = numbers[start + row, column]
            continue
        for row in range(rows):
            key = categories[start + row, column]
            low = np.int64(first)
            size = np.int64(last - first)
            while size > 1:  # a binary search
                half = size // 2
                low += half * (keys[low + half] <= key)
                size -= half
            out[at, row] = codes[low] if size and keys[low] == key else item["unseen"]


@inner
def _sweep(splits: Array, first: int, last: int, block: Array, rows: int, leaves: Array) -> None:
    """Every row starts at the leftmost leaf. In preorder, the rows at a split's leaf are at that split."""
    leaves[:] = splits[first]["leaf"]
    for at in range(first, last):
        split = splits[at]
        line = np.uint32(split["input"])
        threshold = split["threshold"]
        leaf = split["leaf"]
        step = split["right_leaf"] - leaf
        stay = np.float32(0)
        if split["missing_left"]:
            for row in range(np.uint32(rows)):
                leaves[row] += step if (leaves[row] == leaf) & (block[line, row] > threshold) else stay
        else:
            for row in range(np.uint32(rows)):
                leaves[row] += step if (leaves[row] == leaf) & ~(block[line, row] <= threshold) else stay


@compiled
def contributions(forest: Forest, numbers: Array, categories: Array) -> tuple[float, Array]:
    """The baseline, and each feature's share of P minus it: numbers first, then categories.

    Each step down a tree credits its change in value to the feature tested. A logistic member's
    credits are then scaled, so that they add up to its change in probability.
    """
    members = forest.members
    shares = np.zeros((len(numbers), numbers.shape[1] + categories.shape[1]))
    width = min(BLOCK, len(numbers))
    block = np.empty((widest(members), width), np.float32)
    credit = np.empty((widest(members), width))
    leaves = np.empty(width, np.float32)
    baseline = 0.0
    for member in members:
        own_inputs = forest.inputs[member["inputs"][0] : member["inputs"][1]]
        own_trees = forest.trees[member["trees"][0] : member["trees"][1]]
        at_roots = member["bias"]
        for tree in own_trees:
            at_roots += forest.values[tree["root"]]
        base = link(at_roots, member["is_logistic"])
        baseline += base / len(members)
        for start in range(0, len(numbers), BLOCK):
            rows = min(BLOCK, len(numbers) - start)
            gather(forest, own_inputs, numbers, categories, start, rows, block)
            credit[:] = 0
            _credit_steps(forest, own_trees, block, rows, leaves, credit)
            for row in range(rows):
                moved = credit[:, row].sum()
                scale = (link(at_roots + moved, member["is_logistic"]) - base) / moved if moved else 0.0
                for at in range(len(own_inputs)):
                    feature = own_inputs[at]["column"] + own_inputs[at]["is_category"] * numbers.shape[1]
                    shares[start + row, feature] += credit[at, row] * scale / len(members)
    return baseline, shares


@inner
def _credit_steps(
    forest: Forest, trees: Array, block: Array, rows: int, leaves: Array, credit: Array
) -> None:
    """Add each step's change in value to the line of `credit` for the input that it tested."""
    nodes = forest.nodes
    values = forest.values
    for tree in trees:
        first = tree["splits"][0]
        last = tree["splits"][1]
        if rows >= FEWEST_TO_SWEEP and 0 < last - first <= MOST_SPLITS_TO_SWEEP:
            _sweep_with_credit(forest, first, last, block, rows, leaves, credit)
            continue
        for row in range(rows):
            node = int(tree["root"])
            while nodes[node]["input"] != LEAF:
                below = child(nodes, node, block, row)
                credit[nodes[node]["input"], row] += values[below] - values[node]
                node = below


@inner
def _sweep_with_credit(
    forest: Forest, first: int, last: int, block: Array, rows: int, leaves: Array, credit: Array
) -> None:
    leaves[:] = forest.splits[first]["leaf"]
    for at in range(first, last):
        split = forest.splits[at]
        line = np.uint32(split["input"])
        threshold = split["threshold"]
        missing_right = split["missing_left"] == 0
        leaf = split["leaf"]
        right_leaf = split["right_leaf"]
        to_left = forest.changes[at, 0]
        to_right = forest.changes[at, 1]
        for row in range(np.uint32(rows)):
            value = block[line, row]
            goes_right = (value > threshold) | ((value != value) & missing_right)
            is_here = leaves[row] == leaf
            change = to_right if goes_right else to_left
            credit[line, row] += change if is_here else 0.0
            leaves[row] = right_leaf if is_here & goes_right else leaves[row]
