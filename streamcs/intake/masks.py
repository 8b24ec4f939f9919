"""Hides sensitive values and card numbers in the raw fields that are shown to people."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.reading.values.cards import (
    are_cards,
    could_hold_card,
    is_card_number,
    is_long_number,
    only_digits,
)
from streamcs.reading.values.text import MASK, as_key, as_text, rows_as_text
from streamcs.schema import is_masked
from streamcs.settings import Settings


class Masks:
    """A sensitive value is shown as `***`, and a card number as `***` and its last four digits.

    Card numbers are hidden in any column, whether or not the settings call it sensitive. Some long ids pass
    for cards by chance, so this remembers how many of each column's long numbers have passed.

    >>> source = pa.StructArray.from_arrays([["4242424242424242"], ["a@b.com"]], ["card", "email"])
    >>> Masks(Settings(sensitive="email")).shown(source, np.array([0]))
    [{'card': '***4242', 'email': '***'}]
    """

    def __init__(self, settings: Settings | None = None) -> None:
        """Without settings, only card numbers are hidden."""
        self._settings = settings or Settings()
        self._long_numbers = Counter[str]()
        self._cards = Counter[str]()

    def shown(self, source: pa.Array, rows: Array) -> list[dict[str, str | None]]:
        """These rows of a batch's raw fields, each as text by the field's name, with None for a blank."""
        if not pa.types.is_struct(source.type):
            return [{} for _ in rows]
        names = [field.name for field in source.type]
        columns = [self.some(source, name, rows) for name in names]
        return rows_as_text(pa.StructArray.from_arrays(columns, names))

    def column(self, source: pa.StructArray, name: str) -> pa.StringArray:
        """One of a batch's raw fields, as text."""
        return self.some(source, name, np.arange(len(source)))

    def some(self, source: pa.StructArray, name: str, rows: Array) -> pa.StringArray:
        """These rows of one of a batch's raw fields, as text."""
        column = source.field(name)
        some = column.take(rows)
        plain = as_text(some)
        texts = pa.repeat(MASK, len(rows)) if is_masked(name, self._settings) else plain
        if not could_hold_card(plain):
            return texts
        keys = as_key(some)
        # In a column of cards every long number is hidden, since a mistyped one gives nearly as much away.
        is_long = is_long_number(keys)
        if not is_long.any() or not self._holds_cards(name, column):
            return texts
        last_four = pc.utf8_slice_codeunits(only_digits(keys), -4)
        return pc.if_else(is_long, pc.binary_join_element_wise(MASK, last_four, ""), texts)

    def _holds_cards(self, name: str, column: pa.Array) -> bool:
        distinct = as_key(column).unique()
        self._long_numbers[name] += int(is_long_number(distinct).sum())
        self._cards[name] += int(is_card_number(distinct).sum())
        return are_cards(self._cards[name], self._long_numbers[name])
