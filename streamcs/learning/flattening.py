"""Builds a member from trees as training leaves them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array, compiled
from streamcs.ensemble.member import LEAF, Header, Link, Member
from streamcs.learning.binning import rounded_down
from streamcs.learning.encoding import Encoded
from streamcs.schema import Layout


@dataclass(frozen=True)
class Tree(Columns):
    """A row for each node, with the root first and the rest in any order."""

    column: Array  # of the encoded column that it tests, or LEAF
    threshold: Array
    missing_left: Array
    left: Array
    right: Array
    value: Array
    rows: Array  # how many training rows reached it

    @classmethod
    def of_one_leaf(cls, rows: int) -> Self:
        """A tree that adds nothing."""
        no_child = np.zeros(1, np.int64)
        zero = np.zeros(1)
        return cls(np.array([LEAF]), zero, np.zeros(1, bool), no_child, no_child, zero, np.array([rows]))


def flatten(
    trees: list[Tree], encoded: list[Encoded], layout: Layout, fraud: Array, link: Link, bias: float = 0.0
) -> Member:
    """The member keeps only the columns that its trees test. `fraud` is the labels that they learned from."""
    sizes = [len(tree) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    nodes = Tree.concat(trees)
    root_of_node = np.repeat(roots, sizes)
    nodes = _in_preorder(
        nodes.having(left=nodes.left + root_of_node, right=nodes.right + root_of_node), roots
    )
    is_split = nodes.column != LEAF
    tested = np.unique(nodes.column[is_split])
    inputs = [encoded[column] for column in tested]
    return Member(
        header=Header.of(layout, link, bias, [column.input for column in inputs], fraud),
        roots=roots.astype(np.int32),
        input=np.where(is_split, np.searchsorted(tested, nodes.column), LEAF).astype(np.int32),
        threshold=rounded_down(np.where(is_split, nodes.threshold, 0)),
        missing_left=nodes.missing_left.astype(bool) & is_split,
        right=np.where(is_split, nodes.right, 0).astype(np.int32),
        value=nodes.value.astype(np.float64),
        count=nodes.rows.astype(np.uint32),
        table_keys=np.concatenate([np.empty(0, np.uint64), *(column.keys for column in inputs)]),
        table_codes=np.concatenate([np.empty(0, np.float32), *(column.codes for column in inputs)]),
    )


def _in_preorder(nodes: Tree, roots: Array) -> Tree:
    """Each node's left child is then the next node, so only `right` is renumbered."""
    order = _preorder(roots, nodes.column != LEAF, nodes.left, nodes.right)
    new_number = np.zeros(len(nodes), np.int64)
    new_number[order] = np.arange(len(order))
    return nodes.having(right=new_number.take(nodes.right, mode="clip"))[order]


@compiled
def _preorder(roots: Array, is_split: Array, left: Array, right: Array) -> Array:
    order = []
    to_visit = list(roots[::-1])
    while to_visit:
        node = to_visit.pop()
        order.append(node)
        if is_split[node]:
            to_visit.append(right[node])
            to_visit.append(left[node])
    return np.array(order)
