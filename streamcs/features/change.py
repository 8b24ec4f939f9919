"""Carries what was stored under other features over to today's, column by column and entity by entity."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from streamcs.columns import absent
from streamcs.columns.absent import rearranged
from streamcs.columns.hashing import BLANK
from streamcs.features.activity import Activity
from streamcs.features.evidence import subjects
from streamcs.features.featuriser import layout_of
from streamcs.schema import Schema


def carried_over(arrays: Mapping[str, Any], former: Schema, schema: Schema) -> dict[str, Any]:
    """The arrays of a batch or a snapshot. The amount stays the first number, under whatever name."""
    was, now = layout_of(former), layout_of(schema)
    if was.fingerprint == now.fingerprint:
        return dict(arrays)
    columns: dict[str, tuple[Sequence[str], Sequence[str], Any]] = {
        "numbers": ((now.numbers[0], *was.numbers[1:]), now.numbers, absent.NUMBER),
        "categories": (was.categories, now.categories, absent.CATEGORY),
        "entities": (former.titles, schema.titles, BLANK),
        "answers": ([*Activity.features(former)], [*Activity.features(schema)], absent.NUMBER),
    }
    about, tables = _tables(former), {subject: table for table, subject in _tables(schema).items()}
    carried: dict[str, Any] = {}
    for name, array in arrays.items():
        owner, last = ".".join(name.split(".")[:2]), name.rpartition(".")[2]
        if owner in about:
            if table := tables.get(about[owner]):
                carried[table + name.removeprefix(owner)] = array
        elif last not in columns:
            carried[name] = array
        elif not name.startswith("gate."):  # which starts its comparisons afresh
            carried[name] = rearranged(array, *columns[last])
    return carried


def _tables(schema: Schema) -> dict[str, tuple[str, str]]:
    """A table is stored under its number. This gives what each is about."""
    learned = list(enumerate(chain(*subjects(schema))))
    numbered = {kind: list(enumerate(schema.titles)) for kind in ("velocity", "activity", "distinct")}
    numbered |= dict.fromkeys(("rates", "frauds", "legitimate"), learned)
    return {f"{kind}.{at}": (kind, title) for kind, titles in numbered.items() for at, title in titles}
