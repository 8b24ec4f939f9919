"""What becomes of the rows that cannot be read."""

import csv
from typing import IO

from streamcs.errors import InputError
from streamcs.output import inert
from streamcs.progress import Progress
from streamcs.reading.files.sheet import BadRow
from streamcs.reading.values.cards import without_card_numbers

_MOST_SHOWN = 5


class BadRows:
    """Counts them, remembers the first few, and writes them all to a CSV file if it is given one."""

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
