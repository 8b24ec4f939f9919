"""What the labeller keeps of each id: 45 bytes, whatever the features. The decision log has the rest."""

from collections.abc import Callable, Mapping
from enum import IntEnum

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.table import Table
from streamcs.columns.units import MINUTE

NOWHERE = -1
CASE = np.dtype(
    [
        ("time", "<i8"),
        ("place", "<i8"),  # of its decision, in the log
        ("stake", "<f8"),
        ("risk", "<f8"),
        ("closes", "<i4"),  # the last minute in which a label counts
        ("cost", "<u2"),  # an index into the pairs of a cost and a chance that there have been
        ("waiting", "<u2"),  # labels that came before the decision
        *((name, "i1") for name in ("stage", "verdict")),
        *((name, "?") for name in ("alert", "counted", "taught")),
    ]
)
_BYTES = np.dtype((np.void, CASE.itemsize))  # NumPy moves these several times faster than fields


class Stage(IntEnum):
    WAITING = 0  # it has no decision
    PENDING = 1
    PRESUMED_LEGITIMATE = 2
    MATURED = 3


def minute_of(time: Array | int) -> Array:
    return np.asarray(time // MINUTE).clip(-(2**31), 2**31 - 1).astype(np.int32)


def is_blank(cases: Array) -> Array:
    return np.asarray((cases["stage"] == Stage.WAITING) & (cases["waiting"] == 0))


def assign(cases: Array, rows: Array, values: Array) -> None:
    cases.view(_BYTES)[rows] = values.view(_BYTES)


class Cases:
    """The recent cases are in memory. A worker moves them to files, and then sets `filed`.

    A filed case is not written again merely because it has aged: its place in the log tells its stage.
    """

    def __init__(self) -> None:
        self.filed: Callable[[Array], Array] | None = None
        self.reached = {
            Stage.PRESUMED_LEGITIMATE: 0,
            Stage.MATURED: 0,
        }  # the place before which all have that stage
        self.closed_before = -(2**31)  # a minute
        self.recent = Table(CASE)

    def get(self, ids: Array) -> Array:
        """A copy of each case, which is blank if there is none."""
        slots = self.recent.find(ids)
        cases, absent = self.recent.rows.take(slots), np.flatnonzero(slots < 0)
        if len(absent):
            assign(cases, absent, self.filed(ids[absent]) if self.filed else np.zeros(1, CASE))
        cases["stage"] = self._stages(cases)
        assign(cases, self.is_closed(cases, self.closed_before), np.zeros(1, CASE))
        return cases

    def put(self, ids: Array, cases: Array) -> None:
        """`closes` must never move back, or an earlier copy of a case would outlive this one."""
        slots = self.recent.find_or_add(ids, lambda rows: ~self.is_closed(rows, self.closed_before))
        assign(self.recent.rows, slots, cases)

    def age(self, ids: Array, cases: Array) -> None:
        """Put cases of which only the stage has changed."""
        needed = np.flatnonzero((self.recent.find(ids) >= 0) | (cases["place"] == NOWHERE))
        self.put(ids[needed], cases.take(needed))

    def is_closed(self, cases: Array, minute: Array | int) -> Array:
        stage = self._stages(cases)
        return np.asarray((cases["closes"] < minute) & ((stage == Stage.WAITING) | (stage == Stage.MATURED)))

    def relocate(self, ids: Array, places: Array) -> None:
        """The log has been replaced by one that has these decisions. Of a repeated id, the first stands."""
        self.recent.rows["place"], slots = NOWHERE, self.recent.find(ids[::-1])
        self.recent.rows["place"][slots[slots >= 0]] = places[::-1][slots >= 0]

    def take_recent(self) -> tuple[Array, Array]:
        """Empty the memory. Returns the ids, sorted, and the cases that say more than the files do."""
        used = np.flatnonzero(self.recent.keys)
        used = used[np.argsort(self.recent.keys[used])]
        ids, cases, self.recent = self.recent.keys[used], self.recent.rows.take(used), Table(CASE)
        is_news = ~is_blank(cases)
        is_news[~is_news] = ~is_blank(self.get(ids[~is_news]))
        kept = np.flatnonzero(is_news & ~self.is_closed(cases, self.closed_before))
        return ids[kept], cases.take(kept)

    def arrays(self) -> dict[str, Array]:
        return self.recent.arrays() | {"closed_before": np.array([self.closed_before])}

    def load(self, arrays: Mapping[str, Array]) -> None:
        self.recent.load(arrays)
        self.closed_before = int(arrays["closed_before"][0])

    def _stages(self, cases: Array) -> Array:
        stages, place = cases["stage"].copy(), cases["place"]
        for stage, before in self.reached.items():
            if before:
                stages[(stages > Stage.WAITING) & (stages < stage) & (place >= 0) & (place < before)] = stage
        return stages
