"""How many different cards an entity has seen lately, where a card is whatever the first entity is.

Each card counts for what is left of its latest visit, which decays as velocity does.
"""

import math
from collections.abc import Mapping

import numpy as np

from streamcs import limits
from streamcs.columns.compiled import Array, compiled
from streamcs.columns.container import nest, part
from streamcs.columns.hashing import combine
from streamcs.columns.table import ABSENT, Table
from streamcs.columns.units import DAY, HOUR
from streamcs.features.group import Wording
from streamcs.features.plain_words import count_of
from streamcs.features.velocity import busyness, last_seen

WINDOWS = (HOUR, DAY)
_FORGOTTEN = 7 * DAY
_VISIT = np.dtype([("last", "<i8"), ("used", "?")])
# As in velocity, the newest visit joins the counts only when the next shows whether its time was true.
_ROW = np.dtype([("last", "<i8"), ("count", "<f4", 2), ("newest_time", "<i8"), ("newest", "<f4", 2)])


def kinds(card: str) -> dict[str, Wording]:
    """The features, for a first entity with this title."""
    counted = count_of(card, f"different values of {card}")
    return {
        f"distinct_{card}_1h": Wording("this {entity} saw {value} in the last hour", counted),
        f"distinct_{card}_1d": Wording("this {entity} saw {value} in the last day", counted),
    }


class Distinct:
    """The distinct counts of one entity, over two windows."""

    def __init__(self, windows: tuple[int, int] = WINDOWS, forgotten_after: int = _FORGOTTEN) -> None:
        self._windows = windows
        self._forgotten_after = forgotten_after
        self._visits = Table(_VISIT, limits.SHARED_KEYS, lambda rows: rows["last"])
        self._counts = Table(_ROW, limits.SHARED_KEYS, busyness)

    def __len__(self) -> int:
        return self._visits.size + self._counts.size

    def observe(self, keys: Array, cards: Array, time: Array, clock: Array) -> tuple[Array, Array]:
        """The counts before each visit, and whether it is the card's first there."""
        horizons = clock - self._forgotten_after
        visits = self._visits.find_or_add(combine([keys, cards]), lambda rows: rows["last"] >= horizons[:1])
        novelty, is_first = _novelty(self._visits.rows, visits, time, horizons, self._windows)
        slots = self._counts.find_or_add(keys, lambda rows: last_seen(rows) >= horizons[:1])
        return _observe(self._counts.rows, slots, novelty, time, clock, horizons, self._windows), is_first

    def arrays(self) -> dict[str, Array]:
        return nest("visits", self._visits.arrays()) | nest("counts", self._counts.arrays())

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._visits.load(part("visits", arrays))
        self._counts.load(part("counts", arrays))


@compiled
def _novelty(
    visits: Array, slots: Array, times: Array, horizons: Array, windows: tuple[int, int]
) -> tuple[Array, Array]:
    """What each visit adds to each window: 1 for a new card, and otherwise what its last visit has lost."""
    added = np.zeros((len(slots), 2), np.float32)
    is_first = np.full((len(slots), 1), np.nan, np.float32)
    for row, slot in enumerate(slots):
        if slot == ABSENT:
            continue
        visit = visits[slot]
        is_first[row] = not visit["used"] or visit["last"] < horizons[row]
        if is_first[row, 0]:
            added[row] = 1
            visit["last"] = times[row]
            visit["used"] = True
        elif times[row] > visit["last"]:
            for window in range(2):
                added[row, window] = -math.expm1((visit["last"] - times[row]) / windows[window])
            visit["last"] = times[row]
    return added, is_first


@compiled
def _observe(
    rows: Array,
    slots: Array,
    added: Array,
    times: Array,
    clock: Array,
    horizons: Array,
    windows: tuple[int, int],
) -> Array:
    """Each row's counts, from the visits before it. Its own visit is then held as the newest."""
    out = np.full((len(slots), 2), np.nan, np.float32)
    for row, slot in enumerate(slots):
        if slot == ABSENT:
            continue
        entity = rows[slot]
        if max(entity["last"], entity["newest_time"]) < horizons[row]:
            entity["count"][:] = entity["newest"][:] = 0
        newest = min(entity["newest_time"], max(times[row], clock[row]))
        last = max(entity["last"], newest) if entity["count"][1] else newest
        for window in range(2):
            span = windows[window]
            count = entity["count"][window] * math.exp(min(entity["last"] - last, 0) / span)
            entity["count"][window] = count + entity["newest"][window] * math.exp((newest - last) / span)
            out[row, window] = entity["count"][window] * math.exp(min(last - times[row], 0) / span)
            entity["newest"][window] = added[row, window]
        entity["last"] = last
        entity["newest_time"] = times[row]
    return out
