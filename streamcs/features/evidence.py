"""What the groups that learn from labels have in common: their subjects, and what each is given."""

from typing import NamedTuple

import numpy as np

from streamcs import limits
from streamcs.columns.compiled import Array
from streamcs.columns.hashing import combine
from streamcs.columns.units import DAY
from streamcs.schema import Schema

EXACT_AMOUNT = "exact amount"
QUIET_WEEK = 7 * DAY  # with no report by then, a transaction is evidence in its entities' favour


class Updates(NamedTuple):
    """A batch of evidence, in the form that compiled loops take."""

    time: Array
    amount: Array
    signature: Array
    legitimate: Array  # -1, 0 or 1
    fraud: Array  # likewise
    clock: Array  # the stream's clock before the first row, and after each
    presumed_for: int  # how long a row is only presumed legitimate, before it is mature


class Queries(NamedTuple):
    """The transactions that features are wanted for."""

    time: Array
    amount: Array
    signature: Array
    updates_seen: Array  # how many of the updates became known before each


class Subjects(NamedTuple):
    """The titles of all that has a history of labels. Fraud repeats its amounts, so those have one too."""

    entities: list[str]
    amounts: list[str]
    entities_at_amounts: list[str]

    @property
    def titles(self) -> list[str]:
        return [*self.entities, *self.amounts, *self.entities_at_amounts]


def subjects(schema: Schema) -> Subjects:
    """With no entities a scorer does not depend on the labeller at all, so amounts have no history either."""
    return Subjects(
        entities=schema.titles,
        amounts=[EXACT_AMOUNT] if schema.entities else [],
        entities_at_amounts=[f"{schema.titles[at]} and {EXACT_AMOUNT}" for at in schema.local_entities],
    )


def most_keys(schema: Schema, subject: int) -> int:
    """How many keys the table of this subject may hold."""
    is_shared = subject < len(schema.entities) and subject not in schema.local_entities
    return limits.SHARED_KEYS if is_shared else limits.OWN_KEYS


def keys_of(schema: Schema, entities: Array, amount: Array, has_pair: Array | np.bool_) -> list[Array]:
    """A column of keys for each subject. A row without `has_pair` has none for an entity at an amount."""
    thousandths = np.rint(amount * 1000).astype(np.int64).view(np.uint64)
    amount_key = thousandths * np.uint64(0x9E3779B97F4A7C15)  # which spreads amounts over their table
    pairs = [combine([entities[:, at], amount_key]) * has_pair for at in schema.local_entities]
    return [*entities.T, amount_key, *pairs]
