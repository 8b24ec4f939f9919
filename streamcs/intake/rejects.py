"""Why the intake rejects a row."""

import numpy as np

from streamcs import limits
from streamcs.columns.compiled import Array
from streamcs.reading.files.sheet import SKIPS, Reject

# Each reason, with the words that follow the field's name in a reject's detail.
REASONS = {
    "missing_field": "is missing or blank",
    "bad_id": f"is longer than {limits.ID_BYTES} bytes",
    "bad_time": "is not a time (see the time_format and time_zone settings)",
    "bad_amount": (
        "is not an amount (see the decimal setting or, for base64, Debezium's decimal.handling.mode)"
    ),
    "bad_label": "is not a label (see the fraud_value setting)",
    "unknown_currency": "is in a currency that has no rate or minor unit (see the rates setting)",
}


class Rejects:
    """Collects the first thing that is wrong with each row of a batch."""

    def __init__(self, rows: int) -> None:
        self.is_good = np.ones(rows, bool)
        self.found: list[Reject] = []

    def add(self, is_bad: Array, reason: str, field: str, words: str = "") -> None:
        """Reject these rows because of a field, unless they have been rejected already.

        `words` take the place of the reason's usual ones.
        """
        if not is_bad.any():
            return
        detail = f"{field} {words or REASONS.get(reason) or SKIPS[reason]}"
        rows = np.flatnonzero(is_bad & self.is_good).tolist()
        self.found += [Reject(row, reason, detail) for row in rows]
        self.is_good &= ~is_bad
