"""Lets a member go on without the inputs that have been dropped since it was trained."""

from itertools import compress

import msgspec
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ensemble.member import LEAF, Input, Member
from streamcs.schema import Layout


def pruned(member: Member, former: Layout, layout: Layout) -> Member:
    """A split on an input that is gone gives way to the branch that most of the member's rows took."""
    if former.fingerprint == layout.fingerprint:
        return member
    inputs = [_with_todays_amount(item, former, layout) for item in member.header.inputs]
    has_input = np.array([item.is_in(layout) for item in inputs], bool)
    is_kept = _nodes_kept(member, has_input)

    # In preorder, the node that takes a dropped one's place is the next that is kept.
    new_node = (np.cumsum(is_kept) - is_kept).astype(np.int32)
    new_input = np.append(np.cumsum(has_input) - 1, LEAF).astype(np.int32)  # LEAF indexes the last
    has_table = np.repeat(has_input, [item.table_size for item in inputs])
    inputs_left = list(compress(inputs, has_input))
    return Member(
        header=msgspec.structs.replace(member.header, fingerprint=layout.fingerprint, inputs=inputs_left),
        roots=new_node[member.roots],
        input=new_input[member.input[is_kept]],
        threshold=member.threshold[is_kept],
        missing_left=member.missing_left[is_kept],
        right=new_node[np.where(member.input == LEAF, 0, member.right)[is_kept]],
        value=member.value[is_kept],
        count=member.count[is_kept],
        table_keys=member.table_keys[has_table],
        table_codes=member.table_codes[has_table],
    )


def _with_todays_amount(item: Input, former: Layout, layout: Layout) -> Input:
    """The amount is the first number, under whatever name."""
    if item.feature == former.numbers[0]:
        return msgspec.structs.replace(item, feature=layout.numbers[0])
    return item


def _nodes_kept(member: Member, has_input: Array) -> Array:
    is_kept = np.ones(len(member.input), bool)
    lacks_input = ~np.append(has_input, True)[member.input]  # LEAF indexes the last
    for node in np.flatnonzero(lacks_input).tolist():
        right = member.right[node]
        last_below = right
        while member.input[last_below] != LEAF:
            last_below = member.right[last_below]
        is_kept[node] = False
        if member.count[node + 1] >= member.count[right]:
            is_kept[right : last_below + 1] = False
        else:
            is_kept[node:right] = False
    return is_kept
