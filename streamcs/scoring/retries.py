"""Which payments have been scored before. An identical retry keeps its first decision, and changes nothing.

Any other payment under an old id is scored. The policy then says whether it needs an alert of its own.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamcs import limits
from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array, compiled
from streamcs.columns.container import nest, part
from streamcs.columns.occurrences import first_of_each
from streamcs.columns.table import ABSENT, Table
from streamcs.columns.units import HOUR
from streamcs.features.fields import own_numbers
from streamcs.records.actions import NO_RULE
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Transactions
from streamcs.rules.rulebook import Rulebook
from streamcs.schema import Schema

WINDOW = HOUR
_ROW = np.dtype(
    [
        ("until", "<i8"),
        ("action", "u1"),  # that the policy chose
        ("booked", "u1"),  # the action on the books, which a gateway's fallback may have changed
        ("ruled", "i1"),  # the action of the rule that decided, or NO_RULE
        ("alerts", "u1"),  # a bit for each action of which an alert has gone out
    ]
)


def retry_keys(rows: Transactions | Decisions, schema: Schema) -> Array:
    """A key that is the same for rows that agree in their id, time, amount, entities and features."""
    numbers = own_numbers(rows, schema) if isinstance(rows, Decisions) else rows.numbers
    words = np.column_stack(
        [rows.id_hash, rows.time.view(np.uint64), rows.amount.view(np.uint64), rows.entities]
    )
    return _keys(words, np.ascontiguousarray(rows.categories), np.ascontiguousarray(numbers).view(np.uint32))


def are_retries(
    rows: Transactions, keys: Array, harshest: Array, rulebook: Rulebook | None, now: int
) -> Array:
    """Which rows repeat a payment that was scored before, or that comes earlier in this batch.

    `harshest` is each one's first action, or its rule's if that is harsher, or NO_RULE if it had none. Rules
    also read fields that are not in the key. So a row that a rule is now sure to treat more harshly is new.
    """
    is_scored = harshest != NO_RULE
    if not is_scored.any() and len(first_of_each(keys, ~is_scored)) == len(keys):
        return np.asarray(is_scored)
    sure = rulebook.sure_actions(rows, now) if rulebook else np.full(len(rows), NO_RULE)
    is_retry = np.ones(len(rows), bool)
    is_retry[first_of_each(keys + sure.astype(np.uint64), ~is_scored | (sure > harshest))] = False
    return is_retry


@dataclass(frozen=True)
class Tries(Columns):
    """What is remembered of some decisions. It is worked out once for all the partitions of a batch."""

    key: Array
    scored_at: Array
    action: Array
    rule_action: Array
    is_new_alert: Array
    is_correction: Array

    @classmethod
    def about(cls, decisions: Decisions, schema: Schema) -> Self:
        return cls(
            key=retry_keys(decisions, schema),
            scored_at=decisions.scored_at,
            action=decisions.action,
            rule_action=decisions.rule_actions(),
            is_new_alert=decisions.is_new_alert,
            is_correction=decisions.is_correction,
        )


class RecentPayments:
    """What one partition has scored in the last `WINDOW`, for a driver that does not keep its log at hand."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._table = Table(_ROW, limits.RECENT_PAYMENTS, worth=lambda rows: rows["until"])

    def __len__(self) -> int:
        return self._table.size

    def first_tries(self, keys: Array, now: int) -> Array:
        """What is remembered of each. Its `until` is zero if nothing is."""
        slots = self._table.find(keys)
        found = self._table.rows.take(slots)
        found["until"] *= (slots != ABSENT) & (found["until"] > now)
        return found

    def has_any(self, keys: Array) -> bool:
        return bool((self._table.find(keys) != ABSENT).any())

    def are_retries(self, rows: Transactions, now: int, rulebook: Rulebook | None) -> Array:
        keys = retry_keys(rows, self._schema)
        first = self.first_tries(keys, now)
        harshest = np.where(first["until"] > 0, np.maximum(first["action"], first["ruled"]), NO_RULE)
        return are_retries(rows, keys, harshest, rulebook, now)

    def remember(self, logged: Tries) -> None:
        """Note decisions, and corrections to them, in their order in the log."""
        if not len(logged):
            return
        now = logged.scored_at[0]
        slots = self._table.find_or_add(logged.key, lambda rows: rows["until"] > now)
        rows = self._table.rows
        is_alert = logged.is_new_alert
        new = np.flatnonzero(~logged.is_correction)
        rows["until"][slots[new]] = logged.scored_at[new] + WINDOW
        rows["action"][slots[new]] = logged.action[new]
        rows["ruled"][slots[new]] = logged.rule_action[new]
        rows["booked"][slots] = logged.action
        rows["alerts"][slots[new]] = 0
        np.bitwise_or.at(rows["alerts"], slots[is_alert], np.uint8(1) << logged.action[is_alert])

    def arrays(self) -> dict[str, Array]:
        return nest("recent", self._table.arrays())

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._table.load(part("recent", arrays))


@compiled
def _keys(words: Array, categories: Array, numbers: Array) -> Array:
    """The words include keyed hashes, so nobody without the key can make two rows collide."""
    keys = np.empty(len(words), np.uint64)
    for row in range(len(keys)):
        key = np.uint64(0)
        for word in words[row]:
            key = _mixed(key, word)
        for word in categories[row]:
            key = _mixed(key, word)
        for word in numbers[row]:
            key = _mixed(key, np.uint64(word))
        keys[row] = key | np.uint64(1)  # a table has no key zero
    return keys


@compiled
def _mixed(key: np.uint64, word: np.uint64) -> np.uint64:
    key = (key ^ word) * np.uint64(0x9E3779B97F4A7C15)
    return key ^ (key >> np.uint64(32))
