"""The compiled loops that score a whole ensemble.

A few rows walk down each tree. Many rows are swept instead: every split of a tree is applied to a block of
rows at once, with no branch, which the compiler turns into vector instructions. For that, each value is first
ranked among its input's thresholds. A rank is one byte, so an instruction takes four times as many rows.
"""

import math
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array, compiled, inner
from streamcs.ensemble.member import LEAF

MEMBER = np.dtype(
    [("inputs", "<i4", 2), ("scales", "<i4", 2), ("trees", "<i4", 2), ("bias", "<f8"), ("is_logistic", "<i8")]
)
INPUT = np.dtype([("column", "<i4"), ("is_category", "<i4"), ("table", "<i4", 2), ("unseen", "<f4")])
# A scale is some of an input's thresholds, in order. On it a blank has the rank 0, and any other value has 1
# more than the number of thresholds that it is above.
SCALE = np.dtype([("input", "<i4"), ("thresholds", "<i4", 2)])
TREE = np.dtype([("root", "<i4"), ("splits", "<i4", 2)])  # one that is too large to sweep has no splits
NODE = np.dtype([("input", "<i4"), ("threshold", "<f4"), ("right", "<i4"), ("missing_left", "<i4")])
# A row goes right if its rank, less `turn`, is above `highest_left`. A turn of 1 makes a blank the highest.
# A split names the leftmost leaf below it, and how far on the leftmost leaf below its right child is.
SPLIT = np.dtype([("scale", "<u4"), ("turn", "u1"), ("highest_left", "u1"), ("leaf", "u1"), ("jump", "u1")])
# What a split credits to its input: how the value changes on going left, and on going right.
CREDIT = np.dtype([("input", "<u4"), ("left", "<f8"), ("right", "<f8")], align=True)

BLOCK = 256
FEWEST_TO_SWEEP = 5
MOST_SPLITS_TO_SWEEP = 127  # so that a byte can number the nodes
THRESHOLDS_PER_SCALE = 254
_LANES = 32  # the ranks that fit in a vector


class Forest(NamedTuple):
    """Every member's arrays, end to end."""

    members: Array
    inputs: Array
    keys: Array  # the category tables
    codes: Array
    scales: Array
    thresholds: Array
    trees: Array
    splits: Array
    credits: Array  # one for each split
    nodes: Array
    values: Array  # one for each node


class _Block(NamedTuple):
    """Room to work on some rows."""

    numbers: Array  # a line for each numeric feature
    inputs: Array  # a line for each of one member's inputs
    ranks: Array  # a line for each of its scales
    leaves: Array  # of one tree, counted from its root


@compiled
def probabilities(forest: Forest, numbers: Array, categories: Array) -> Array:
    """The members' average P for each row."""
    total = np.zeros(len(numbers))
    block = _new_block(forest.members, numbers)
    score = np.empty(len(block.leaves))
    for start in range(0, len(numbers), BLOCK):
        rows = min(BLOCK, len(numbers) - start)
        _transpose(numbers[start : start + rows], block.numbers)
        for member in forest.members:
            _load(forest, member, categories[start : start + rows], block)
            score[:] = member["bias"]
            own_trees = forest.trees[member["trees"][0] : member["trees"][1]]
            if rows >= FEWEST_TO_SWEEP:
                _add_for_many(forest, own_trees, block, rows, score)
            else:
                for row in range(rows):
                    for leaf in _descend_together(own_trees, forest.nodes, block.inputs, row):
                        score[row] += forest.values[leaf]
            for row in range(rows):
                total[start + row] += link(score[row], member["is_logistic"])
    return total / len(forest.members)


