"""How busy an entity is and what it usually spends, from its earlier transactions alone.

A window is a sum that decays exponentially, so an entity takes the same few bytes however busy it is.
"""

import math
from collections.abc import Mapping

import numpy as np

from streamcs.compiled import Array, compiled
from streamcs.features.clock import IDLE_LIMIT, Clock
from streamcs.features.names import VELOCITY
from streamcs.features.table import ABSENT, Table
from streamcs.packing import nest, part
from streamcs.units import DAY, HOUR

WINDOWS = (HOUR, DAY, 7 * DAY, 30 * DAY)
_ROW = np.dtype([("last", "<i8"), ("count", "<f4", 4), ("spent", "<f4", 4), ("squares", "<f8")])
_WIDTH = len(VELOCITY)


class Velocity:
    def __init__(self, entities: tuple[int, ...]) -> None:
        self._tables = {column: Table(_ROW) for column in entities}
        self._clock = Clock()

    def __len__(self) -> int:
        return sum(table.size for table in self._tables.values())

    def observe(self, entities: Array, time: Array, amount: Array) -> Array:
        """Each transaction's features. It then joins the history of those after it."""
        horizon = self._clock.now - IDLE_LIMIT
        time, clock = self._clock.advance(time)
        features = np.full((len(time), _WIDTH * len(self._tables)), np.nan, np.float32)
        for at, (column, table) in enumerate(self._tables.items()):
            slots = table.claim(entities[:, column], lambda rows: rows["last"] >= horizon)
            _observe(table.rows, slots, time, clock, np.maximum(amount, 0), features, at * _WIDTH)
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


@compiled
def _observe(
    rows: Array, slots: Array, times: Array, clock: Array, amounts: Array, out: Array, first: int
) -> None:
    for row, slot in enumerate(slots):
        if slot == ABSENT:
            continue
        entity, time, amount = rows[slot], times[row], amounts[row]
        count, spent = entity["count"], entity["spent"]
        # Expiry is decided here, so it makes no difference when the table really evicts.
        is_new = count[3] == 0 or max(time, clock[row]) - entity["last"] > IDLE_LIMIT
        if is_new:
            entity["last"] = time
        gap = time - entity["last"]
        if not is_new:
            mean = max(spent[3] / count[3], 0.01)
            spread = math.sqrt(max(entity["squares"] / count[3] - mean**2, 0))
            out[row, first + 5] = amount / mean
            out[row, first + 6] = (amount - mean) / (spread + mean / 20)
            out[row, first + 7] = spent[2] / count[2] / mean
            out[row, first + 8] = max(gap, 0) / HOUR
        kept = weight = 1.0
        for window in range(4):
            decay = math.exp(-abs(gap) / WINDOWS[window])
            # A late transaction fades by its lateness; otherwise the history fades by the gap.
            kept, weight = (0.0, 1.0) if is_new else (1.0, decay) if gap < 0 else (decay, 1.0)
            out[row, first + window] = count[window] * kept
            if window == 1:
                out[row, first + 4] = spent[window] * kept
            count[window] = count[window] * kept + weight
            spent[window] = spent[window] * kept + weight * amount
        entity["squares"] = entity["squares"] * kept + weight * amount**2
        entity["last"] = max(time, entity["last"])
