"""The plain average of some members."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.ensemble import kernel
from streamcs.ensemble.forest import forest_of
from streamcs.ensemble.member import Member
from streamcs.errors import FormatError, listed
from streamcs.records.transactions import Features
from streamcs.schema import Layout

COLD_START = "base-rate"


class Ensemble:
    """Some members, whose plain average is P.

    It never changes, so a scorer can swap one for the next in a single assignment.

    With no members it gives the base rate.
    """

    def __init__(
        self, members: Mapping[str, Member], layout: Layout, version: str, base_rate: float = 0
    ) -> None:
        for member in members.values():
            check_fits(member, layout)
        self.members = dict(members)
        self.layout = layout
        self.version = version if members else COLD_START
        averaged = list(members.values()) or [Member.constant(base_rate, layout)]
        self._forest = forest_of(averaged, layout)
        self._known_values = _known_values(averaged, layout)

    def probability(self, features: Features) -> Array:
        return kernel.probabilities(self._forest, *self._checked(features))

    def contributions(self, features: Features) -> tuple[float, Array]:
        """The baseline P, and for each row, each feature's share of the difference from it."""
        return kernel.contributions(self._forest, *self._checked(features))

    def unseen(self, categories: Array) -> Array:
        """For each category that the members use, how many of these values none of them knows."""
        counts = np.zeros(categories.shape[1], np.int64)
        for column, known in self._known_values.items():
            hashes = categories[:, column]
            nearest = known.take(known.searchsorted(hashes), mode="clip")
            counts[column] = np.count_nonzero(nearest != hashes)
        return counts

    def _checked(self, features: Features) -> tuple[Array, Array]:
        """The numbers and the categories as the kernel needs them. It checks no bounds itself."""
        rows = len(features.numbers)
        has_numbers = features.numbers.shape == (rows, len(self.layout.numbers))
        has_categories = features.categories.shape == (rows, len(self.layout.categories))
        if not (has_numbers and has_categories):
            raise FormatError("the features do not have the ensemble's columns")
        numbers = np.ascontiguousarray(features.numbers, np.float32)
        return numbers, np.ascontiguousarray(features.categories, np.uint64)


def check_fits(member: Member, layout: Layout) -> None:
    """Raise FormatError unless the layout has all of the member's inputs, with the same meanings."""
    header = member.header
    hashes_alike = header.hash_check != "" and header.hash_check == layout.hash_check
    binds_by_name = hashes_alike and set(header.versions) <= set(layout.versions)
    if not binds_by_name and header.fingerprint not in (layout.fingerprint, layout.first_release or None):
        raise FormatError("the member was trained on other features, entities or another hash_key")
    if absent := {item.feature for item in header.inputs if not item.is_in(layout)}:
        raise FormatError(f"the member needs other features: {listed(sorted(absent))}")


def _known_values(members: Sequence[Member], layout: Layout) -> dict[int, Array]:
    """The sorted hashes that some member has a code for, for each category's column. A blank is known."""
    known: dict[int, Array] = {}
    for member in members:
        inputs = member.header.inputs
        tables = np.split(member.table_keys, np.cumsum([item.table_size for item in inputs], dtype=int))
        for item, keys in zip(inputs, tables, strict=False):
            if item.is_category:
                column = layout.categories.index(item.feature)
                known[column] = np.union1d(known.get(column, np.zeros(1, np.uint64)), keys)
    return known
