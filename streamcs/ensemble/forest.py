"""Lays the arrays of some members end to end, in the form that the kernel reads."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ensemble import kernel
from streamcs.ensemble.member import LEAF, Member
from streamcs.schema import Layout


def forest_of(members: Sequence[Member], layout: Layout) -> kernel.Forest:
    parts = []
    starts = Counter[str]()  # where the next member's part of each array begins
    for member in members:
        part = _part_of(member, layout, starts)
        starts.update({name: len(array) for name, array in part._asdict().items()})
        parts.append(part)
    return kernel.Forest(*map(np.concatenate, zip(*parts, strict=True)))


def _part_of(member: Member, layout: Layout, starts: Counter[str]) -> kernel.Forest:
    header = member.header
    summary = np.zeros(1, kernel.MEMBER)
    summary["inputs"] = (starts["inputs"], starts["inputs"] + len(header.inputs))
    summary["trees"] = (starts["trees"], starts["trees"] + len(member.roots))
    summary["bias"] = header.bias
    summary["is_logistic"] = header.link == "logistic"

    nodes = np.zeros(len(member.input), kernel.NODE)
    nodes["input"] = member.input
    nodes["threshold"] = member.threshold
    nodes["missing_left"] = member.missing_left
    nodes["right"] = member.right + starts["nodes"]

    split_nodes = np.flatnonzero(member.input != LEAF)
    bounds = np.append(np.searchsorted(split_nodes, member.roots), len(split_nodes)) + starts["splits"]
    trees = np.zeros(len(member.roots), kernel.TREE)
    trees["root"] = member.roots + starts["nodes"]
    trees["splits"] = np.column_stack([bounds[:-1], bounds[1:]])

    children = np.column_stack([split_nodes + 1, member.right[split_nodes]])

    return kernel.Forest(
        members=summary,
        inputs=_inputs(member, layout, starts["keys"]),
        keys=member.table_keys,
        codes=member.table_codes,
        trees=trees,
        nodes=nodes,
        splits=_splits(member, split_nodes),
        values=member.value,
        changes=member.value[children] - member.value[split_nodes, None],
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


def _splits(member: Member, split_nodes: Array) -> Array:
    """In preorder, the leftmost leaf below a node is the next leaf from it on."""
    leaves = np.flatnonzero(member.input == LEAF)
    root = member.roots[np.searchsorted(member.roots, split_nodes, "right") - 1]
    splits = np.zeros(len(split_nodes), kernel.SPLIT)
    splits["input"] = member.input[split_nodes]
    splits["threshold"] = member.threshold[split_nodes]
    splits["missing_left"] = member.missing_left[split_nodes]
    splits["leaf"] = leaves[np.searchsorted(leaves, split_nodes)] - root
    splits["right_leaf"] = leaves[np.searchsorted(leaves, member.right[split_nodes])] - root
    return splits
