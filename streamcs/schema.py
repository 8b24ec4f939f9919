"""Which columns a transaction has, and what each is for."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from streamcs import limits
from streamcs.columns.hashing import Hasher
from streamcs.errors import InputError
from streamcs.settings import Settings

Entity = tuple[str, ...]


@dataclass(frozen=True)
class Layout:
    """The feature columns, in order. The first `fields` numbers come straight from the record."""

    numbers: tuple[str, ...]
    categories: tuple[str, ...] = ()
    fields: int = 0
    fingerprint: str = ""
    hash_check: str = ""  # tells whether two layouts hash their categories alike
    versions: tuple[tuple[str, int], ...] = ()  # of the feature groups
    identities: frozenset[str] = frozenset()  # the columns that name an entity


@dataclass(frozen=True)
class Schema:
    id: str
    time: tuple[str, ...]
    amount: str
    label: str
    numbers: tuple[str, ...]
    categories: tuple[str, ...]
    entities: tuple[Entity, ...]
    hasher: Hasher
    ages: frozenset[str]  # those of the numbers that are read as times
    # The numbers and categories in a signature. A deployment keeps its first, so that all compare.
    signed: tuple[tuple[str, ...], tuple[str, ...]]

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """A role that has no column is looked for under the role's own name."""
        id, amount, label = settings.id or "id", settings.amount or "amount", settings.label or "label"
        time = tuple((settings.time or "time").split("+"))
        entities = () if settings.is_paper else tuple(tuple(name.split("+")) for name in settings.entity)
        if exposed := {id, amount, *time} & set(settings.sensitive):
            raise InputError(
                f"{min(exposed)!r} cannot be sensitive: every alert has the id, time and amount."
            )
        if any(label in entity for entity in entities):
            raise InputError(f"The label, {label!r}, cannot be an entity.")
        no_features = {id, amount, label, *time, settings.label_time, *settings.ignore, *settings.sensitive}

        def features(listed: tuple[str, ...]) -> tuple[str, ...]:
            # Sorted, so that neither the order nor the case of a file's columns changes a result.
            return tuple(sorted(set(listed) - no_features, key=lambda name: (plain(name), name)))

        numbers, categories = features(settings.numbers + settings.ages), features(settings.categories)
        if len(numbers) + len(categories) > limits.FIELDS:
            raise InputError(f"There are more than {limits.FIELDS:,} features. Ignore some.")
        hasher, ages = Hasher(settings.hash_key), frozenset(settings.ages).intersection(numbers)
        return cls(
            id, time, amount, label, numbers, categories, entities, hasher, ages, (numbers, categories)
        )

    @cached_property
    def local_entities(self) -> tuple[int, ...]:
        """The entities that contain the topic's key, so that one partition sees all that they do."""
        return tuple(at for at, entity in enumerate(self.entities) if set(self.entities[0]) <= set(entity))

    @cached_property
    def titles(self) -> list[str]:
        return ["+".join(entity) for entity in self.entities]


def plain(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())
