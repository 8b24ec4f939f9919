"""A stretch of a file's rows, as every format's reader yields it, and what becomes of those left out."""

import csv
from collections import Counter
from dataclasses import dataclass, field
from typing import IO, NamedTuple

import pyarrow as pa

from streamcs import limits
from streamcs.columns.compiled import Array
from streamcs.errors import InputError
from streamcs.output import inert
from streamcs.progress import Progress
from streamcs.reading.values.cards import without_card_numbers

ROWS = 32_768
# Why a record that has nothing wrong with it is left out. It is counted, and is no bad row or dead letter.
SKIPS = {
    "where": "does not meet the where setting",
    "footer": "is a total or a footer below the table",
    "update": "is an update",
    "delete": "is a delete",
    "tombstone": "is the tombstone of a delete",
    "other_reason": "says neither a fraud_value nor that the payment was legitimate",
}
_MOST_SHOWN = 5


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


def check_width(columns: int, what: str) -> None:
    """Refuse too many columns. A reader calls this before it holds their rows."""
    if columns > limits.FIELDS:
        raise InputError(
            f"There are {columns:,} columns in {what}, and the limit is {limits.FIELDS:,}. Export fewer."
        )


class BadRows:
    """Counts the bad rows, remembers the first few, and writes them all to a CSV file if it is given one."""

    def __init__(self, file: IO[str] | None = None) -> None:
        self.count = 0
        self.is_written = file is not None
        self._first: list[BadRow] = []
        self._writer = csv.writer(file) if file else None
        if self._writer:
            self._writer.writerow(BadRow._fields)

    def add(self, rows: list[BadRow]) -> None:
        self.count += len(rows)
        self._first = [*self._first, *rows][:_MOST_SHOWN]
        if self._writer:
            for row in rows:
                cells = row._replace(record=without_card_numbers(row.record))
                self._writer.writerow([inert(str(cell)) for cell in cells])

    def check(self, good_rows: int, max_bad_share: float, progress: Progress) -> None:
        """Refuse the data if too many of its rows are bad, and otherwise warn of those that are."""
        if not self.count:
            return
        all_rows = self.count + good_rows
        summary = f"{self.count:,} of {all_rows:,} rows cannot be read"
        examples = "".join(f"\n  {row.file}, line {row.line}: {row.reason}" for row in self._first)
        if self.count > len(self._first) and not self.is_written:
            examples += "\n  --rejects FILE lists them all."
        if not good_rows or self.count > max_bad_share * all_rows:
            raise InputError(f"{summary}, and max_bad_share is {max_bad_share:g}:{examples}")
        progress.warn(f"{summary}, and are left out:{examples}")
