"""Lets a member go on without the inputs that have been dropped since it was trained."""

import msgspec
import numpy as np

from streamcs.ensemble.member import LEAF, Member
from streamcs.schema import Layout


def pruned(member: Member, former: Layout, layout: Layout) -> Member:
    """A split on an input that is gone gives way to the branch that most of the member's rows took."""
    if former.fingerprint == layout.fingerprint:
        return member
    names, amount = (set(layout.numbers), set(layout.categories)), former.numbers[0]
    inputs = [
        msgspec.structs.replace(item, feature=layout.numbers[0]) if item.feature == amount else item
        for item in member.header.inputs
    ]
    has_input = np.array([item.feature in names[item.is_category] for item in inputs], bool)
    is_kept, right = np.ones(len(member.input), bool), member.right
    for node in np.flatnonzero(~np.append(has_input, True)[member.input]).tolist():
        last = right[node]
        while member.input[last] != LEAF:
            last = right[last]
        goes_left = member.count[node + 1] >= member.count[right[node]]
        is_kept[node] = is_kept[slice(right[node], last + 1) if goes_left else slice(node, right[node])] = (
            False
        )
    # In preorder, what takes a node's place is the next one that is kept.
    moved = (np.cumsum(is_kept) - is_kept).astype(np.int32)
    renumbered = np.append(np.cumsum(has_input) - 1, LEAF).astype(np.int32)
    has_table = np.repeat(has_input, [item.table_size for item in inputs])
    left = [item for item, has in zip(inputs, has_input, strict=True) if has]
    return Member(
        msgspec.structs.replace(member.header, fingerprint=layout.fingerprint, inputs=left),
        moved[member.roots],
        renumbered[member.input[is_kept]],
        member.threshold[is_kept],
        member.missing_left[is_kept],
        moved[np.where(member.input == LEAF, 0, right)[is_kept]],
        member.value[is_kept],
        member.count[is_kept],
        member.table_keys[has_table],
        member.table_codes[has_table],
    )
