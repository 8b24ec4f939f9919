"""Which columns a transaction has, what each is for, and which features follow from them."""

import re
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Self

import msgspec

from streamcs import limits
from streamcs.errors import InputError
from streamcs.features import names
from streamcs.hashing import Hasher
from streamcs.settings import Settings

Entity = tuple[str, ...]


@dataclass(frozen=True)
class Layout:
    """The feature columns, in order. The first `fields` numbers come straight from the record."""

    numbers: tuple[str, ...]
    categories: tuple[str, ...] = ()
    fields: int = 0
    fingerprint: str = ""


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

        numbers, categories = features(settings.numbers), features(settings.categories)
        if len(numbers) + len(categories) > limits.FIELDS:
            raise InputError(f"There are more than {limits.FIELDS:,} features. Ignore some.")
        return cls(id, time, amount, label, numbers, categories, entities, Hasher(settings.hash_key))

    @cached_property
    def local_entities(self) -> tuple[int, ...]:
        """The entities that contain the topic's key, so that one partition sees all that they do."""
        return tuple(at for at, entity in enumerate(self.entities) if set(self.entities[0]) <= set(entity))

    @cached_property
    def layout(self) -> Layout:
        titles = ["+".join(entity) for entity in self.entities]
        local = [titles[at] for at in self.local_entities]
        prices, repeats = [names.PRICE] * bool(titles), [f"{title} and {names.PRICE}" for title in local]
        risk, (unlike_fraud, unlike_legitimate) = list(names.RISK), names.LIKENESS
        groups = (
            (local, list(names.VELOCITY)),
            (titles, risk),
            (prices, risk[names.PRICE_RISK]),
            (repeats, risk[names.REPEAT_RISK]),
            (titles + prices + repeats, [unlike_fraud]),
            (titles, [unlike_legitimate]),
        )
        derived = (names.of_entity(title, name) for some, kinds in groups for title in some for name in kinds)
        numbers = (self.amount, *self.numbers, *names.CALENDAR, *derived)
        described = msgspec.json.encode([numbers, self.categories, self.hasher.one("streamcs")])
        return Layout(numbers, self.categories, 1 + len(self.numbers), sha256(described).hexdigest()[:16])


def plain(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())
