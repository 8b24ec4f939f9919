"""A stretch of a file's rows, as every format's reader yields it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from streamcs.columns.compiled import Array

ROWS = 32_768
# Why a record that has nothing wrong with it is left out. It is counted, and is no bad row or dead letter.
SKIPS = {
    "where": "does not meet the where setting",
    "update": "is an update",
    "delete": "is a delete",
    "tombstone": "is the tombstone of a delete",
}


class Reject(NamedTuple):
    """It names the field, and never holds a value."""

    row: int
    reason: str
    detail: str


class BadRow(NamedTuple):
    file: str
    line: int
    reason: str
    record: str = ""


@dataclass
class Sheet:
    file: str
    fields: dict[str, pa.Array]
    lines: Array
    bad_rows: list[BadRow] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    is_sparse: bool = False  # as in JSON, where a blank field may be left out

    def __len__(self) -> int:
        return len(self.lines)
