"""A case is the 46 bytes that the labeller keeps of one id. The decision log has the rest."""

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any

import numpy as np

from streamcs.columns.compiled import Array, compiled
from streamcs.columns.table import Table, assign
from streamcs.columns.units import MINUTE

NOT_IN_LOG = -1
CASE = np.dtype(
    [
        ("time", "<i8"),  # of the transaction. Until that comes, of its label
        ("log_offset", "<i8"),  # where the decision log has its decision
        ("exposure", "<f8"),
        ("risk", "<f8"),
        ("closes", "<i4"),  # the last minute in which a label counts
        ("terms", "<u2"),  # an index into the labeller's `Terms`
        ("waiting", "<u2"),  # how many labels came before the decision
        ("stage", "i1"),
        ("label", "i1"),  # with any verdict from the console, as records/standing_label.py packs the two
        ("action", "u1"),
        ("is_booked", "?"),  # false for seeded history, which earns nothing
        ("is_example", "?"),  # the trainer got it when it was decided, and so needs each change to its label
        ("step_up", "i1"),  # its result
    ]
)
STORED_NAMES = {
    "log_offset": "place",
    "exposure": "stake",
    "terms": "cost",
    "label": "verdict",
    "action": "alert",
    "is_booked": "counted",
    "is_example": "taught",
}


class Stage(IntEnum):
    WAITING = 0  # it has no decision, though it may have a label
    PENDING = 1
    PRESUMED_LEGITIMATE = 2  # a week has passed, so without a report it counts in its entities' favour
    MATURED = 3


def minute_of(time: Array | int) -> Array:
    return np.asarray(time // MINUTE).clip(-(2**31), 2**31 - 1).astype(np.int32)


def is_blank(cases: Array) -> Array:
    """Which have neither a decision nor a label."""
    return np.asarray((cases["stage"] == Stage.WAITING) & (cases["waiting"] == 0))


class Cases:
    """The cases, by the hash of their ids. The recent ones are in memory.

    A worker moves older ones to files, and sets `filed` to the function that reads them. A filed case is
    not written again merely because it has aged: its offset in the log tells its stage.
    """

    def __init__(self, row: np.dtype[Any] = CASE) -> None:
        """A `row` may have more fields after those of a case."""
        self.row = row
        self.recent = Table(row)
        self.filed: Callable[[Array], Array] | None = None
        # For each stage, the offset in the log before which every case has reached it.
        self.reached = {Stage.PRESUMED_LEGITIMATE: 0, Stage.MATURED: 0}
        self.closed_before = -(2**31)  # a minute

    def get(self, ids: Array) -> Array:
        """A copy of each id's case, which is blank if there is none."""
        blank = np.zeros(1, self.row)
        slots = self.recent.find(ids)
        cases = self.recent.rows.take(slots)
        not_recent = np.flatnonzero(slots < 0)
        if len(not_recent):
            assign(cases, not_recent, self.filed(ids[not_recent]) if self.filed else blank)
        stages = self._stages(cases)
        cases["stage"] = stages
        assign(cases, _are_closed(stages, cases["closes"], self.closed_before), blank)
        return cases

    def put(self, ids: Array, cases: Array) -> None:
        """Store cases. `closes` must never move back, or an earlier copy of a case would outlive this one."""
        slots = self.recent.find_or_add(ids, lambda rows: ~self.is_closed(rows, self.closed_before))
        assign(self.recent.rows, slots, cases)

    def put_aged(self, ids: Array, cases: Array) -> None:
        """Store cases of which only the stage has changed. Those that are filed can stay as they are."""
        needed = np.flatnonzero((self.recent.find(ids) >= 0) | (cases["log_offset"] == NOT_IN_LOG))
        self.put(ids[needed], cases.take(needed))

    def is_closed(self, cases: Array, minute: Array | int) -> Array:
        """Which take no more labels at that minute. One that is yet to mature is always open."""
        return _are_closed(self._stages(cases), cases["closes"], minute)

    def keep_open_longer(self, span: int) -> None:
        """Let the decided cases in memory take labels for this much longer. None is ever closed sooner."""
        rows = self.recent.rows
        is_open = (rows["stage"] != Stage.WAITING) & ~self.is_closed(rows, self.closed_before)
        rows["closes"][is_open] += max(0, span // MINUTE)

    def relocate(self, ids: Array, log_offsets: Array) -> None:
        """The log has been replaced by one that has these decisions. Of a repeated id, the first counts."""
        self.recent.rows["log_offset"] = NOT_IN_LOG
        slots = self.recent.find(ids[::-1])  # in reverse, so that the first is written last
        has_case = slots >= 0
        self.recent.rows["log_offset"][slots[has_case]] = log_offsets[::-1][has_case]

    def take_recent(self) -> tuple[Array, Array]:
        """Empty the memory. Returns the sorted ids, and their cases, of all that is worth filing."""
        used = np.flatnonzero(self.recent.keys)
        used = used[np.argsort(self.recent.keys[used])]
        ids = self.recent.keys[used]
        cases = self.recent.rows.take(used)
        self.recent = Table(self.row)
        is_needed = ~is_blank(cases)
        is_needed[~is_needed] = ~is_blank(self.get(ids[~is_needed]))  # a blank one must hide a filed one
        kept = np.flatnonzero(is_needed & ~self.is_closed(cases, self.closed_before))
        return ids[kept], cases.take(kept)

    def arrays(self) -> dict[str, Array]:
        columns = {STORED_NAMES.get(name, name): column for name, column in self.recent.arrays().items()}
        return columns | {"closed_before": np.array([self.closed_before])}

    def load(self, arrays: Mapping[str, Array]) -> None:
        field_names = {stored: name for name, stored in STORED_NAMES.items()}
        self.recent.load({field_names.get(name, name): column for name, column in arrays.items()})
        self.closed_before = int(arrays["closed_before"][0])

    def _stages(self, cases: Array) -> Array:
        presumed = self.reached[Stage.PRESUMED_LEGITIMATE]
        matured = self.reached[Stage.MATURED]
        return _stages_by_offset(np.ascontiguousarray(cases), presumed, matured)


@compiled
def _stages_by_offset(cases: Array, presumed_until: int, matured_until: int) -> Array:
    """Each case's stage, if the decisions before these two offsets of the log have reached those two."""
    stages = np.empty(len(cases), np.int8)
    for row, case in enumerate(cases):
        stages[row] = case["stage"]
        if case["stage"] != Stage.WAITING.value and case["log_offset"] != NOT_IN_LOG:
            if case["log_offset"] < matured_until:
                stages[row] = Stage.MATURED.value
            elif case["log_offset"] < presumed_until:
                stages[row] = max(case["stage"], Stage.PRESUMED_LEGITIMATE.value)
    return stages


def _are_closed(stages: Array, closes: Array, minute: Array | int) -> Array:
    can_close = (stages == Stage.WAITING) | (stages == Stage.MATURED)
    return np.asarray(can_close & (closes < minute))