@compiled
def _new_block(members: Array, numbers: Array) -> _Block:
    most_inputs = 0
    most_scales = 0
    for member in members:
        most_inputs = max(most_inputs, member["inputs"][1] - member["inputs"][0])
        most_scales = max(most_scales, member["scales"][1] - member["scales"][0])
    width = _padded(min(BLOCK, len(numbers)))
    return _Block(
        np.zeros((numbers.shape[1], width + _LANES // 2), np.float32),  # a power of two would crowd the cache
        np.zeros((most_inputs, width), np.float32),
        np.zeros((most_scales, width), np.uint8),
        np.zeros(width, np.uint8),
    )


@inner
def _padded(rows: int) -> np.uint32:
    """A whole vector of rows takes less time than part of one. What the extra rows give is not used."""
    return np.uint32(rows if rows < FEWEST_TO_SWEEP else -(-rows // _LANES) * _LANES)


@inner
def _transpose(numbers: Array, lines: Array) -> None:
    for row in range(np.uint32(len(numbers))):
        for column in range(np.uint32(numbers.shape[1])):
            lines[column, row] = numbers[row, column]


@inner
def _load(forest: Forest, member: Array, categories: Array, block: _Block) -> None:
    """Fill in a block's inputs and ranks for one member. A category becomes its code."""
    rows = len(categories)
    numbers, inputs, ranks, _ = block
    for at, item in enumerate(forest.inputs[member["inputs"][0] : member["inputs"][1]]):
        column = np.uint32(item["column"])
        if item["is_category"]:
            for row in range(rows):
                inputs[at, row] = _code_of(categories[row, column], item, forest.keys, forest.codes)
        else:
            for row in range(np.uint32(rows)):
                inputs[at, row] = numbers[column, row]
    if rows >= FEWEST_TO_SWEEP:
        scales = forest.scales[member["scales"][0] : member["scales"][1]]
        _rank(scales, forest.thresholds, inputs, _padded(rows), ranks)


@inner
def _code_of(key: int, category: Array, keys: Array, codes: Array) -> float:
    """A binary search of the category's table."""
    low = np.int64(category["table"][0])
    size = np.int64(category["table"][1]) - low
    while size > 1:
        half = size // 2
        low += half * (keys[np.uint64(low + half)] <= key)
        size -= half
    return float(codes[low] if size and keys[low] == key else category["unseen"])


@inner
def _rank(scales: Array, thresholds: Array, inputs: Array, rows: np.uint32, ranks: Array) -> None:
    for at in range(np.uint32(len(scales))):
        line = np.uint32(scales[at]["input"])
        for row in range(rows):
            ranks[at, row] = not np.isnan(inputs[line, row])
        for threshold in thresholds[scales[at]["thresholds"][0] : scales[at]["thresholds"][1]]:
            for row in range(rows):
                ranks[at, row] += np.uint8(inputs[line, row] > threshold)


@inner
def _add_for_many(forest: Forest, trees: Array, block: _Block, rows: int, score: Array) -> None:
    """Add each tree's value to the scores of a block's rows."""
    nodes = forest.nodes
    _, inputs, ranks, leaves = block
    for tree in trees:
        splits = forest.splits[tree["splits"][0] : tree["splits"][1]]
        if len(splits):
            leaves[:] = splits[0]["leaf"]
            for split in splits:
                _sweep(split, ranks, _padded(rows), leaves)
            values = forest.values[tree["root"] :]
            for row in range(np.uint32(rows)):
                score[row] += values[leaves[row]]
        else:
            for row in range(rows):
                node = int(tree["root"])
                while nodes[node]["input"] != LEAF:
                    node = _child(nodes, node, inputs, row)
                score[row] += forest.values[node]


@inner
def _sweep(split: Array, ranks: Array, rows: np.uint32, leaves: Array) -> None:
    """Every row starts at the leftmost leaf. In preorder, the rows at a split's leaf are at that split."""
    scale = split["scale"]
    turn = split["turn"]
    highest_left = split["highest_left"]
    leaf = split["leaf"]
    jump = split["jump"]
    for row in range(rows):
        goes_right = np.uint8(ranks[scale, row] - turn) > highest_left
        leaves[row] += jump if goes_right & (leaves[row] == leaf) else np.uint8(0)


@compiled
def _descend_together(trees: Array, nodes: Array, inputs: Array, row: int) -> Array:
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
            reached[tree] = _child(nodes, reached[tree], inputs, row)
            walking[walkers_left] = tree
            walkers_left += nodes[reached[tree]]["input"] != LEAF
    return reached


@compiled
def link(score: float, is_logistic: int) -> float:
    return 1 / (1 + math.exp(-score)) if is_logistic else min(1.0, max(0.0, score))


@inner
def _child(nodes: Array, at: int, inputs: Array, row: int) -> int:
    """The node that a row goes to from this split. It has no branch for the processor to mispredict."""
    node = nodes[at]
    value = inputs[np.uint32(node["input"]), np.uint32(row)]
    goes_left = (value <= node["threshold"]) | ((value != value) & (node["missing_left"] != 0))
    return int(node["right"] + goes_left * (np.int32(at) + 1 - node["right"]))


@compiled
def contributions(forest: Forest, numbers: Array, categories: Array) -> tuple[float, Array]:
    """The baseline, and each feature's share of P minus it: numbers first, then categories.

    Each step down a tree credits its change in value to the feature tested. A logistic member's
    credits are then scaled, so that they add up to its change in probability.
    """
    members = forest.members
    shares = np.zeros((len(numbers), numbers.shape[1] + categories.shape[1]))
    block = _new_block(members, numbers)
    credit = np.empty(block.inputs.shape)
    baseline = 0.0
    for member in members:
        own_inputs = forest.inputs[member["inputs"][0] : member["inputs"][1]]
        features = own_inputs["column"] + own_inputs["is_category"] * numbers.shape[1]
        own_trees = forest.trees[member["trees"][0] : member["trees"][1]]
        at_roots = member["bias"]
        for tree in own_trees:
            at_roots += forest.values[tree["root"]]
        base = link(at_roots, member["is_logistic"])
        baseline += base / len(members)
        for start in range(0, len(numbers), BLOCK):
            rows = min(BLOCK, len(numbers) - start)
            _transpose(numbers[start : start + rows], block.numbers)
            _load(forest, member, categories[start : start + rows], block)
            credit[:] = 0
            _credit_steps(forest, own_trees, block, rows, credit)
            for row in range(rows):
                moved = credit[:, row].sum()
                scale = (link(at_roots + moved, member["is_logistic"]) - base) / moved if moved else 0.0
                for at, feature in enumerate(features):
                    shares[start + row, feature] += credit[at, row] * (scale / len(members))
    return baseline, shares


@inner
def _credit_steps(forest: Forest, trees: Array, block: _Block, rows: int, credit: Array) -> None:
    """Add each step's change in value to the line of `credit` for the input that it tested."""
    nodes = forest.nodes
    values = forest.values
    _, inputs, ranks, leaves = block
    for tree in trees:
        first = tree["splits"][0]
        last = tree["splits"][1]
        if rows >= FEWEST_TO_SWEEP and last > first:
            leaves[:] = forest.splits[first]["leaf"]
            for at in range(first, last):
                _sweep(forest.splits[at], ranks, _padded(rows), leaves)
                _credit_split(forest.splits[at], forest.credits[at], _padded(rows), leaves, credit)
            continue
        for row in range(rows):
            node = int(tree["root"])
            while nodes[node]["input"] != LEAF:
                below = _child(nodes, node, inputs, row)
                credit[nodes[node]["input"], row] += values[below] - values[node]
                node = below


@inner
def _credit_split(split: Array, changes: Array, rows: np.uint32, leaves: Array, credit: Array) -> None:
    """The split has just been swept, so its rows are at the leftmost leaf of one child or the other."""
    line = changes["input"]
    left_leaf = split["leaf"]
    right_leaf = np.uint8(left_leaf + split["jump"])
    to_left = changes["left"]
    to_right = changes["right"]
    for row in range(rows):
        if_left = to_left if leaves[row] == left_leaf else 0.0
        if_right = to_right if leaves[row] == right_leaf else 0.0
        credit[line, row] += if_left + if_right
