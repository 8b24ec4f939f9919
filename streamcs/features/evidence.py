"""What the groups that learn from labels are given: evidence, and questions about some keys."""

from typing import NamedTuple

import numpy as np

from streamcs import limits
from streamcs.columns.compiled import Array
from streamcs.columns.hashing import combine
from streamcs.columns.units import DAY
from streamcs.schema import Schema

PRICE = "exact amount"
QUIET_WEEK = 7 * DAY  # with no report by then, a transaction is evidence in its entities' favour


class Told(NamedTuple):
    time: Array
    amount: Array
    signature: Array
    legitimate: Array  # -1, 0 or 1
    fraud: Array
    clock: Array  # before the first row, and after each
    doubt: int  # for how long after it is told a legitimate row is not yet mature


class Asked(NamedTuple):
    time: Array
    amount: Array
    signature: Array
    known: Array  # how many told rows each may see


def subjects(schema: Schema) -> tuple[list[str], list[str], list[str]]:
    """What has a labelled history: entities, an exact amount, and a local entity at an exact amount.

    Fraud repeats its prices. With no entities there is no labeller to depend on, so prices have none either.
    """
    repeats = [f"{schema.titles[at]} and {PRICE}" for at in schema.local_entities]
    return schema.titles, [PRICE] * bool(schema.entities), repeats


def most_keys(schema: Schema, subject: int) -> int:
    is_shared = subject < len(schema.entities) and subject not in schema.local_entities
    return limits.SHARED_KEYS if is_shared else limits.OWN_KEYS


def keys_of(schema: Schema, entities: Array, amount: Array, can_repeat: Array | np.bool_) -> list[Array]:
    """A column for each subject. Multiplying spreads prices over their table."""
    price = np.rint(amount * 1000).astype(np.int64).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    repeats = (combine([entities[:, at], price]) * can_repeat for at in schema.local_entities)
    return [*entities.T, price, *repeats]
