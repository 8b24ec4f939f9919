"""Changes in their stored form. A version is the number of changes so far."""

import uuid
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from streamcs.columns.container import Format
from streamcs.columns.units import NEVER
from streamcs.errors import FormatError
from streamcs.limits import MESSAGE_BYTES
from streamcs.rules.lists import Entries, Lists

from ..kafka.records import Records


class Head(msgspec.Struct, kw_only=True):
    at: int
    hash_check: str
    list: str | None = None  # with none, the text replaces the rules
    text: str = ""
    restores: int | None = None  # the version that a rollback went back to


CHANGE = Format("rule change", 1, Head)


class Change(NamedTuple):
    head: Head
    entries: Entries | None = None

    def messages(self, topic: str) -> Iterator[tuple[str, bytes, bytes, None, int]]:
        """Each key ends with the number of parts that follow. A change counts when its last has come."""
        data, name = CHANGE.pack(self.head, self.entries.arrays() if self.entries else {}), uuid.uuid4().hex
        starts = range(0, len(data), MESSAGE_BYTES)
        for done, start in enumerate(starts, 1):
            yield topic, data[start : start + MESSAGE_BYTES], f"{name}/{len(starts) - done}".encode(), None, 0


class Assembler:
    """Joins the parts of changes, which writers may have interleaved."""

    def __init__(self, hash_check: str) -> None:
        self._hash_check, self._parts = hash_check, defaultdict[bytes, list[bytes]](list)

    def changes(self, records: Records) -> Iterator[Change | FormatError]:
        for record in records:
            name, _, following = (record.key or b"0").rpartition(b"/")
            self._parts[name].append(record.value or b"")
            if following == b"0" or not following.isdigit():
                try:
                    yield self._unpack(b"".join(self._parts.pop(name)))
                except FormatError as error:
                    yield error

    def _unpack(self, data: bytes) -> Change:
        head, arrays = CHANGE.unpack(data)
        if head.hash_check != self._hash_check:
            raise FormatError("the change was made with another hash_key")
        return Change(head, Entries.of(arrays) if arrays else None)


class Published:
    """The rules and the lists as of some version."""

    def __init__(self) -> None:
        self.version, self.text, self.lists = 0, "", Lists()

    def apply(self, change: Change | FormatError, now: int = -NEVER) -> None:
        """One that cannot be read keeps its number, so that every release counts alike."""
        self.version += 1
        if isinstance(change, FormatError):
            return
        if change.head.list is None:
            self.text = change.head.text
        else:
            self.lists.change(change.head.list, change.entries or Entries.none(), now)
