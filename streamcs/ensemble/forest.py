"""Lays the arrays of some members end to end, in the form that the kernel reads."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ensemble import kernel
from streamcs.ensemble.member import LEAF, Member
from streamcs.schema import Layout


class _Ranking(NamedTuple):
    """The distinct thresholds of some splits, shared out among scales."""

    thresholds: Array
    scales: Array
    scale: Array  # of each split
    position: Array  # of each split's threshold on its scale

    @classmethod
    def of(cls, inputs: Array, thresholds: Array) -> Self:
        values, value_of_split = np.unique(thresholds, return_inverse=True)
        pairs, pair_of_split = np.unique(inputs * np.int64(len(values)) + value_of_split, return_inverse=True)
        input_of_pair, value_of_pair = np.divmod(pairs, len(values))
        among_its_input = np.arange(len(pairs)) - np.searchsorted(input_of_pair, input_of_pair)
        position = among_its_input % kernel.THRESHOLDS_PER_SCALE
        firsts = np.flatnonzero(position == 0)
        scales = np.zeros(len(firsts), kernel.SCALE)
        scales["input"] = input_of_pair[firsts]
        scales["thresholds"] = _spans(firsts, len(pairs))
        scale = np.cumsum(position == 0) - 1
        return cls(values[value_of_pair], scales, scale[pair_of_split], position[pair_of_split])


def forest_of(members: Sequence[Member], layout: Layout) -> kernel.Forest:
    parts = []
    starts = Counter[str]()  # where the next member's part of each array begins
    for member in members:
        part = _part_of(member, layout, starts)
        starts.update({name: len(array) for name, array in part._asdict().items()})
        parts.append(part)
    return kernel.Forest(*map(np.concatenate, zip(*parts, strict=True)))


def _part_of(member: Member, layout: Layout, starts: Counter[str]) -> kernel.Forest:
    nodes = np.zeros(len(member.input), kernel.NODE)
    nodes["input"] = member.input
    nodes["threshold"] = member.threshold
    nodes["missing_left"] = member.missing_left
    nodes["right"] = member.right + starts["nodes"]

    tree_sizes = np.diff(member.roots, append=len(nodes))
    is_swept = np.repeat(tree_sizes // 2 <= kernel.MOST_SPLITS_TO_SWEEP, tree_sizes)
    split_nodes = np.flatnonzero((member.input != LEAF) & is_swept)
    trees = np.zeros(len(member.roots), kernel.TREE)
    trees["root"] = member.roots + starts["nodes"]
    trees["splits"] = _spans(np.searchsorted(split_nodes, member.roots), len(split_nodes)) + starts["splits"]

    ranking = _Ranking.of(member.input[split_nodes], member.threshold[split_nodes])
    ranking.scales["thresholds"] += starts["thresholds"]

    header = member.header
    summary = np.zeros(1, kernel.MEMBER)
    summary["inputs"] = (starts["inputs"], starts["inputs"] + len(header.inputs))
    summary["scales"] = (starts["scales"], starts["scales"] + len(ranking.scales))
    summary["trees"] = (starts["trees"], starts["trees"] + len(trees))
    summary["bias"] = header.bias
    summary["is_logistic"] = header.link == "logistic"

    return kernel.Forest(
        members=summary,
        inputs=_inputs(member, layout, starts["keys"]),
        keys=member.table_keys,
        codes=member.table_codes,
        scales=ranking.scales,
        thresholds=ranking.thresholds,
        trees=trees,
        splits=_splits(member, split_nodes, ranking),
        credits=_credits(member, split_nodes),
        nodes=nodes,
        values=member.value,
    )


def _inputs(member: Member, layout: Layout, first_key: int) -> Array:
    """Bind the member's inputs to the layout's columns, by their names."""
    number_columns = {name: column for column, name in enumerate(layout.numbers)}
    category_columns = {name: column for column, name in enumerate(layout.categories)}
    inputs = np.zeros(len(member.header.inputs), kernel.INPUT)
    for at, item in enumerate(member.header.inputs):
        column = (category_columns if item.is_category else number_columns)[item.feature]
        unseen = np.nan if item.unseen_code is None else np.clip(item.unseen_code, -1e38, 1e38)
        inputs[at] = (column, item.is_category, (first_key, first_key + item.table_size), unseen)
        first_key += item.table_size
    return inputs


def _splits(member: Member, split_nodes: Array, ranking: _Ranking) -> Array:
    """In preorder, the leftmost leaf below a node is the next leaf from it on."""
    leaves = np.flatnonzero(member.input == LEAF)
    root = member.roots[np.searchsorted(member.roots, split_nodes, "right") - 1]
    leftmost = leaves[np.searchsorted(leaves, split_nodes)]
    missing_left = member.missing_left[split_nodes] != 0
    splits = np.zeros(len(split_nodes), kernel.SPLIT)
    splits["scale"] = ranking.scale
    splits["turn"] = ~missing_left
    splits["highest_left"] = ranking.position + missing_left
    splits["leaf"] = leftmost - root
    splits["jump"] = leaves[np.searchsorted(leaves, member.right[split_nodes])] - leftmost
    return splits


def _credits(member: Member, split_nodes: Array) -> Array:
    credits = np.zeros(len(split_nodes), kernel.CREDIT)
    credits["input"] = member.input[split_nodes]
    credits["left"] = member.value[split_nodes + 1] - member.value[split_nodes]
    credits["right"] = member.value[member.right[split_nodes]] - member.value[split_nodes]
    return credits


def _spans(starts: Array, end: int) -> Array:
    """The start and the end of each of some stretches that lie end to end."""
    return np.column_stack([starts, np.append(starts, end)[1:]])
