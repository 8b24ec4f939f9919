"""The `where` setting, which chooses the payments among other events, by their fields alone."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import Hasher
from streamcs.errors import InputError
from streamcs.reading.conditions.condition import Condition
from streamcs.reading.conditions.grammar import Mistake, Node
from streamcs.reading.conditions.names import Column
from streamcs.reading.values.derived import WithBlanks
from streamcs.schema import source_of


class Where:
    """
    >>> where = Where("event == 'paid' and amount > 0", decimal=None)
    >>> where.holds({"event": pa.array(["paid", "void", None]), "amount": pa.array(["5"] * 3)}, 3).tolist()
    [True, False, False]
    """

    hasher, is_typed = Hasher(), False

    def __init__(self, text: str, decimal: str | None) -> None:
        self._decimal, self._columns = decimal, list[Column]()
        try:
            self._condition = Condition(text, self, None)
        except Mistake as mistake:
            raise InputError(f"Setting where, character {mistake.at + 1}: {mistake.why}") from None
        self.fields = tuple(dict.fromkeys(source_of(name)[0] for name in self._condition.fields))

    def holds(self, fields: Mapping[str, pa.Array], rows: int) -> Array:
        fields = WithBlanks(fields, rows)
        facts = {one: one.read(fields[str(one.at)], self.hasher, self._decimal) for one in self._columns}
        with np.errstate(all="ignore"):
            return self._condition.holds(facts)

    def is_number(self, name: Node) -> bool:
        return False

    def is_field(self, name: Node) -> bool:
        return True

    def number(self, name: Node) -> Column:
        return self._column("number", name)

    def key(self, name: Node) -> Column:
        return self._column("key", name)

    def _column(self, kind: str, name: Node) -> Column:
        self._columns.append(Column(kind, name.text))
        return self._columns[-1]
