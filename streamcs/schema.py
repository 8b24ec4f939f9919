"""Which columns a transaction has, and what each is for."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

from streamcs import limits
from streamcs.columns.hashing import Hasher
from streamcs.errors import InputError
from streamcs.settings import Settings

Entity = tuple[str, ...]  # the columns that together name a card, a merchant or the like
WORD_START = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"  # in a name such as card_id, Card ID or cardId
PERSONAL_KINDS = ("email", "phone", "ip", "address", "name", "account")
_PART_OF_A_FIELD = re.compile(
    r"(.+):(domain|throwaway|respelling|network|country|owner|bin|(?:first|last)[1-9]\d?)", re.DOTALL
)
# The part that many payers share, and the plain names of the fields that have it.
_SHARED_PARTS = {
    "domain": re.compile(r".*mail(?:address)?"),
    "network": re.compile(r"(?:client|customer|user|buyer|browser|remote|source)?ip(?:addr|address)?"),
    "bin": re.compile(r"(?:card|cc|creditcard)(?:no|num|number)?|pan"),
}
# A plus joins columns, unless it is in backticks or brackets, or is a zone's, as in UTC+8.
_JOINED_COLUMN = re.compile(r"`([^`]+)`(?=\+|$)|((?:\([^()]*\)|(?i:UTC|GMT) ?\+\d|[^+])+)")


class Link(NamedTuple):
    """Two entities, by their numbers. How many values of the `other` an `entity` has seen is counted."""

    entity: int
    other: int


@dataclass(frozen=True)
class Layout:
    """The feature columns, in order. The first `fields` numbers come straight from the record."""

    numbers: tuple[str, ...]
    categories: tuple[str, ...] = ()
    fields: int = 0
    fingerprint: str = ""
    hash_check: str = ""  # tells whether two layouts hash their categories alike
    versions: tuple[tuple[str, int], ...] = ()  # of the feature groups
    first_release: str = ""  # the fingerprint that the first release gave the same settings


@dataclass(frozen=True)
class Schema:
    """The names of the columns that play each part, and the hasher of their values."""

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
    time_zone: str | None = None  # in which people are told of a time
    side_fields: tuple[str, ...] = ()  # these are no features, but the watcher follows them
    links: tuple[Link, ...] = ()
    kinds: tuple[tuple[str, str], ...] = ()  # of the fields that have a canonical form

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """A role that the settings leave open is looked for under the role's own name."""
        id = settings.id or "id"
        time = columns_in(settings.time or "time")
        amount = settings.amount or "amount"
        label = settings.label or "label"
        for name in sorted({id, amount, *time}.intersection(settings.sensitive)):
            raise InputError(f"{name!r} cannot be sensitive: every alert has the id, time and amount.")

        roles = {id, *time, amount, label, settings.label_time, settings.blocked, settings.time_zone}
        no_features = roles.union(settings.ignore, settings.sensitive)
        numbers = _in_fixed_order({*settings.numbers, *settings.ages} - no_features)
        categories = _in_fixed_order(set(settings.categories) - no_features)
        if len(numbers) + len(categories) > limits.FIELDS:
            raise InputError(f"There are more than {limits.FIELDS:,} features. Ignore some.")
        entities = _entities(settings, label)
        return cls(
            id=id,
            time=time,
            amount=amount,
            label=label,
            numbers=numbers,
            categories=categories,
            entities=entities,
            hasher=Hasher(settings.hash_key),
            ages=frozenset(settings.ages).intersection(numbers),
            signed=(numbers, categories),
            time_zone=settings.time_zone,
            side_fields=_side_fields(settings, categories, entities, roles),
            links=_links(entities, kinds_of(settings)),
            kinds=tuple(sorted(kinds_of(settings).items())),
        )

    def kind_of(self, field: str) -> str:
        """A blank, unless the field has a canonical form."""
        return dict(self.kinds).get(field, "")

    @cached_property
    def local_entities(self) -> tuple[int, ...]:
        """The numbers of the entities that contain the topic's key, and so stay in one partition."""
        return tuple(at for at, entity in enumerate(self.entities) if set(self.entities[0]) <= set(entity))

    @cached_property
    def shared_entities(self) -> tuple[int, ...]:
        """The numbers of the entities whose velocity is counted across partitions."""
        if not self.has_activity:
            return ()
        return tuple(at for at in range(len(self.entities)) if at not in self.local_entities)

    @cached_property
    def titles(self) -> list[str]:
        """Each entity's name, as the settings write it."""
        return ["+".join(entity) for entity in self.entities]


