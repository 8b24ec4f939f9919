"""What a condition needs to know of the names in it, and the columns that they stand for."""

import re
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import Hasher
from streamcs.reading.canonical.parts import WithBlanks
from streamcs.reading.conditions.grammar import Node
from streamcs.reading.conditions.matching import FieldKeys, Written
from streamcs.reading.conditions.spellings import usual_spelling
from streamcs.reading.values.numbers import read_numbers
from streamcs.reading.values.text import as_key
from streamcs.schema import spelled_like

_FIELD_AND_PARTS = re.compile(r"(.*?)((?::\w+)*)$", re.DOTALL)


class DecisionColumn(NamedTuple):
    """A column that the decisions have: one of their attributes, or one column of such an attribute."""

    attribute: str
    column: int | None = None


class Raw(NamedTuple):
    """A field as it came in the record, and the form to read it in."""

    field: str
    form: Literal["number", "key", "keys", "text"]
    kind: str = ""  # if it has a canonical form
    logged: DecisionColumn | None = None  # the hashes that stand in for "keys" where there is no record

    def read_from(self, fields: WithBlanks, hasher: Hasher, decimal: str | None) -> Any:
        """The field's values in this form.

        A blank is NaN as a number, zero as a key, and the empty string as text, which is in lower case.
        """
        if self.form == "number":
            return finite(read_numbers(fields[self.field], decimal))
        if self.form == "key":
            return hasher(fields.canonical(self.field, self.kind))
        if self.form == "keys":
            texts = (
                fields.canonical(self.field, self.kind) if self.kind else usual_spelling(fields[self.field])
            )
            return FieldKeys(hasher(texts), Written(fields[self.field], self.kind, hasher))
        return pc.utf8_lower(as_key(fields[self.field]))


Column = DecisionColumn | Raw


class Names(Protocol):
    """The names that a condition may use. Asking for the column of any other raises a `Mistake`."""

    hasher: Hasher
    is_typed: bool  # if not, a field is a number wherever it is compared with one

    def spelling(self, name: Node) -> str:
        """The name as the data has it, whatever its case and spacing are in the condition."""

    def is_number(self, name: Node) -> bool: ...

    def is_field(self, name: Node) -> bool: ...

    def kind(self, name: Node) -> str:
        """A blank, unless the field has a canonical form."""

    def number(self, name: Node) -> Column: ...

    def key(self, name: Node) -> Column: ...


class NamedLists(Protocol):
    def __iter__(self) -> Iterator[str]: ...

    def has_match(self, name: str, field: FieldKeys, at: Array) -> Array: ...


def finite(values: Array) -> Array:
    """The values, with an infinity counted as missing."""
    return np.where(np.isinf(values), np.nan, values)


def respelled(name: str, known: Collection[str]) -> str:
    """A name as it is known, or else as it is. A part of a field, or a feature, keeps what marks it as one.

    >>> respelled("e_mail:domain", ["EMAIL"]), respelled("hour", ["@hour"])
    ('EMAIL:domain', 'hour')
    """
    if name in known:
        return name
    field, parts = _FIELD_AND_PARTS.findall(name)[0]
    alike = [other for other in known if ("@" in other) == ("@" in field)]
    return f"{spelled_like(field, alike) or field}{parts}"
