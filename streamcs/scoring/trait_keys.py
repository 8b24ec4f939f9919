"""Gives each value that a segment can be made of a 64-bit key, from a decision alone. Zero is a blank."""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from streamcs.columns import absent
from streamcs.columns.compiled import Array
from streamcs.records.decisions import Decisions
from streamcs.records.incidents import Trait
from streamcs.schema import Schema

_LARGEST_CODE = 2**24  # features are in single precision, in which larger neighbours are equal
_SMALLEST_AMOUNT = 2.0**-10
_SIZE_OF_A_HALF = 64  # each size is twice the one before
_PRESENT = np.uint64(1 << 32)  # so that the number zero is no blank


class Place(NamedTuple):
    """Where a decision has a field."""

    attribute: Literal["amount", "numbers", "categories", "entities", "side_values"]
    column: int

    @property
    def form(self) -> Literal["text", "number", "size"]:
        if self.attribute == "amount":
            return "size"
        return "number" if self.attribute == "numbers" else "text"


@lru_cache(16)
def places_of(schema: Schema) -> dict[str, Place]:
    """Every field of which a decision has the value or its hash. The amount stands for its size."""
    places = {schema.amount: Place("amount", 0)}
    places |= {name: Place("side_values", at) for at, name in enumerate(schema.side_fields)}
    places |= {one[0]: Place("entities", at) for at, one in enumerate(schema.entities) if len(one) == 1}
    places |= {name: Place("categories", at) for at, name in enumerate(schema.categories)}
    for at, name in enumerate(schema.numbers, 1):
        if name not in schema.ages:
            places.setdefault(name, Place("numbers", at))
    return places


class TraitKeys(dict[str, Array]):
    """One batch's keys by field, each worked out when it is first asked for."""

    def __init__(self, decisions: Decisions, schema: Schema) -> None:
        self._decisions = decisions
        self._schema = schema

    def __missing__(self, field: str) -> Array:
        place = places_of(self._schema).get(field)
        self[field] = self._at(place) if place else np.zeros(len(self._decisions), np.uint64)
        return self[field]

    def have(self, trait: Trait, rows: slice) -> Array:
        keys = self[trait.field][rows]
        return np.asarray(
            (keys >= trait.key) & (keys <= trait.last_key) if trait.last_key else keys == trait.key
        )

    def _at(self, place: Place) -> Array:
        decisions = self._decisions
        if place.attribute == "amount":
            _, exponent = np.frexp(decisions.amount.clip(_SMALLEST_AMOUNT))
            return np.asarray((exponent + _SIZE_OF_A_HALF) * (decisions.amount > 0), np.uint64)
        if place.attribute == "numbers":
            return _number_keys(decisions.numbers[:, place.column])
        if place.attribute == "side_values":
            return self._side_values(place.column)
        hashes = getattr(decisions, place.attribute)[:, place.column]
        return np.asarray(hashes * ~absent.is_absent(hashes))

    def _side_values(self, column: int) -> Array:
        """A decision that was made with other side fields has none."""
        lists = self._decisions.side_values
        keys = np.zeros(len(lists), np.uint64)
        if lists.null_count < len(lists):
            starts = lists.offsets.to_numpy()
            rows = np.flatnonzero(np.diff(starts) == len(self._schema.side_fields))
            keys[rows] = lists.values.to_numpy()[starts[rows] + column]
        return keys


def number_in(key: int) -> str:
    """The number that has this key.

    >>> number_in(_number_keys(np.float32([777])).item())
    '777'
    """
    return np.format_float_positional(np.uint32(key & 0xFFFF_FFFF).view(np.float32), trim="-")


def amounts_in(trait: Trait) -> tuple[float, float]:
    """The least amount of a trait's sizes, and the least that is above them.

    >>> amounts_in(Trait("amount", "size", key=73, last_key=74))
    (256.0, 1024.0)
    """
    return 2.0 ** (trait.key - _SIZE_OF_A_HALF - 1), 2.0 ** ((trait.last_key or trait.key) - _SIZE_OF_A_HALF)


def _number_keys(numbers: Array) -> Array:
    bits = (numbers + np.float32(0)).view(np.uint32)  # the sum has no negative zero
    return np.asarray((bits | _PRESENT) * (abs(numbers) < _LARGEST_CODE))
