"""A stretch of a file's rows, as every format's reader yields it, and the rows that are left out."""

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
    "other_reason": "says neither a fraud_value nor that the payment was legitimate",
}


class Reject(NamedTuple):
    """A row of a batch that is left out. The detail names the field, and never holds a value."""

    row: int
    reason: str
    detail: str

    @property
    def is_skip(self) -> bool:
        """Whether the row is only of no interest, and has nothing wrong with it."""
        return self.reason in SKIPS


class BadRow(NamedTuple):
    """A row of a file that cannot be read, as `--rejects` lists it."""

    file: str
    line: int
    reason: str
    record: str = ""


@dataclass
class Sheet:
    """Some consecutive rows of one file, as a column for each field."""

    file: str
    fields: dict[str, pa.Array]
    lines: Array  # each row's line in the file
    bad_rows: list[BadRow] = field(default_factory=list)  # those among them that could not be decoded
    skipped: Counter[str] = field(default_factory=Counter)  # by the reasons in `SKIPS`
    is_sparse: bool = False  # as in JSON, where a blank field may be left out

    def __len__(self) -> int:
        return len(self.lines)
