"""What becomes of the rows that cannot be read."""

import csv
from typing import IO

from streamcs.errors import InputError
from streamcs.output import inert
from streamcs.progress import Progress
from streamcs.reading.files.sheet import BadRow

_SHOWN_BAD_ROWS = 5


class BadRows:
    """Counts them, remembers the first few, and writes them all to a file if there is one."""

    def __init__(self, file: IO[str] | None = None) -> None:
        self.count, self.is_written = 0, file is not None
        self._first: list[BadRow] = []
        self._writer = csv.writer(file) if file else None
        if self._writer:
            self._writer.writerow(BadRow._fields)

    def add(self, rows: list[BadRow]) -> None:
        self.count += len(rows)
        self._first = [*self._first, *rows][:_SHOWN_BAD_ROWS]
        if self._writer:
            self._writer.writerows([inert(str(cell)) for cell in row] for row in rows)

    def check(self, good: int, most: float, progress: Progress) -> None:
        if not self.count:
            return
        lines = "".join(f"\n  {row.file}, line {row.line}: {row.reason}" for row in self._first)
        more = (
            "\n  --rejects FILE lists them all." if self.count > len(self._first) and not self._writer else ""
        )
        summary = f"{self.count:,} of {self.count + good:,} rows cannot be read"
        if not good or self.count > most * (self.count + good):
            raise InputError(f"{summary}, and max_bad_share is {most:g}:{lines}{more}")
        progress.warn(f"{summary}, and are left out:{lines}{more}")
