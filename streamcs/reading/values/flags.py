"""What another system said of a payment: a score, or a verdict in a word."""

import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.reading.values.numbers import read_numbers
from streamcs.reading.values.text import as_key, map_distinct

_STOPPED = "yes y t block blocked decline declined deny denied reject rejected refuse refused"
_REVIEWED = "alert alerted flag flagged review refer referred challenge challenged fraud"
_LET_BE = (
    "no n f ok pass passed allow allowed accept accepted approve approved authorised authorized legitimate"
)


def read_flags(column: pa.Array, decimal: str | None, *, reviewed: float = 1) -> Array:
    """A number as it is, 1 or 0 for a word, NaN for a blank, and an infinity for anything else."""
    values = read_numbers(column, decimal)
    if len(rows := np.flatnonzero(np.isinf(values))):
        words = {
            word: it
            for some, it in ((_STOPPED, 1), (_REVIEWED, reviewed), (_LET_BE, 0))
            for word in some.split()
        }
        values = values.copy()
        values[rows] = map_distinct(
            as_key(column.take(rows)), lambda text: words.get(text.lower(), np.inf), float
        )
    return values


def is_verdict(values: Array) -> Array:
    return np.asarray(np.isnan(values) | (values == 0) | (values == 1))
