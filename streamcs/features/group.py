"""What every group of features declares: its names in order, their wording, and a version."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.features import plain_words
from streamcs.schema import Schema


class Wording(NamedTuple):
    """How to tell an analyst of a feature. `{value}` is what `say` makes of it, and `{amount}` a column."""

    present: str
    say: plain_words.Phrase = plain_words.number
    missing: str = "this {entity} has no recent history"
    entity: str = ""


class Group(ABC):
    """Features that are worked out together. Members record the class's name, so it must not change."""

    # Raise it when a feature keeps its name but changes its meaning, so that older members are refused.
    version: ClassVar[int] = 1

    @classmethod
    @abstractmethod
    def features(cls, schema: Schema) -> dict[str, Wording]:
        """Each feature's name and wording, in the order of the group's columns."""


def per_entity(titles: Iterable[str], kinds: Mapping[str, Wording]) -> dict[str, Wording]:
    """Each kind of feature for each entity, named as in `card@count_1h`."""
    return {f"{title}@{name}": kinds[name]._replace(entity=title) for title in titles for name in kinds}


def blank(rows: int, kinds: Mapping[str, Wording]) -> Array:
    """Rows of missing values, which a compiled loop fills in by name."""
    return np.full(rows * len(kinds), np.nan, np.float32).view(_row_of(tuple(kinds)))


def as_columns(named: Array) -> Array:
    """The rows from `blank`, as a plain matrix."""
    return named.view(np.float32).reshape(len(named), named.itemsize // 4)


@cache
def _row_of(names: tuple[str, ...]) -> np.dtype[Any]:
    return np.dtype([(name, "<f4") for name in names])
