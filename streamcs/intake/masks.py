"""Hides sensitive values, personal text and card numbers in the raw fields that are stored or shown."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcs.columns.compiled import Array
from streamcs.intake.personal_text import is_personal_field, is_personal_value
from streamcs.reading.derived import Derivations
from streamcs.reading.values.cards import (
    are_cards,
    could_hold_card,
    is_card_number,
    is_long_number,
    only_digits,
    without_card_numbers,
)
from streamcs.reading.values.text import MASK, as_key, as_text, rows_as_text
from streamcs.schema import is_personal_kind, plain, source_of
from streamcs.settings import Settings

_COARSE_PARTS = ("domain", "network", "bin", "country", "owner")  # which a great many payers share


class Masks:
    """A sensitive value is shown as `***`, and a card number as `***` and its last four digits.

    Personal text counts as sensitive, unless `pass_through` names its field. Card numbers are hidden in any
    column, and anywhere in a text. Some long ids pass for cards by chance, so this remembers how many of each
    column's long numbers have passed.

    >>> source = pa.StructArray.from_arrays([["4242424242424242"], ["a@b.com"]], ["card", "email"])
    >>> Masks(Settings(sensitive="email")).shown(source, np.array([0]))
    [{'card': '***4242', 'email': '***'}]
    """

    def __init__(self, settings: Settings | None = None) -> None:
        """Without settings, no field is sensitive and none passes through."""
        self._settings = settings or Settings()
        self._derivations = Derivations(self._settings)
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
        written = as_text(some)
        texts = self._without_personal_text(name, written)
        if not could_hold_card(written):
            return texts
        keys = as_key(some)
        # In a column of cards every long number is hidden, since a mistyped one gives nearly as much away.
        is_long = is_long_number(keys)
        if not is_long.any() or not self._holds_cards(name, column):
            return texts
        last_four = pc.utf8_slice_codeunits(only_digits(keys), -4)
        return pc.if_else(is_long, pc.binary_join_element_wise(MASK, last_four, ""), texts)

    def is_sensitive(self, name: str) -> bool:
        """Whether a field is, or is made from one that is."""
        made_from = {name, source_of(name).field, *self._derivations.sources([name])}
        return not made_from.isdisjoint(self._settings.sensitive)

    def _without_personal_text(self, name: str, written: pa.StringArray) -> pa.StringArray:
        if self.is_sensitive(name):
            return pa.repeat(MASK, len(written))
        if name in self._settings.pass_through:
            return _each_changed(written, _without_cards_in_text) if could_hold_card(written) else written
        if source_of(name).part in _COARSE_PARTS:
            return written
        kind = self._derivations.kinds.get(name, "")
        if is_personal_field(plain(name)) or (is_personal_kind(kind) and kind != "account"):
            return _each_changed(written, lambda _: MASK)
        return _each_changed(written, _unless_personal)

    def _holds_cards(self, name: str, column: pa.Array) -> bool:
        distinct = as_key(column).unique()
        self._long_numbers[name] += int(is_long_number(distinct).sum())
        self._cards[name] += int(is_card_number(distinct).sum())
        return are_cards(self._cards[name], self._long_numbers[name])


def _each_changed(texts: pa.StringArray, change: Callable[[str], str]) -> pa.StringArray:
    """A blank stays as it is."""
    distinct = texts.unique()
    before = distinct.to_pylist()
    after = [text and change(text) for text in before]
    return texts if after == before else pa.array(after, pa.string()).take(pc.index_in(texts, distinct))


def _unless_personal(text: str) -> str:
    return MASK if is_personal_value(text) else _without_cards_in_text(text)


def _without_cards_in_text(text: str) -> str:
    """A value that is only a number is judged by its column, since it may be an id."""
    return text if text.isdigit() else without_card_numbers(text)
