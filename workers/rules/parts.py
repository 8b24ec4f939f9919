"""A change to the rules or a list may be too large for one message, so the rules topic has it in parts."""

import uuid
from collections import defaultdict
from collections.abc import Iterator

from streamcs.errors import FormatError
from streamcs.limits import MESSAGE_BYTES
from streamcs.rules.changes import RuleChange

from ..kafka.records import Records


def messages_of(change: RuleChange, topic: str) -> Iterator[tuple[str, bytes, bytes, None, int]]:
    """For the topic's one partition. Each key ends with how many parts follow."""
    data = change.packed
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
                yield RuleChange.read(b"".join(self._parts.pop(change_id)), self._hash_check)
