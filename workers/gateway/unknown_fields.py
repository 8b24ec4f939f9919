"""Tells a caller of the fields in a request that nothing reads, since one of them may be misspelt."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec

from streamcs.errors import suggestion

_MOST_WARNINGS = 10
_LONGEST_NAME = 100


class UnknownFields:
    """Words the warnings about a request's unknown fields.

    `known` has the names in the settings, where a dot stands for a nested field.
    """

    def __init__(self, known: Iterable[str]) -> None:
        self._known = set(known)
        self._parents = {name[:at] for name in self._known for at, letter in enumerate(name) if letter == "."}
        self._warning = lru_cache(1_000)(self._new_warning)  # callers repeat their mistakes

    def warnings(self, body: bytes) -> list[str]:
        try:
            record = msgspec.json.decode(body, type=dict[str, Any])
        except (msgspec.MsgspecError, ValueError, RecursionError):
            return []  # the intake says what is wrong with it
        names = islice(self._unknown(record, prefix=""), _MOST_WARNINGS)
        return [self._warning(name[:_LONGEST_NAME]) for name in names]

    def _unknown(self, record: dict[str, Any], prefix: str) -> Iterator[str]:
        for key, value in record.items():
            name = prefix + key
            if name in self._parents:
                if isinstance(value, dict):
                    yield from self._unknown(value, f"{name}.")
            elif name not in self._known:
                yield name

    def _new_warning(self, name: str) -> str:
        hint = suggestion(name, sorted(self._known | self._parents))
        return f"No setting names the field {name!r}, so it was not used.{hint}"