class PartOfField(NamedTuple):
    field: str
    part: str  # such as "domain" or "last4", or a blank for the whole field


@lru_cache(4096)
def source_of(name: str) -> PartOfField:
    """The field that a name such as `email:domain` is derived from, and how. Any other is its own source."""
    match = _PART_OF_A_FIELD.fullmatch(name)
    return PartOfField(match[1], match[2]) if match else PartOfField(name, "")


def columns_in(setting: str) -> tuple[str, ...]:
    """The columns that a time or an entity is made of.

    >>> columns_in("Date+Time (UTC+8)"), columns_in("`Name+Zip`+card")
    (('Date', 'Time (UTC+8)'), ('Name+Zip', 'card'))
    """
    return tuple(quoted or bare for quoted, bare in _JOINED_COLUMN.findall(setting))


def setting_for(*columns: str) -> str:
    """The time or the entity that is made of these columns, as a setting writes it."""
    return "+".join(name if columns_in(name) == (name,) else f"`{name}`" for name in columns)


def kinds_of(settings: Settings) -> dict[str, str]:
    """The kind of each field that has a canonical form."""
    return {name: kind for name, kind in (settings.kinds or {}).items() if kind != "text"}


def is_personal_kind(kind: str) -> bool:
    return kind.partition("+")[0] in PERSONAL_KINDS


def named_fields(settings: Settings) -> list[str]:
    """The fields of a transaction that the settings give a use to."""
    roles = [name for name in (settings.id, settings.time, settings.amount, settings.currency) if name]
    features = (*settings.numbers, *settings.categories, *settings.ages)
    return [*roles, *features, *settings.entity, *settings.ignore, *settings.pass_through]


def plain(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def spelled_like(name: str, columns: Collection[str]) -> str | None:
    """The column with this name. Case, spaces and punctuation matter only if two differ by nothing else."""
    if name in columns:
        return name
    alike = [column for column in columns if plain(column) == plain(name)]
    return alike[0] if len(alike) == 1 else None


def _in_fixed_order(names: set[str]) -> tuple[str, ...]:
    """Sorted, so that neither the order nor the case of a file's columns changes a result."""
    return tuple(sorted(names, key=lambda name: (plain(name), name)))


def _entities(settings: Settings, label: str) -> tuple[Entity, ...]:
    if not settings.entity or not settings.recipe.has_history_features:
        return ()
    entities = tuple(columns_in(name) for name in settings.entity)
    if any(label in (name, source_of(name).field) for entity in entities for name in entity):
        raise InputError(f"The label, {label!r}, cannot be an entity.")
    if any(source_of(name).part or name in (settings.derived or ()) for name in entities[0]):
        raise InputError("The first entity keys the topic, so it cannot be a part of a field, or be derived.")
    return entities


def _links(entities: tuple[Entity, ...], kinds: dict[str, str]) -> tuple[Link, ...]:
    """The cards that each email, phone and address has seen, and the addresses that each payer has."""

    def of_kind(*wanted: str) -> list[int]:
        single = ((at, kinds.get(entity[0], "")) for at, entity in enumerate(entities) if len(entity) == 1)
        return [at for at, kind in single if at > 0 and kind.partition("+")[0] in wanted]

    payer = (of_kind("id") or of_kind("email") or [0])[0]
    links = [Link(at, 0) for at in of_kind("email", "phone", "address", "ip")]
    return (*links, *(Link(payer, at) for at in of_kind("address")))


def _side_fields(
    settings: Settings, categories: tuple[str, ...], entities: tuple[Entity, ...], roles: set[str | None]
) -> tuple[str, ...]:
    """The sensitive fields that are no entity, and the shared part of any email, IP address or card."""
    in_entities = (name for entity in entities for name in entity)
    named = {*categories, *in_entities, *settings.ignore, *settings.sensitive, *settings.pass_through}
    parts = {
        f"{name}:{part}"
        for name in named
        for part, names in _SHARED_PARTS.items()
        if name not in roles and names.fullmatch(plain(name))
    }.difference(categories)
    sensitive = {name for name in settings.sensitive if name not in roles}
    return _in_fixed_order({name for name in parts | sensitive if (name,) not in entities})
