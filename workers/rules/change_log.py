"""Publishes rules, changes lists, and rolls either back, wherever the changes are kept.

A rollback is one more change.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.columns.hashing import Hasher
from streamcs.columns.occurrences import last_of_each
from streamcs.errors import FormatError, InputError, suggestion
from streamcs.reading.conditions.matching import FieldKeys, entry_keys
from streamcs.reading.conditions.names import Raw
from streamcs.reading.values.cards import is_card_number, only_digits
from streamcs.reading.values.text import MASK, as_key
from streamcs.rules.changes import Head, PublishedRules, RuleChange
from streamcs.rules.facts import Vocabulary
from streamcs.rules.hopeless_entries import fields_tried_on, refuse_hopeless_entries
from streamcs.rules.list_file import ListedValues
from streamcs.rules.lists import ListEntries, Lists
from streamcs.rules.on_the_log import why_not_priceable
from streamcs.rules.rule_file import RuleFile
from streamcs.rules.rulebook import Rule, Rulebook
from streamcs.schema import Schema
from streamcs.settings import Settings

from ..errors import Failure
from ..timing import wall_time

_MOST_MASKED = 100


class Effect(NamedTuple):
    """The keys that a change put on a list, and those that it did take off."""

    added: Array
    removed: Array


class Listing(NamedTuple):
    """One entry of a list, with the change that added it."""

    list: str
    key: int
    until: int
    head: Head


class RolledBack(NamedTuple):
    restored: int  # the version that came back
    version: int  # the new one


class ChangeLog(ABC):
    """Every change so far. A write returns the new version, and is signed with `author` and `reason`."""

    def __init__(self, schema: Schema, settings: Settings) -> None:
        self.schema = schema
        self.settings = settings
        self.published = PublishedRules()
        self.history: list[RuleChange | FormatError] = []
        self.effects: dict[int, Effect] = {}  # of the changes to lists, by version
        self.author = ""
        self.reason = ""

    def now(self) -> int:
        """The time by which a list's entries expire."""
        return wall_time()

    def rulebook(
        self, file: RuleFile, mistakes: list[str] | None = None, text_fields: Collection[str] = ()
    ) -> Rulebook:
        """These rules, with the published lists."""
        vocabulary = Vocabulary(self.schema, self.settings, text_fields)
        return file.rulebook(vocabulary, self.published.lists, mistakes)

    def rulebook_for_the_log(self, draft: RuleFile, stand_ins: Mapping[str, ListEntries]) -> Rulebook:
        """A draft that can be priced on logged decisions. `stand_ins` replace the lists of their names."""
        lists = self._dated_lists()
        for name, entries in stand_ins.items():
            lists.pop(name, None)
            lists.change(name, entries)
        vocabulary = Vocabulary(self.schema, self.settings)
        rulebook = draft.rulebook(vocabulary, lists)
        for reason in why_not_priceable(rulebook, vocabulary):
            raise InputError(f"Its price is not known, since {reason}. Try the draft on a file.")
        return rulebook

    def publish(self, file: RuleFile, text_fields: Collection[str] = ()) -> int:
        if not self.rulebook(file, text_fields=text_fields).rules:
            raise InputError(
                f"{file.name} has no rule, so it would turn all rules off. "
                f"For that: streamcs rules rollback 0"
            )
        return self._write(text=file.text)

    def change(self, name: str, entries: ListEntries, values: pa.Array | None = None) -> int:
        """If the entries are of a few `values`, the history can name the cards among them."""
        masked = _masked_cards(values, self.schema.hasher) if values is not None else {}
        return self._write(list_name=name, entries=entries, masked=masked)

    def description(self, version: int) -> str:
        """What a change did, in a few words."""
        head = self.change_at(version).head
        description = "the rules"
        if head.list:
            added, removed = map(len, self.effects[version])
            description = f"@{head.list}: {added:,} added, {removed:,} removed"
        if head.restores is not None:
            description += f", back to version {head.restores}"
        return description

    def change_at(self, version: int) -> RuleChange:
        change = self.history[version - 1]
        assert isinstance(change, RuleChange)
        return change

    def listings(self, name: str, keys: Array | None = None) -> Iterator[Listing]:
        """A list's entries, or those of them that have these keys, the last to be added first."""
        lists = self.published.lists
        held = lists.entries(name, self.now()).key if keys is None else keys
        held = held[lists.windows(name, held)["until"] > self.now()]
        for version, change in reversed(self.changes().items()):
            if change.head.list == name and len(held):
                its_own = self.effects[version].added[np.isin(self.effects[version].added, held)]
                held = held[~np.isin(held, its_own)]
                for key, until in zip(
                    its_own.tolist(), lists.windows(name, its_own)["until"].tolist(), strict=True
                ):
                    yield Listing(name, key, until, change.head)

    def replace(self, name: str, entries: ListEntries, restores: int | None = None) -> int:
        """Make a list hold just these entries."""
        difference = self.published.lists.difference(name, entries, self.now())
        return self._write(list_name=name, entries=difference, restores=restores)

    def roll_back(self, name: str | None, version: int | None) -> RolledBack:
        """Put a list, or else the rules, back as they were at a version, or before their last change."""
        if version is None:
            version = self._version_before_last_change(name)
        earlier = self.as_of(version)
        if name is not None:
            return RolledBack(version, self.replace(name, earlier.lists.entries(name), restores=version))
        self.rulebook(RuleFile(f"version {version}", earlier.text))  # which today's settings must still serve
        return RolledBack(version, self._write(text=earlier.text, restores=version))

    def as_of(self, version: int) -> PublishedRules:
        if not 0 <= version <= len(self.history):
            raise InputError(f"There is no version {version}. See: streamcs rules history")
        return PublishedRules(self.history[:version])

    def changes(self) -> dict[int, RuleChange]:
        """Every change that can be read, by its version."""
        numbered = enumerate(self.history, 1)
        return {version: change for version, change in numbered if isinstance(change, RuleChange)}

    def keys_for(self, name: str, value: str) -> Array:
        """Those under which a list may hold a value, in any of its spellings."""
        column = pa.array([value])
        keys = [entry_keys(column, self.schema.hasher).keys]
        for kind in {"", *(field.kind for field in self.fields_tried_on(name))}:
            keys += self.published.lists.candidates(name, FieldKeys.of(column, self.schema.hasher, kind))
        return np.unique(np.concatenate(keys))

    def held_until(self, name: str, value: str) -> int:
        """Until when a list holds a value. It is zero if it never did."""
        return int(self.published.lists.windows(name, self.keys_for(name, value))["until"].max(initial=0))

    def published_rules(self) -> Sequence[Rule]:
        """Those in force, less any that today's settings cannot serve."""
        return self.rulebook(RuleFile("the published rules", self.published.text), mistakes=[]).rules

    def rules_that_use(self, name: str) -> list[str]:
        """The names of the published rules that test a list."""
        return [rule.name for rule in self.published_rules() if name in rule.condition.list_names]

    def fields_tried_on(self, name: str) -> list[Raw]:
        """The fields that the published rules look up in a list."""
        return fields_tried_on(name, self.published_rules())

    def entries_for(self, name: str, values: ListedValues, until: int) -> ListEntries:
        """Refuses a value that none of the list's fields can have."""
        refuse_hopeless_entries(values, self.fields_tried_on(name))
        return values.hashed(self.schema.hasher, until)

    def existing(self, name: str) -> str:
        """The name, if there is such a list."""
        if name not in self.published.lists:
            raise InputError(f"There is no list {name!r}.{suggestion(name, self.published.lists)}")
        return name

    def _version_before_last_change(self, name: str | None) -> int:
        """Changes that were rolled back do not count, so each rollback goes further back."""
        heads = {
            version: change.head for version, change in self.changes().items() if change.head.list == name
        }
        versions = list(heads)
        while versions and (restored := heads[versions[-1]].restores) is not None:
            versions = [version for version in versions if version <= restored]
        if not versions:
            raise Failure("There is no earlier version to go back to.")
        return versions[-2] if len(versions) > 1 else 0

    def _dated_lists(self) -> Lists:
        """An entry holds from when it was published until it was removed, or a list would know the future."""
        lists = Lists()
        for head, entries in self.changes().values():
            if head.list is not None:
                entries = entries or ListEntries.none()
                before = lists.windows(head.list, entries.key)
                was_held = before["until"] > np.maximum(before["since"], head.at)
                since = np.where(was_held, before["since"], np.maximum(entries.since, head.at))
                lists.change(head.list, ListEntries(entries.key, since, np.maximum(entries.until, head.at)))
        return lists

    def _write(
        self,
        *,
        text: str = "",
        list_name: str | None = None,
        entries: ListEntries | None = None,
        restores: int | None = None,
        masked: dict[int, str] | None = None,
    ) -> int:
        head = Head(
            at=wall_time(),
            hash_check=self.schema.hasher.check,
            list=list_name,
            text=text,
            restores=restores,
            author=self.author,
            reason=self.reason,
            masked=masked or {},
        )
        self._store(RuleChange(head, entries))
        return self.published.version

    @abstractmethod
    def _store(self, change: RuleChange) -> None:
        """Put the change into effect, and `_take_in` all up to it."""

    def _take_in(self, change: RuleChange | FormatError) -> None:
        self.history.append(change)
        if isinstance(change, RuleChange) and change.head.list:
            self.effects[len(self.history)] = effect_of(change, self.published.lists)
        self.published.apply(change)


def effect_of(change: RuleChange, lists: Lists) -> Effect:
    """On the lists as they are before it."""
    entries = change.entries or ListEntries.none()
    entries = entries[last_of_each(entries.key)]
    before = lists.windows(change.head.list or "", entries.key)
    is_added = entries.until > entries.since
    return Effect(entries.key[is_added], removed=entries.key[~is_added & (before["until"] > before["since"])])


def _masked_cards(values: pa.Array, hasher: Hasher) -> dict[int, str]:
    cards = as_key(values[:_MOST_MASKED])
    cards = cards.filter(is_card_number(cards))
    keys = entry_keys(cards, hasher).keys.tolist()
    return {key: MASK + card[-4:] for key, card in zip(keys, only_digits(cards).to_pylist(), strict=True)}
