"""The messages by which other programs change a list. They hold values, and what is stored holds hashes."""

from collections import defaultdict
from collections.abc import Collection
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
from streamcs.rules.lists import ListEntries, list_name, refuse_misspelt_name
from streamcs.settings.readers import duration

from ..kafka.records import Record, Records
from .dead_letters import DeadLetters

Values = Annotated[str | int | list[str | int], msgspec.Meta(description="One value, or several.")]


class ListChange(msgspec.Struct, forbid_unknown_fields=True):
    """A record of the lists topic: entries to add to a list, or to remove.

    `expires` is a time, or a duration from the record's timestamp, such as 7d.
    """

    list: str
    add: Values = []
    remove: Values = []
    expires: str | None = None


def expiry(given: str | None, now: int) -> int:
    """When an entry expires, from a duration or an ISO time."""
    if given is None:
        return NEVER
    with suppress(ValueError):
        return now + micros(duration(given))
    time = times.read_times([pa.array([given])], None)
    is_iso = given[4:5] == "-"
    if not is_iso or not times.is_time(time).all():
        raise InputError("expires is a duration, such as 7d, or a time, such as 2030-06-01T12:00Z.")
    return int(time[0])


def read_changes(
    records: Records, hasher: Hasher, existing_lists: Collection[str] = ()
) -> tuple[dict[str, ListEntries], DeadLetters]:
    """One change for each list that these records name."""
    changes = defaultdict[str, list[ListEntries]](list)
    rejects = []
    for row, record in enumerate(records):
        try:
            message = _decoded(record)
            name = list_name(message.list)
            refuse_misspelt_name(name, existing_lists)
            until = expiry(message.expires, now=record.timestamp * 1000)
        except InputError as error:
            rejects.append(Reject(row, "bad_list_change", str(error).removesuffix(".")))
        else:
            changes[name].append(ListEntries.removing(_as_column(message.remove), hasher))
            changes[name].append(ListEntries.adding(_as_column(message.add), hasher, until=until))
    joined = {name: ListEntries.concat(entries) for name, entries in changes.items()}
    return joined, DeadLetters(records, rejects)


def _decoded(record: Record) -> ListChange:
    value = record.value or b""
    if len(value) > limits.RECORD_BYTES:
        raise InputError(f"The record is larger than {limits.RECORD_BYTES:,} bytes.")
    try:
        return msgspec.json.decode(value, type=ListChange)
    except (ValueError, RecursionError, msgspec.MsgspecError):  # whose text could quote a value
        raise InputError("Expected a JSON object with list, add or remove, and perhaps expires.") from None


def _as_column(values: Values) -> pa.StringArray:
    several = values if isinstance(values, list) else [values]
    return pa.array([str(value) for value in several], pa.string())
