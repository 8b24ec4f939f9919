"""Changes to the rules and the lists, in their stored form. A version is the number of changes so far."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import msgspec

from streamcs.columns.container import Format
from streamcs.columns.units import NEVER
from streamcs.errors import FormatError
from streamcs.rules.lists import ListEntries, Lists


class Head(msgspec.Struct, kw_only=True):
    """What a change is to, and when it was made."""

    at: int
    hash_check: str
    list: str | None = None  # with none, the text replaces the rules
    text: str = ""
    restores: int | None = None  # the version that a rollback went back to
    author: str = ""  # the console signs a change with who made it, and why
    reason: str = ""
    masked: dict[int, str] = {}  # by key, a few card numbers as they may be shown


CHANGE = Format("rule change", 1, Head)


class RuleChange(NamedTuple):
    """One change to the rules or to a list."""

    head: Head
    entries: ListEntries | None = None

    @property
    def packed(self) -> bytes:
        return CHANGE.pack(self.head, self.entries.arrays() if self.entries else {})

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        head, arrays = CHANGE.unpack(data)
        return cls(head, ListEntries.of(arrays) if arrays else None)

    @classmethod
    def read(cls, data: bytes, hash_check: str) -> Self | FormatError:
        """The change, or why it cannot be used under this key."""
        try:
            change = cls.unpack(data)
        except FormatError as error:
            return error
        if change.head.hash_check != hash_check:
            return FormatError("the change was made with another hash_key")
        return change


class PublishedRules:
    """The rules and the lists as of some version."""

    def __init__(self, changes: Iterable[RuleChange | FormatError] = ()) -> None:
        self.version = 0
        self.text = ""
        self.lists = Lists()
        for change in changes:
            self.apply(change)

    def apply(self, change: RuleChange | FormatError, now: int = -NEVER) -> None:
        """A change that cannot be read still takes a number, so that every release counts alike."""
        self.version += 1
        if isinstance(change, FormatError):
            return
        if change.head.list is None:
            self.text = change.head.text
        else:
            self.lists.change(change.head.list, change.entries or ListEntries.none(), now)


def changes_towards(
    published: PublishedRules, text: str | None, lists: Mapping[str, ListEntries], hash_check: str
) -> list[RuleChange]:
    """The changes that give these rules, if there are any, and these lists. They come from files, and so
    have no time: an entry holds for the past too."""
    changes = []
    for name, entries in sorted(lists.items()):
        difference = published.lists.difference(name, entries, now=-NEVER)
        if len(difference) or name not in published.lists:
            changes.append(RuleChange(Head(at=0, hash_check=hash_check, list=name), difference))
    if text is not None and text != published.text:
        changes.append(RuleChange(Head(at=0, hash_check=hash_check, text=text)))
    return changes
