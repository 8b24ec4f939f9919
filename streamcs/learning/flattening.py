"""Builds a member from trees as training libraries hold them."""

from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ensemble.member import LEAF, Header, Link, Member
from streamcs.learning.encoding import Encoded
from streamcs.schema import Layout


class Tree(NamedTuple):
    """Nodes in any order, the root first. A leaf's column is LEAF."""

    column: Array
    threshold: Array
    missing_left: Array
    left: Array
    right: Array
    value: Array
    rows: Array


def flatten(
    trees: list[Tree], encoded: list[Encoded], layout: Layout, fraud: Array, link: Link, bias: float = 0.0
) -> Member:
    ordered = [_in_preorder(tree) for tree in trees]
    roots = np.cumsum([0, *(len(tree.column) for tree in ordered[:-1])])
    nodes = Tree(*map(np.concatenate, zip(*ordered, strict=True)))
    right = np.concatenate([tree.right + root for tree, root in zip(ordered, roots, strict=True)])
    splits = nodes.column != LEAF
    used = np.unique(nodes.column[splits])
    kept = [encoded[column] for column in used]
    return Member(
        Header.of(layout, link, bias, [column.input for column in kept], fraud),
        roots.astype(np.int32),
        np.where(splits, np.searchsorted(used, nodes.column), LEAF).astype(np.int32),
        _rounded_down(np.where(splits, nodes.threshold, 0)),
        nodes.missing_left.astype(bool) & splits,
        np.where(splits, right, 0).astype(np.int32),
        nodes.value.astype(np.float64),
        nodes.rows.astype(np.uint32),
        np.concatenate([np.empty(0, np.uint64), *(column.keys for column in kept)]),
        np.concatenate([np.empty(0, np.float32), *(column.codes for column in kept)]),
    )


def _in_preorder(tree: Tree) -> Tree:
    column, left, right = tree.column.tolist(), tree.left.tolist(), tree.right.tolist()
    order, waiting = [], [0]
    while waiting:
        order.append(node := waiting.pop())
        if column[node] != LEAF:
            waiting += (right[node], left[node])
    place = np.zeros(len(column), np.int64)
    place[order] = np.arange(len(order))
    return Tree(*(array[order] for array in tree._replace(right=place[tree.right])))


def _rounded_down(thresholds: Array) -> Array:
    """For a float32 x, `x <= t` holds exactly when it does for the nearest float32 not above t."""
    largest = np.finfo(np.float32).max
    exact = np.clip(thresholds, -largest, largest)
    single = exact.astype(np.float32)
    above = single > exact
    single[above] = np.nextafter(single[above], np.float32(-np.inf))
    return single
