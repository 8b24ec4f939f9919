"""How busy an entity is and what it usually spends, from its earlier transactions alone.

A window is a sum that decays exponentially, so an entity takes the same few bytes however busy it is.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from streamcs import limits
from streamcs.columns.compiled import Array, compiled
from streamcs.columns.container import nest, part
from streamcs.columns.table import ABSENT, Table
from streamcs.columns.units import DAY, HOUR
from streamcs.features.group import Group, Wording, as_columns, blank, per_entity
from streamcs.features.plain_words import count_of, deviations, hours, money, multiple
from streamcs.intake.stream_time import IDLE_LIMIT, StreamClock
from streamcs.schema import Schema

_OTHERS = count_of("other payment")
KINDS = {
    "count_1h": Wording("this {entity} had {value} in the last hour", _OTHERS),
    "count_1d": Wording("this {entity} had {value} in the last day", _OTHERS),
    "count_7d": Wording("this {entity} had {value} in the last 7 days", _OTHERS),
    "count_30d": Wording("this {entity} had {value} in the last 30 days", _OTHERS),
    "spent_1d": Wording("this {entity}'s other payments in the last day came to {value}", money),
    "amount_vs_mean": Wording("{amount} is {value} this {entity}'s 30-day average", multiple),
    "amount_deviations": Wording("{amount} is {value} this {entity}'s usual range", deviations),
    "week_vs_mean": Wording(
        "this {entity}'s average payment this week is {value} its 30-day average", multiple
    ),
    "hours_since_last": Wording("this {entity}'s previous payment was {value} earlier", hours),
}
WINDOWS = (HOUR, DAY, 7 * DAY, 30 * DAY)
_HOUR, _DAY, _WEEK, _MONTH = range(4)
_ROW = np.dtype(
    [
        ("last", "<i8"),  # the time to which the sums are decayed
        ("count", "<f4", 4),
        ("spent", "<f4", 4),
        ("squares", "<f8"),  # of the amounts, over the longest window
        # The newest transaction joins the sums only with the next one, which shows whether its time was true.
        ("newest_time", "<i8"),
        ("newest_amount", "<f8"),
        ("has_newest", "?"),
    ]
)


class Velocity(Group):
    """The features of an entity's recent counts and spending."""

    def __init__(
        self, schema: Schema, entities: Sequence[int] | None = None, most: int = limits.OWN_KEYS
    ) -> None:
        """It follows the local entities, unless others are given. A table holds at `most` so many keys."""
        entities = schema.local_entities if entities is None else entities
        self._tables = {column: Table(_ROW, most, busyness) for column in entities}
        self._clock = StreamClock()

    @classmethod
    def features(cls, schema: Schema) -> dict[str, Wording]:
        return per_entity((schema.titles[at] for at in schema.local_entities), KINDS)

    def __len__(self) -> int:
        return sum(table.size for table in self._tables.values())

    def observe(self, entities: Array, time: Array, amount: Array) -> list[Array]:
        """Each entity's features. A transaction then joins the history of those after it."""
        horizon = self._clock.now - IDLE_LIMIT
        time, clock = self._clock.advance(time)
        features = []
        for column, table in self._tables.items():
            slots = table.find_or_add(entities[:, column], lambda rows: last_seen(rows) >= horizon)
            out = blank(len(time), KINDS)
            _observe(table.rows, slots, time, clock, np.maximum(amount, 0), out)
            features.append(as_columns(out))
        return features

    def arrays(self) -> dict[str, Array]:
        arrays = {"clock": self._clock.state}
        for column, table in self._tables.items():
            arrays |= nest(str(column), table.arrays())
        return arrays

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._clock.state = arrays["clock"].copy()
        for column, table in self._tables.items():
            table.load(part(str(column), arrays))


def last_seen(rows: Array) -> Array:
    return np.asarray(np.maximum(rows["last"], rows["newest_time"]))


def busyness(rows: Array) -> Array:
    """It ranks entities as their day's counts would, if all were decayed to one moment."""
    return np.asarray(rows["newest_time"] / DAY + np.log1p(rows["count"][:, _DAY]))


@compiled
def _observe(rows: Array, slots: Array, times: Array, clock: Array, amounts: Array, out: Array) -> None:
    for row, slot in enumerate(slots):
        if slot == ABSENT:
            continue
        entity = rows[slot]
        now = max(times[row], clock[row])
        if entity["has_newest"]:
            _absorb(entity, min(entity["newest_time"], now), entity["newest_amount"])
        # Expiry is decided here, so it makes no difference when the table really evicts.
        if clock[row] - entity["last"] > IDLE_LIMIT:
            entity["count"][_MONTH] = 0
        _describe(entity, times[row], amounts[row], out[row])
        entity["newest_time"] = times[row]
        entity["newest_amount"] = amounts[row]
        entity["has_newest"] = True


@compiled
def _is_new(entity: Array, time: int) -> bool:
    return bool(entity["count"][_MONTH] == 0 or time - entity["last"] > IDLE_LIMIT)


@compiled
def _absorb(entity: Array, time: int, amount: float) -> None:
    """Add a transaction to the entity's sums."""
    is_new = _is_new(entity, time)
    gap = time - int(entity["last"])
    kept = weight = 1.0
    for window in range(4):
        decay = math.exp(-abs(gap) / WINDOWS[window])
        if is_new:
            kept = 0.0
        elif gap < 0:  # a late transaction fades by its lateness
            weight = decay
        else:  # the history fades by the gap
            kept = decay
        entity["count"][window] = entity["count"][window] * kept + weight
        entity["spent"][window] = entity["spent"][window] * kept + weight * amount
    entity["squares"] = entity["squares"] * kept + weight * amount**2
    entity["last"] = time if is_new or gap > 0 else entity["last"]


@compiled
def _describe(entity: Array, time: int, amount: float, out: Array) -> None:
    if _is_new(entity, time):
        out["count_1h"] = out["count_1d"] = out["count_7d"] = out["count_30d"] = out["spent_1d"] = 0
        return
    count = entity["count"]
    spent = entity["spent"]
    gap = max(time - int(entity["last"]), 0)
    out["count_1h"] = count[_HOUR] * math.exp(-gap / WINDOWS[_HOUR])
    out["count_1d"] = count[_DAY] * math.exp(-gap / WINDOWS[_DAY])
    out["count_7d"] = count[_WEEK] * math.exp(-gap / WINDOWS[_WEEK])
    out["count_30d"] = count[_MONTH] * math.exp(-gap / WINDOWS[_MONTH])
    out["spent_1d"] = spent[_DAY] * math.exp(-gap / WINDOWS[_DAY])
    mean = max(spent[_MONTH] / count[_MONTH], 0.01)
    spread = math.sqrt(max(entity["squares"] / count[_MONTH] - mean**2, 0))
    out["amount_vs_mean"] = amount / mean
    out["amount_deviations"] = (amount - mean) / (spread + mean / 20)
    out["week_vs_mean"] = spent[_WEEK] / count[_WEEK] / mean
    out["hours_since_last"] = gap / HOUR
