"""Carries what was stored under other features over to today's, column by column and entity by entity."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamcs.columns import absent
from streamcs.columns.absent import rearranged
from streamcs.columns.hashing import BLANK
from streamcs.features.activity import Activity
from streamcs.features.evidence import subjects
from streamcs.features.featuriser import layout_of
from streamcs.schema import Schema


class _ColumnChange(NamedTuple):
    """How the columns of a stored matrix have changed."""

    former: Sequence[str]
    present: Sequence[str]
    fill: np.generic  # for those that are new


def carried_over(arrays: Mapping[str, Any], former: Schema, schema: Schema) -> dict[str, Any]:
    """The arrays of a batch or a snapshot, rearranged for `schema`, less the tables of dropped entities."""
    if layout_of(former).fingerprint == layout_of(schema).fingerprint:
        return dict(arrays)
    matrices = _matrices(former, schema)
    former_subjects = _table_subjects(former)
    present_tables = {subject: table for table, subject in _table_subjects(schema).items()}
    carried: dict[str, Any] = {}
    for name, array in arrays.items():
        path = name.split(".")
        table = ".".join(path[:2])
        if table in former_subjects:
            if new_table := present_tables.get(former_subjects[table]):
                carried[new_table + name.removeprefix(table)] = array
        elif path[-1] in matrices:
            carried[name] = rearranged(array, *matrices[path[-1]])
        elif table != "gate.watch":  # the gate learns the usual afresh
            carried[name] = array
    return carried


def _matrices(former: Schema, schema: Schema) -> dict[str, _ColumnChange]:
    """By the last part of their stored names. The amount stays the first number, under whatever name."""
    was = layout_of(former)
    now = layout_of(schema)
    return {
        "numbers": _ColumnChange((now.numbers[0], *was.numbers[1:]), now.numbers, absent.NUMBER),
        "categories": _ColumnChange(was.categories, now.categories, absent.CATEGORY),
        "entities": _ColumnChange(former.titles, schema.titles, BLANK),
        "answers": _ColumnChange([*Activity.features(former)], [*Activity.features(schema)], absent.NUMBER),
    }


def _table_subjects(schema: Schema) -> dict[str, tuple[str, str]]:
    """A table is stored under its kind and number. This gives its kind and what it is about."""
    titles_by_kind = dict.fromkeys(("velocity", "activity", "distinct", "linked"), schema.titles)
    titles_by_kind["links"] = [f"{schema.titles[one]}/{schema.titles[other]}" for one, other in schema.links]
    titles_by_kind |= dict.fromkeys(("rates", "frauds", "legitimate"), subjects(schema).titles)
    return {
        f"{kind}.{number}": (kind, title)
        for kind, titles in titles_by_kind.items()
        for number, title in enumerate(titles)
    }
