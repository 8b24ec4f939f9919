"""Finds the records in a JSON file: one on each line, an array of them, or pages saved from an API."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamcs import limits
from streamcs.errors import InputError
from streamcs.reading.files.unpacking import START_OF_JSON, head_of

_SPANS_LINES = re.compile(rb"\s*(\[|\{\s*\n|\{[^\n]*[\[{,]\s*\n\s+\S)")
_REMARK_BEFORE_JSON = re.compile(r"\s*(?:#|//|/\*|--|```|~~~).*?[\r\n][\[ \t\r\n]*\{\s*\"", re.DOTALL)
_LIST_OF_OBJECTS = re.compile(rb"\[\s*\{")
# Fields that a transaction, a label or an envelope has, and that a page does not have beside its list.
_RECORD_FIELD = re.compile(r"(?i)^id$|amount|amt|^op$|^schema$")
_TIME_FIELD = re.compile(r"(?i:time|date|created|^ts$|_at$|^step$)|[a-z]At$")
_OBJECTS_JUDGED = 20
_DEEPEST_LIST = 3


class Numbered(NamedTuple):
    number: int  # its line or, in an array, its position
    record: bytes


def is_json(path: Path, name: str) -> bool:
    """Whether a text file holds JSON. If a comment or a Markdown fence comes before that, it is refused."""
    head = head_of(path).decode(errors="ignore")
    if _REMARK_BEFORE_JSON.match(head):
        raise InputError(
            f"{name} starts with a comment or a Markdown fence, which JSON cannot have. Remove those lines."
        )
    return bool(START_OF_JSON.match(head))


def json_records(path: Path, name: str, named_fields: Collection[str] = ()) -> Iterator[Numbered]:
    """The file's records, each with its line.

    `named_fields` are those that the settings name. An object that has one is a record, and is no page.
    """
    if _SPANS_LINES.match(head_of(path)):
        records = _with_pages_opened(_document(path, name), named_fields)
        yield from (Numbered(number, record) for number, (_, record) in enumerate(records, 1))
        return
    with path.open(encoding="utf-8") as file:
        texts = map(str.encode, map(str.strip, file))
        lines = (Numbered(line, text) for line, text in enumerate(texts, 1) if text)
        yield from _with_pages_opened(lines, named_fields)


def _document(path: Path, name: str) -> Iterator[Numbered]:
    """The items of an array, or else the one object."""
    if path.stat().st_size > limits.DOCUMENT_BYTES:
        raise InputError(
            f"{name} is one JSON array or page of over {limits.DOCUMENT_BYTES >> 20} MiB. "
            "Save it as JSON Lines, with a record on each line."
        )
    text = path.read_bytes()
    try:
        document = msgspec.json.decode(text, type=list[msgspec.Raw] | dict[str, msgspec.Raw])
    except (msgspec.MsgspecError, RecursionError):
        raise InputError(f"{name} is not a valid JSON array or page.") from None
    items = [bytes(item) for item in document] if isinstance(document, list) else [text]
    return (Numbered(number, item) for number, item in enumerate(items, 1))


def _with_pages_opened(objects: Iterator[Numbered], named_fields: Collection[str]) -> Iterable[Numbered]:
    """The records inside these objects if they are an API's pages, and otherwise the objects themselves.

    A file holds pages or records, never both. So an order that lists its items stays one transaction.
    """
    first = list(islice(objects, _OBJECTS_JUDGED))
    objects = chain(first, objects)
    if not _are_pages([text for _, text in first], named_fields):
        return objects
    # What has no list in it stays as it is, to be reported as a bad row.
    return (
        Numbered(number, record)
        for number, page in objects
        for record in _records_in(page) or _unless_empty(page)
    )


def _are_pages(objects: list[bytes], named_fields: Collection[str]) -> bool:
    with_records = [text for text in objects if _records_in(text)]
    if not with_records or len(with_records) < len(objects) - 1:  # the last page may be empty
        return False
    outermost = {name.partition(".")[0] for name in named_fields}
    fields = {name for text in objects for name in _fields_of(text)}
    if fields & outermost or any(_RECORD_FIELD.search(name) for name in fields):
        return False
    # Every transaction has a time, so where only the outer objects have one, they are the transactions.
    inner_fields = _fields_of(_records_in(with_records[0])[0])
    has_outer_time = any(_TIME_FIELD.search(name) for name in fields)
    return not has_outer_time or any(_TIME_FIELD.search(name) for name in inner_fields)


def _records_in(page: bytes, depth: int = _DEEPEST_LIST) -> list[bytes]:
    """The longest list of objects in a page."""
    if not depth or b"[" not in page:
        return []
    lists = []
    for value in _fields_of(page).values():
        if _LIST_OF_OBJECTS.match(value):
            lists.append([bytes(item) for item in msgspec.json.decode(value, type=list[msgspec.Raw])])
        else:
            lists.append(_records_in(value, depth - 1))
    return max(lists, key=lambda records: sum(map(len, records)), default=[])


def _unless_empty(page: bytes) -> list[bytes]:
    is_empty_page = _fields_of(page) and re.search(rb"\[\s*\]", page)
    return [] if is_empty_page else [page]


def _fields_of(text: bytes) -> dict[str, bytes]:
    """An object's fields, each still as JSON. What is no object has none."""
    try:
        fields = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except (msgspec.MsgspecError, RecursionError):
        return {}
    return {name: bytes(value) for name, value in fields.items()}
