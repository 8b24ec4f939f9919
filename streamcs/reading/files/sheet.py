"""A stretch of a file's rows, as every format's reader yields it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from streamcs.columns.compiled import Array

ROWS = 32_768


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

    def __len__(self) -> int:
        return len(self.lines)
