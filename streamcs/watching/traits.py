"""The fields that segments are made of, and the short codes by which the watcher knows their values."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.records.incidents import Trait
from streamcs.schema import Schema
from streamcs.scoring.trait_keys import Place, TraitKeys, places_of

MOST_FIELDS = 64
ROWS_TO_CHOOSE = 256
_LEAST_LIKENESS = 0.3
_NO_CODE = 257  # the size of no amount
_LARGEST_COUNT = 9  # numbers that are mostly no larger are counts or flags, more often than codes

Segment = Mapping[int, int]  # the code that each of up to three fields has, by the field's line
SIZE = 0  # the line of the amount's size. Its code names the first and the last of a range


def size_code(first: Array | int, last: Array | int) -> Any:
    return first * 256 + last


def sizes_in(code: int) -> tuple[int, int]:
    return divmod(code, 256)


def match(codes: Array, line: int, code: int) -> Array:
    """Which of some payments' codes on a line have a segment's."""
    first, last = sizes_in(code)
    if line != SIZE or first == last:
        return np.asarray(codes == code)
    return np.asarray((codes >= size_code(first, first)) & (codes <= size_code(last, last)))


def shared_by(one: Segment, other: Segment) -> Segment:
    """The values that two segments have in common and, if there are some, the range of their sizes."""
    shared = {line: code for line, code in one.items() if other.get(line) == code}
    if shared and SIZE in one and SIZE in other:
        sizes = (*sizes_in(one[SIZE]), *sizes_in(other[SIZE]))
        shared[SIZE] = size_code(min(sizes), max(sizes))
    return shared


class Traits:
    """The fields that are followed. Each has a line in a matrix of codes, which has a column for each row."""

    def __init__(self, schema: Schema, fields: Sequence[str]) -> None:
        self.fields = list(fields)
        self._places = places_of(schema)

    @classmethod
    def of(cls, schema: Schema) -> Self | None:
        """Every field but the card. If those are too many, some rows are needed to choose among them."""
        fields = list(_candidates(schema))
        return cls(schema, fields) if len(fields) <= MOST_FIELDS else None

    @classmethod
    def chosen(cls, schema: Schema, numbers: Array) -> Self:
        """The texts, and then the numbers that look most like codes in these rows of features."""
        places = _candidates(schema)

        def promise(field: str) -> float:
            place = places[field]
            return _likeness_to_codes(numbers[:, place.column]) if place.form == "number" else 1.0

        promising = [field for field in places if promise(field) >= _LEAST_LIKENESS]
        return cls(schema, sorted(promising, key=promise, reverse=True)[:MOST_FIELDS])

    def codes(self, keys: TraitKeys) -> Array:
        size = keys[self.fields[SIZE]].astype(np.uint32)
        return np.stack([size_code(size, size), *(_codes(keys[field]) for field in self.fields[1:])])

    def lines_of(self, fields: Iterable[str]) -> list[int]:
        return [self.fields.index(field) for field in fields if field in self.fields]

    def segment_of(self, traits: Iterable[Trait]) -> Segment:
        """One with a field that is no longer followed holds no payment."""
        segment = {}
        for trait in traits:
            if trait.field not in self.fields:
                return {SIZE: _NO_CODE}
            if trait.last_key:
                segment[SIZE] = size_code(trait.key, trait.last_key)
            else:
                segment[self.fields.index(trait.field)] = _codes(np.array([trait.key], np.uint64)).item()
        return segment

    def described(
        self, segment: Segment, keys: TraitKeys, row: int, words: Mapping[str, str | None]
    ) -> tuple[Trait, ...]:
        """The segment's values, from a row that is in it. `words` are those of that row's texts."""
        traits = []
        for line, code in segment.items():
            field = self.fields[line]
            if line == SIZE:
                first, last = sizes_in(code)
                traits.append(Trait(field, "size", first, last_key=last))
            else:
                traits.append(Trait(field, self._places[field].form, keys[field].item(row), words.get(field)))
        return tuple(traits)


def _candidates(schema: Schema) -> dict[str, Place]:
    return {field: place for field, place in places_of(schema).items() if (field,) not in schema.entities[:1]}


def _likeness_to_codes(numbers: Array) -> float:
    """From 0 to 1. Codes are whole, they repeat, and their commonest is seldom their smallest."""
    known = numbers[~np.isnan(numbers)]
    if not len(known):
        return _LEAST_LIKENESS
    if (known % 1).any():
        return 0.0
    values, counts = np.unique(known, return_counts=True)
    is_count = abs(values[counts.argmax()]) <= _LARGEST_COUNT
    is_large = abs(known) > _LARGEST_COUNT
    repeats = len(values) < 0.8 * len(known) or len(known) < 20
    return float(is_large.mean() * (0.3 if is_count else 1) * (1 if repeats else 0.4))


def _codes(keys: Array) -> Array:
    mixed = (keys * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)
    return np.asarray((mixed.astype(np.uint32) | np.uint32(1)) * (keys != 0))
