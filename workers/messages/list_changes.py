"""The messages by which other programs change a list. They hold values, and what is stored holds hashes."""

from collections import defaultdict
from contextlib import suppress
from typing import Annotated

import msgspec
import pyarrow as pa

from streamcs import limits
from streamcs.columns.hashing import Hasher
from streamcs.columns.units import NEVER, micros
from streamcs.errors import InputError
from streamcs.reading.files.sheet import Reject
from streamcs.reading.values import times
from streamcs.rules.lists import Entries, list_name
from streamcs.settings.readers import duration

from ..kafka.records import Record, Records
from .dead_letters import DeadLetters

Values = Annotated[str | int | list[str | int], msgspec.Meta(description="One value, or several.")]


class ListChange(msgspec.Struct, forbid_unknown_fields=True):
    """`expires` is a time, or a duration from the record's timestamp, such as 7d."""

    list: str
    add: Values = []
    remove: Values = []
    expires: str | None = None


def expiry(given: str | None, now: int) -> int:
    if given is None:
        return NEVER
    with suppress(ValueError):
        return now + micros(duration(given))
    if given[4:5] != "-" or (time := times.read_times([pa.array([given])], None).item()) <= times.UNREADABLE:
        raise InputError("expires is a duration, such as 7d, or a time, such as 2030-06-01T12:00Z.")
    return int(time)


def read_changes(records: Records, hasher: Hasher) -> tuple[dict[str, Entries], DeadLetters]:
    changes, rejects = defaultdict[str, list[Entries]](list), []
    for row, record in enumerate(records):
        try:
            name, entries = _read(record, hasher)
            changes[name] += entries
        except InputError as error:
            rejects.append(Reject(row, "bad_list_change", str(error).removesuffix(".")))
    return {name: Entries.concat(some) for name, some in changes.items()}, DeadLetters(records, rejects)


def _read(record: Record, hasher: Hasher) -> tuple[str, list[Entries]]:
    if len(record.value or b"") > limits.RECORD_BYTES:
        raise InputError(f"The record is larger than {limits.RECORD_BYTES:,} bytes.")
    try:
        change = msgspec.json.decode(record.value or b"", type=ListChange)
    except (ValueError, RecursionError, msgspec.MsgspecError):  # whose text could quote a value
        raise InputError("Expected a JSON object with list, add or remove, and perhaps expires.") from None
    added, removed = (
        pa.array(map(str, values if isinstance(values, list) else [values]), pa.string())
        for values in (change.add, change.remove)
    )
    until = expiry(change.expires, record.timestamp * 1000)
    return list_name(change.list), [
        Entries.adding(removed, hasher).removed(),
        Entries.adding(added, hasher, until=until),
    ]
