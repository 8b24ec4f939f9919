"""What known labels say of each entity. Every scorer holds the same table, built from the same evidence."""

import math
from collections.abc import Mapping

import numpy as np

from streamcs.batches import Evidence
from streamcs.compiled import Array, compiled
from streamcs.features.clock import IDLE_LIMIT, Clock
from streamcs.features.names import RISK
from streamcs.features.table import ABSENT, Table
from streamcs.packing import nest, part
from streamcs.units import DAY, NEVER

WINDOWS = (DAY, 7 * DAY, 30 * DAY)
# Imaginary legitimate transactions in each rate, so that one label is not certainty.
PRIOR = 0.5
_WIDTH = len(RISK)
_ROW = np.dtype(
    [
        ("touched", "<i8"),  # the clock at the last evidence
        ("latest", "<i8"),  # the time to which the sums are decayed
        ("last_fraud", "<i8"),
        ("last_legitimate", "<i8"),
        ("run_start", "<i8"),
        ("fraud", "<f4", 3),
        ("legitimate", "<f4", 3),
        ("legitimate_spent", "<f4"),
        ("frauds", "<i4"),
        ("run", "<i4"),
        ("used", "<i4"),
    ]
)


class EntityRisk:
    def __init__(self, entities: int) -> None:
        self._tables = [Table(_ROW) for _ in range(entities)]
        self._clock = Clock()
        self._no_evidence = no_evidence(entities)

    def __len__(self) -> int:
        return sum(table.size for table in self._tables)

    def learn(self, evidence: Evidence) -> None:
        nothing = self._no_evidence
        self.look_up(nothing.entities, nothing.time, nothing.amount, evidence)

    def look_up(self, entities: Array, time: Array, amount: Array, arriving: Evidence | None = None) -> Array:
        """Each transaction's features. Of `arriving`, a row sees what was known before its time."""
        evidence = self._no_evidence if arriving is None else arriving
        start = self._clock.now
        evidence_time, clock = self._clock.advance(evidence.time)
        clock = np.concatenate(([start], clock))
        known = np.searchsorted(evidence.at, time)
        features = np.full((len(time), _WIDTH * len(self._tables)), np.nan, np.float32)
        for column, table in enumerate(self._tables):
            taught = table.claim(evidence.entities[:, column], lambda rows: _is_live(rows["touched"], start))
            _interleave(
                table.rows,
                (taught, evidence_time, np.maximum(evidence.amount, 0), evidence.legitimate, evidence.fraud),
                clock,
                (table.find(entities[:, column]), time, np.maximum(amount, 0), known),
                features,
                column * _WIDTH,
            )
        return features

    def arrays(self) -> dict[str, Array]:
        arrays = {"clock": self._clock.state}
        for column, table in enumerate(self._tables):
            arrays |= nest(str(column), table.arrays())
        return arrays

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._clock.state = arrays["clock"].copy()
        for column, table in enumerate(self._tables):
            table.load(part(str(column), arrays))


def no_evidence(entities: int) -> Evidence:
    times, signs = np.empty(0, np.int64), np.empty(0, np.int8)
    return Evidence(np.empty((0, entities), np.uint64), times, np.empty(0), signs, signs, times)


def _is_live(touched: Array, now: int) -> Array:
    return touched >= now - IDLE_LIMIT


@compiled
def _interleave(
    rows: Array, evidence: tuple[Array, ...], clock: Array, asked: tuple[Array, ...], out: Array, first: int
) -> None:
    taught, their_time, their_amount, legitimate, fraud = evidence
    slots, time, amount, known = asked
    done = 0
    for row in range(len(slots) + 1):
        while done < (known[row] if row < len(slots) else len(taught)):
            if taught[done] != ABSENT:
                entity = rows[taught[done]]
                _revive(entity, their_time[done], clock[done + 1])
                _count(entity, their_time[done], their_amount[done], legitimate[done], fraud[done])
                _track_run(entity, their_time[done], legitimate[done], fraud[done])
            done += 1
        if row < len(slots) and slots[row] != ABSENT:
            entity = rows[slots[row]]
            if entity["used"] and entity["touched"] >= clock[done] - IDLE_LIMIT:
                _describe(entity, time[row], amount[row], out, row, first)


@compiled
def _revive(entity: Array, time: int, now: int) -> None:
    if not entity["used"] or entity["touched"] < now - IDLE_LIMIT:
        entity["fraud"][:] = entity["legitimate"][:] = 0
        entity["legitimate_spent"] = entity["frauds"] = entity["run"] = 0
        entity["last_fraud"] = entity["last_legitimate"] = -NEVER
        entity["latest"], entity["used"] = time, 1
    entity["touched"] = max(now, time)


@compiled
def _count(entity: Array, time: int, amount: float, legitimate: int, fraud: int) -> None:
    gap = time - int(entity["latest"])
    kept = weight = 1.0
    for window in range(3):
        decay = math.exp(-abs(gap) / WINDOWS[window])
        kept, weight = (1.0, decay) if gap < 0 else (decay, 1.0)
        entity["fraud"][window] = max(0.0, entity["fraud"][window] * kept + weight * fraud)
        entity["legitimate"][window] = max(0.0, entity["legitimate"][window] * kept + weight * legitimate)
    spent = float(entity["legitimate_spent"]) * kept + weight * legitimate * amount
    entity["legitimate_spent"] = max(0.0, spent)
    entity["latest"] = max(time, int(entity["latest"]))


@compiled
def _track_run(entity: Array, time: int, legitimate: int, fraud: int) -> None:
    """A run is the frauds since the latest transaction that is known to be legitimate."""
    entity["frauds"] = max(0, int(entity["frauds"]) + fraud)
    if fraud > 0:
        entity["last_fraud"] = max(time, int(entity["last_fraud"]))
    elif entity["frauds"] == 0:
        entity["last_fraud"] = -NEVER
    if fraud != 0 and time >= entity["last_legitimate"]:
        entity["run_start"] = min(time, int(entity["run_start"])) if entity["run"] else time
        entity["run"] = max(0, int(entity["run"]) + fraud)
    if legitimate > 0:
        entity["last_legitimate"] = max(time, int(entity["last_legitimate"]))
        if time > entity["last_fraud"]:
            entity["run"] = 0


@compiled
def _describe(entity: Array, time: int, amount: float, out: Array, row: int, first: int) -> None:
    fraud, legitimate = entity["fraud"], entity["legitimate"]
    for window in range(3):
        out[row, first + window] = fraud[window] / (fraud[window] + legitimate[window] + PRIOR)
    out[row, first + 3] = legitimate[2]
    if legitimate[2] > 1e-3:
        out[row, first + 4] = amount / max(entity["legitimate_spent"] / legitimate[2], 0.01)
    if entity["frauds"]:
        out[row, first + 5] = (time - entity["last_fraud"]) / DAY
    out[row, first + 6] = entity["run"]
    if entity["run"]:
        out[row, first + 7] = (time - entity["run_start"]) / DAY
