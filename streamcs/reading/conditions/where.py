"""The `where` setting, which chooses the payments among other events, by their fields alone."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import Hasher
from streamcs.errors import InputError
from streamcs.reading.canonical.parts import WithBlanks
from streamcs.reading.conditions.condition import Condition
from streamcs.reading.conditions.grammar import Mistake, Node
from streamcs.reading.conditions.names import Column, Raw, respelled
from streamcs.schema import source_of


class Where:
    """Tells which rows meet the `where` setting.

    >>> where = Where("event == 'paid' and amount > 0", decimal=None)
    >>> where.holds({"event": pa.array(["paid", "void", None]), "amount": pa.array(["5"] * 3)}, 3).tolist()
    [True, False, False]
    """

    def __init__(self, text: str, decimal: str | None, columns: Collection[str] = ()) -> None:
        """Check the condition. It may write the names of these `columns` in any case and spacing."""
        self._decimal = decimal
        try:
            self._condition = Condition(text, AnyField(columns), lists=None)
        except Mistake as mistake:
            raise InputError(f"Setting where, character {mistake.at + 1}: {mistake.why}") from None
        self.fields = tuple(dict.fromkeys(source_of(name).field for name in self._condition.fields))

    def holds(self, fields: Mapping[str, pa.Array], rows: int) -> Array:
        fields = WithBlanks(fields, rows)
        facts: dict[Column, object] = {
            column: column.read_from(fields, AnyField.hasher, self._decimal)
            for column in self._condition.raw_columns
        }
        with np.errstate(all="ignore"):
            return self._condition.holds(facts)


class AnyField:
    """The names in a `where` condition or a derived field, all of which are fields of the record."""

    hasher = Hasher()
    is_typed = False

    def __init__(self, columns: Collection[str], kinds: Mapping[str, str] | None = None) -> None:
        self._columns = columns
        self._kinds = kinds or {}

    def spelling(self, name: Node) -> str:
        return respelled(name.text, self._columns)

    def is_number(self, name: Node) -> bool:
        return False

    def is_field(self, name: Node) -> bool:
        return True

    def kind(self, name: Node) -> str:
        return self._kinds.get(name.text, "")

    def number(self, name: Node) -> Column:
        return Raw(name.text, "number")

    def key(self, name: Node) -> Column:
        return Raw(name.text, "key", self.kind(name))
