"""Refuses a file that lacks a column altogether, which would otherwise be scored as blank."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from streamcs.errors import InputError, suggestion
from streamcs.schema import source_of


class FileColumns(NamedTuple):
    names: set[str]
    is_sparse: bool  # as in JSON, where a field that is always blank may be left out


def check_columns(
    needed: Collection[str], entities: Collection[str], files: Mapping[str, FileColumns]
) -> None:
    """A sparse file may lack a column, unless it is an entity's or seems to be there under another name."""
    entity_columns = [source_of(name).field for name in entities]
    if len(files) > 1:
        explained = set.intersection(*(columns.names for columns in files.values()))
    else:
        explained = set(needed)
    for name in (*entity_columns, *needed):
        for file, columns in files.items():
            if name in columns.names:
                continue
            hint = suggestion(name, columns.names - explained, cutoff=0.8 if columns.is_sparse else 0.5)
            if name in entity_columns or hint or not columns.is_sparse:
                raise InputError(f"There is no column {name!r} in {file}.{hint}")
