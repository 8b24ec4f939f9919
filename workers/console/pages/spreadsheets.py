"""CSV that a spreadsheet opens as it was written."""

import csv
import io
import re
from collections.abc import Iterable

from streamcs.output import inert

_CHANGED_BY_A_SPREADSHEET = re.compile(r"\d{12,}|0\d+|\d+[eE][+-]?\d+")


def as_a_cell(text: str) -> str:
    """It neither runs as a formula, nor loses digits as a number.

    >>> [as_a_cell(text) for text in ("=1+1", "900000000000000001", "007", "42")]
    ["'=1+1", "'900000000000000001", "'007", '42']
    """
    return f"'{text}" if _CHANGED_BY_A_SPREADSHEET.fullmatch(text) else inert(text)


def as_csv(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()
