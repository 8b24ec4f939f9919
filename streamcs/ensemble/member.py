"""A member: trees as flat arrays, with all that is needed to apply them. It is data, never code."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import msgspec
import numpy as np

from streamcs import limits
from streamcs.columns.compiled import Array, compiled
from streamcs.columns.container import Format
from streamcs.errors import FormatError
from streamcs.schema import Layout

LEAF = -1
Link = Literal["identity", "logistic"]


class Input(msgspec.Struct, frozen=True, array_like=True):
    """What a node tests: a number as it is, or a category's code in the member's own table."""

    feature: str
    is_category: bool = False
    table_size: int = 0
    unseen_code: float | None = None  # for a value that is not in the table. None makes it missing

    def is_in(self, layout: Layout) -> bool:
        return self.feature in (layout.categories if self.is_category else layout.numbers)


class Header(msgspec.Struct, frozen=True):
    """What a member says of itself: its inputs, how its trees add up, and what it learned from."""

    fingerprint: str
    link: Link
    bias: float
    inputs: list[Input]
    rows: int
    frauds: int
    # With these a member is bound by its inputs' names. Without them it needs the same fingerprint.
    hash_check: str = ""
    versions: tuple[tuple[str, int], ...] = ()
    shift: float = 0.0  # the part of the bias that corrects for the errors of earlier members

    @classmethod
    def of(cls, layout: Layout, link: Link, bias: float, inputs: list[Input], fraud: Array) -> Self:
        """`fraud` is the labels that the member learned from."""
        return cls(
            fingerprint=layout.fingerprint,
            link=link,
            bias=bias,
            inputs=inputs,
            rows=len(fraud),
            frauds=int(fraud.sum()),
            hash_check=layout.hash_check,
            versions=layout.versions,
        )


_FORMAT = Format("member", 1, Header)
_ARRAYS = {
    "roots": "<i4",
    "input": "<i4",
    "threshold": "<f4",
    "missing_left": "|b1",
    "right": "<i4",
    "value": "<f8",
    "count": "<u4",
    "table_keys": "<u8",
    "table_codes": "<f4",
}


@dataclass(frozen=True, eq=False)
class Member:
    """P is the link of the bias plus one leaf value per tree.

    Nodes are in preorder, so a node's left child is the next node. A row goes left when its
    input is at most the threshold. The inputs' tables lie end to end, each sorted by hash.
    """

    header: Header
    roots: Array
    input: Array
    threshold: Array
    missing_left: Array
    right: Array
    value: Array
    count: Array
    table_keys: Array
    table_codes: Array

    def __post_init__(self) -> None:
        for name, dtype in _ARRAYS.items():
            array = getattr(self, name)
            if not isinstance(array, np.ndarray) or array.dtype.str != dtype or array.ndim != 1:
                raise FormatError(f"the member's {name} array has the wrong type")
        if fault := self._fault():
            raise FormatError(f"the member is invalid: {fault}")

    @classmethod
    def constant(cls, probability: float, layout: Layout, fraud: Array | None = None) -> Self:
        """One leaf. `fraud` is the labels that it was learned from."""
        header = Header.of(layout, "identity", 0.0, [], np.empty(0) if fraud is None else fraud)
        arrays = {name: np.zeros(0 if "table" in name else 1, dtype) for name, dtype in _ARRAYS.items()}
        arrays["input"][0] = LEAF
        arrays["value"][0] = probability
        arrays["count"][0] = header.rows
        return cls(header, **arrays)

    @cached_property
    def packed(self) -> bytes:
        return _FORMAT.pack(self.header, {name: getattr(self, name) for name in _ARRAYS})

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        if len(data) > limits.MEMBER_BYTES:
            raise FormatError(f"the member is larger than {limits.MEMBER_BYTES:,} bytes")
        header, arrays = _FORMAT.unpack(data)
        if arrays.keys() != _ARRAYS.keys():
            raise FormatError("the member does not have the expected arrays")
        return cls(header, **arrays)

    def _fault(self) -> str | None:
        """What is wrong with it, if anything. Compiled code checks no bounds, so this checks every index."""
        inputs = self.header.inputs
        nodes = len(self.input)
        per_node = (self.threshold, self.missing_left, self.right, self.value, self.count)
        sizes = [item.table_size for item in inputs]
        if any(len(array) != nodes for array in per_node):
            return "its node arrays differ in length"
        if len(inputs) > 32 * limits.FIELDS:
            return "it has too many inputs"
        if not all(0 <= size <= limits.CATEGORIES_PER_FIELD for size in sizes):
            return f"a category table holds more than {limits.CATEGORIES_PER_FIELD:,} values"
        if not sum(sizes) == len(self.table_keys) == len(self.table_codes):
            return "its category tables have the wrong length"
        if ((self.input < LEAF) | (self.input >= len(inputs))).any():
            return "a node tests an input that does not exist"
        if (
            not (np.abs(np.append(self.value, self.header.bias)) < 1e6).all()
            or np.isnan(self.threshold).any()
        ):
            return "a value is not a sane number"
        if not _are_trees(self.roots, self.input, self.right):
            return "its nodes do not form trees"
        return None


@compiled
def _are_trees(roots: Array, input: Array, right: Array) -> bool:
    """Whether one preorder walk visits every node once, in the order stored."""
    to_visit = np.empty(len(input) + 1, np.int64)
    node = 0
    for root in roots:
        to_visit[0] = root
        depth = 1
        while depth:
            depth -= 1
            if node >= len(input) or to_visit[depth] != node:
                return False
            if input[node] != LEAF:
                to_visit[depth] = right[node]
                to_visit[depth + 1] = node + 1
                depth += 2
            node += 1
    return node == len(input) and len(roots) > 0
