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
    unseen_code: float | None = None  # None is missing


class Header(msgspec.Struct, frozen=True):
    fingerprint: str
    link: Link
    bias: float
    inputs: list[Input]
    rows: int
    frauds: int
    # With these a member is bound by its inputs' names. Without them it needs the same fingerprint.
    hash_check: str = ""
    versions: tuple[tuple[str, int], ...] = ()

    @classmethod
    def of(cls, layout: Layout, link: Link, bias: float, inputs: list[Input], fraud: Array) -> Self:
        counts = len(fraud), int(fraud.sum())
        return cls(layout.fingerprint, link, bias, inputs, *counts, layout.hash_check, layout.versions)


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
        arrays["input"][0], arrays["value"][0], arrays["count"][0] = LEAF, probability, header.rows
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
        """Compiled code checks no bounds, so every index is checked here."""
        inputs, nodes = self.header.inputs, len(self.input)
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
    waiting, node = np.empty(len(input) + 1, np.int64), 0
    for root in roots:
        waiting[0], depth = root, 1
        while depth:
            depth -= 1
            if node >= len(input) or waiting[depth] != node:
                return False
            if input[node] != LEAF:
                waiting[depth], waiting[depth + 1] = right[node], node + 1
                depth += 2
            node += 1
    return node == len(input) and len(roots) > 0
