"""The plain average of some members, laid out for the kernel."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ensemble import kernel
from streamcs.ensemble.member import LEAF, Member
from streamcs.errors import FormatError, listed
from streamcs.records.transactions import Features
from streamcs.schema import Layout

COLD_START = "base-rate"


class Ensemble:
    """Immutable, so that a scorer swaps one for the next in a single assignment."""

    def __init__(
        self, members: Mapping[str, Member], layout: Layout, version: str, base_rate: float = 0
    ) -> None:
        for member in members.values():
            check_fits(member, layout)
        self.members, self.layout = dict(members), layout
        self.version = version if members else COLD_START
        voters = list(members.values()) or [Member.constant(base_rate, layout)]
        self._forest = _forest(voters, layout)
        self._known = _known_categories(voters, layout)

    def probability(self, features: Features) -> Array:
        return kernel.probabilities(self._forest, *self._checked(features))

    def contributions(self, features: Features) -> tuple[float, Array]:
        return kernel.contributions(self._forest, *self._checked(features))

    def unseen(self, categories: Array) -> Array:
        """For each category that the members use, how many of these values none of them knows."""
        counts = np.zeros(categories.shape[1], np.int64)
        for column, known in self._known.items():
            hashes = categories[:, column]
            counts[column] = np.count_nonzero(known.take(known.searchsorted(hashes), mode="clip") != hashes)
        return counts

    def _checked(self, features: Features) -> tuple[Array, Array]:
        numbers, categories, layout = features.numbers, features.categories, self.layout
        rows = len(numbers)
        if (numbers.shape, categories.shape) != ((rows, len(layout.numbers)), (rows, len(layout.categories))):
            raise FormatError("the features do not have the ensemble's columns")
        return np.ascontiguousarray(numbers, np.float32), np.ascontiguousarray(categories, np.uint64)


def check_fits(member: Member, layout: Layout) -> None:
    header, names = member.header, (set(layout.numbers), set(layout.categories))
    is_alike = header.hash_check == layout.hash_check != "" and set(header.versions) <= set(layout.versions)
    if not is_alike and header.fingerprint not in (layout.fingerprint, layout.first_release or None):
        raise FormatError("the member was trained on other features, entities or another hash_key")
    if absent := {item.feature for item in header.inputs if item.feature not in names[item.is_category]}:
        raise FormatError(f"the member needs other features: {listed(sorted(absent))}")


def _forest(members: Sequence[Member], layout: Layout) -> kernel.Forest:
    parts, sizes = [], Counter[str]()
    for member in members:
        parts.append(_arrays(member, layout, sizes))
        sizes.update({name: len(array) for name, array in parts[-1]._asdict().items()})
    return kernel.Forest(*map(np.concatenate, zip(*parts, strict=True)))


def _arrays(member: Member, layout: Layout, first: Counter[str]) -> kernel.Forest:
    """One member's stretch of each of the forest's arrays. `first` says where each begins."""
    first_input, first_key, first_tree = first["inputs"], first["keys"], first["trees"]
    header = member.header
    ranges = (first_input, first_input + len(header.inputs)), (first_tree, first_tree + len(member.roots))
    summary = np.array([(*ranges, header.bias, header.link == "logistic")], kernel.MEMBER)

    inputs = np.zeros(len(header.inputs), kernel.INPUT)
    columns = [{name: at for at, name in enumerate(names)} for names in (layout.numbers, layout.categories)]
    for at, item in enumerate(header.inputs):
        table = (first_key, first_key + item.table_size)
        unseen = np.nan if item.unseen_code is None else np.clip(item.unseen_code, -1e38, 1e38)
        inputs[at] = (columns[item.is_category][item.feature], item.is_category, table, unseen)
        first_key = table[1]

    nodes = np.zeros(len(member.input), kernel.NODE)
    nodes["right"] = member.right + first["nodes"]
    inner, leaves = np.flatnonzero(member.input != LEAF), np.flatnonzero(member.input == LEAF)
    splits = np.zeros(len(inner), kernel.SPLIT)
    for name in ("input", "threshold", "missing_left"):
        nodes[name], splits[name] = getattr(member, name), getattr(member, name)[inner]
    root = member.roots[np.searchsorted(member.roots, inner, "right") - 1]
    splits["leaf"] = leaves[np.searchsorted(leaves, inner)] - root
    splits["right_leaf"] = leaves[np.searchsorted(leaves, member.right[inner])] - root

    trees = np.zeros(len(member.roots), kernel.TREE)
    trees["root"] = member.roots + first["nodes"]
    bounds = np.append(np.searchsorted(inner, member.roots), len(inner)) + first["splits"]
    trees["splits"] = np.column_stack([bounds[:-1], bounds[1:]])
    return kernel.Forest(
        summary, inputs, member.table_keys, member.table_codes, trees, nodes, splits, member.value
    )


def _known_categories(members: Sequence[Member], layout: Layout) -> dict[int, Array]:
    known: dict[int, Array] = {}
    for member in members:
        ends = np.cumsum([item.table_size for item in member.header.inputs], dtype=int)
        for item, keys in zip(member.header.inputs, np.split(member.table_keys, ends), strict=False):
            if item.is_category:
                column = layout.categories.index(item.feature)
                known[column] = np.union1d(known.get(column, np.zeros(1, np.uint64)), keys)
    return known
