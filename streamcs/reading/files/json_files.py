"""Finds the records in a JSON file: one on each line, an array of them, or pages saved from an API."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from streamcs.errors import InputError
from streamcs.reading.files.unpacking import head_of

_OF_A_RECORD = re.compile(r"(?i)^id$|amount|amt|^op$|^schema$")  # which a page does not have, beside its list


def json_records(path: Path, name: str) -> Iterator[tuple[int, bytes]]:
    """Each with its line or, in an array, its number."""
    if re.match(rb"\s*(\[|\{\s*\n|\{[^\n]*[\[{,]\s*\n\s+\S)", head_of(path)):
        try:
            whole = msgspec.json.decode(
                text := path.read_bytes(), type=list[msgspec.Raw] | dict[str, msgspec.Raw]
            )
        except (msgspec.MsgspecError, RecursionError):
            raise InputError(f"{name} is not a valid JSON array or page.") from None
        items = map(bytes, whole) if isinstance(whole, list) else [text]
        yield from enumerate((record for item in items for record in _page(item) or [item]), 1)
        return
    with path.open(encoding="utf-8") as file:
        lines = ((line, text.strip().encode()) for line, text in enumerate(file, 1) if text.strip())
        yield from ((line, record) for line, text in lines for record in _page(text) or [text])


def _page(text: bytes, depth: int = 3) -> list[bytes]:
    """The longest list of objects in it, if it is a page."""
    with suppress(msgspec.MsgspecError, RecursionError):
        parts = msgspec.json.decode(text, type=dict[str, msgspec.Raw]) if b"[" in text and depth else {}
        if not any(map(_OF_A_RECORD.search, parts)):
            lists = (
                [*map(bytes, msgspec.json.decode(part, type=list[msgspec.Raw]))]
                if re.match(rb"\[\s*\{", part)
                else _page(part, depth - 1)
                for part in map(bytes, parts.values())
            )
            records = max(lists, key=len, default=[])
            return records if 2 * sum(map(len, records)) > len(text) and len(parts) < 8 else []
    return []
