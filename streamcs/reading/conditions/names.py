"""What a condition needs to know of the names in it."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import Hasher
from streamcs.reading.conditions.grammar import Node
from streamcs.reading.values.numbers import read_numbers
from streamcs.reading.values.text import as_key


class Column(NamedTuple):
    """An attribute of the decisions, or else a field as it came, to be read as a "number" or a "key"."""

    source: str
    at: int | str | None = None

    def read(self, field: pa.Array, hasher: Hasher, decimal: str | None) -> Array:
        """NaN and the key 0 are missing."""
        return hasher(as_key(field)) if self.source == "key" else finite(read_numbers(field, decimal))


class Names(Protocol):
    hasher: Hasher
    is_typed: bool  # if not, a field is a number wherever it is compared with one

    def is_number(self, name: Node) -> bool: ...

    def is_field(self, name: Node) -> bool: ...

    def number(self, name: Node) -> Column: ...

    def key(self, name: Node) -> Column: ...


class NamedLists(Protocol):
    def __iter__(self) -> Iterator[str]: ...

    def holds(self, name: str, keys: Array, at: Array) -> Array: ...


def finite(values: Array) -> Array:
    return np.where(np.isinf(values), np.nan, values)
