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
_DERIVED = re.compile(r"(.+):(domain|(?:first|last)[1-9]\d?)", re.DOTALL)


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
    first_release: str = ""  # the fingerprint that the first release gave the same settings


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
    has_activity: bool = True  # the first release's features had no velocity for shared entities

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """A role that has no column is looked for under the role's own name."""
        id, amount, label = settings.id or "id", settings.amount or "amount", settings.label or "label"
        time = tuple((settings.time or "time").split("+"))
        entities = tuple(
            tuple(name.split("+")) for name in settings.entity if settings.recipe.has_history_features
        )
        if exposed := {id, amount, *time} & set(settings.sensitive):
            raise InputError(
                f"{min(exposed)!r} cannot be sensitive: every alert has the id, time and amount."
            )
        if any(label in (name, source_of(name)[0]) for entity in entities for name in entity):
            raise InputError(f"The label, {label!r}, cannot be an entity.")
        if any(source_of(name)[1] for entity in entities[:1] for name in entity):
            raise InputError("The first entity keys the topic, so it cannot be a part of a field.")
        no_features = {
            id,
            amount,
            label,
            *time,
            settings.label_time,
            settings.blocked,
            *settings.ignore,
            *settings.sensitive,
        }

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
    def shared_entities(self) -> tuple[int, ...]:
        """Those whose velocity is counted across partitions."""
        others = (at for at in range(len(self.entities)) if at not in self.local_entities)
        return tuple(others) if self.has_activity else ()

    @cached_property
    def titles(self) -> list[str]:
        return ["+".join(entity) for entity in self.entities]


def source_of(name: str) -> tuple[str, str]:
    """The field that a name such as `email:domain` is derived from, and how. Any other is its own source."""
    match = _DERIVED.fullmatch(name)
    return (match[1], match[2]) if match else (name, "")


def is_masked(name: str, settings: Settings) -> bool:
    return name in settings.sensitive or source_of(name)[0] in settings.sensitive


def plain(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())
