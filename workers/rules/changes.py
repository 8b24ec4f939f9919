"""Changes to the rules and the lists, in their stored form. A version is the number of changes so far."""

import uuid
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, Self

import msgspec

from streamcs.columns.container import Format
from streamcs.columns.units import NEVER
from streamcs.errors import FormatError
from streamcs.limits import MESSAGE_BYTES
from streamcs.rules.lists import ListEntries, Lists

from ..kafka.records import Records


class Head(msgspec.Struct, kw_only=True):
    """What a change is to, and when it was made."""

    at: int
    hash_check: str
    list: str | None = None  # with none, the text replaces the rules
    text: str = ""
    restores: int | None = None  # the version that a rollback went back to
    author: str = ""  # the console signs a change with who made it, and why
    reason: str = ""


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

    @property
    def description(self) -> str:
        """What it changed, in a few words."""
        head, entries = self
        description = "the rules"
        if head.list:
            added = int((entries.until > entries.since).sum()) if entries else 0
            removed = len(entries or ()) - added
            description = f"@{head.list}: {added:,} added, {removed:,} removed"
        if head.restores is not None:
            description += f", back to version {head.restores}"
        return description

    def messages(self, topic: str) -> Iterator[tuple[str, bytes, bytes, None, int]]:
        """The change in parts, for the topic's one partition. Each key ends with how many parts follow."""
        data = self.packed
        parts = [data[start : start + MESSAGE_BYTES] for start in range(0, len(data), MESSAGE_BYTES)]
        change_id = uuid.uuid4().hex
        for number, part in enumerate(parts, 1):
            key = f"{change_id}/{len(parts) - number}"
            yield topic, part, key.encode(), None, 0


class Assembler:
    """Joins the parts of changes, which writers may have interleaved. A change counts once it is whole."""

    def __init__(self, hash_check: str) -> None:
        self._hash_check = hash_check
        self._parts = defaultdict[bytes, list[bytes]](list)

    def changes(self, records: Records) -> Iterator[RuleChange | FormatError]:
        """The changes that these records complete, with an error in the place of one that cannot be read."""
        for record in records:
            change_id, _, following = (record.key or b"0").rpartition(b"/")
            self._parts[change_id].append(record.value or b"")
            if following == b"0" or not following.isdigit():
                yield self._unpack(b"".join(self._parts.pop(change_id)))

    def _unpack(self, data: bytes) -> RuleChange | FormatError:
        try:
            change = RuleChange.unpack(data)
        except FormatError as error:
            return error
        if change.head.hash_check != self._hash_check:
            return FormatError("the change was made with another hash_key")
        return change


class PublishedRules:
    """The rules and the lists as of some version."""

    def __init__(self) -> None:
        self.version = 0
        self.text = ""
        self.lists = Lists()

    def apply(self, change: RuleChange | FormatError, now: int = -NEVER) -> None:
        """A change that cannot be read still takes a number, so that every release counts alike."""
        self.version += 1
        if isinstance(change, FormatError):
            return
        if change.head.list is None:
            self.text = change.head.text
        else:
            self.lists.change(change.head.list, change.entries or ListEntries.none(), now)
