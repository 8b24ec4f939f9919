"""What known labels say of each entity. Every scorer holds the same table, built from the same evidence."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from streamcs.batches import Evidence
from streamcs.compiled import Array, compiled
from streamcs.features.clock import IDLE_LIMIT, Clock
from streamcs.features.likeness import Likeness
from streamcs.features.names import PRICE_RISK, REPEAT_RISK, RISK
from streamcs.features.signature import signature_words
from streamcs.features.table import ABSENT, Table
from streamcs.hashing import combine
from streamcs.packing import nest, part
from streamcs.schema import Schema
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
        ("fraud_spent", "<f4"),
        ("legitimate_spent", "<f4"),
        ("frauds", "<i4"),
        ("run", "<i2"),
        ("used", "<i2"),
    ]
)
_LONGEST_RUN = 30_000


class EntityRisk:
    def __init__(self, schema: Schema) -> None:
        self._repeated = schema.local_entities
        # With no entities there is no labeller to depend on, so prices have no history either.
        kept = [slice(None)] * len(schema.entities) + [PRICE_RISK] * bool(schema.entities)
        kept += [REPEAT_RISK] * len(self._repeated)
        self._tables = [Table(_ROW) for _ in kept]
        self._columns = [
            at * _WIDTH + column for at, some in enumerate(kept) for column in range(_WIDTH)[some]
        ]
        words = signature_words(schema.layout)
        self._frauds = [Likeness(words) for _ in kept]
        self._legitimate = [Likeness(words) for _ in schema.entities]
        self._clock = Clock()
        self._no_evidence = no_evidence(schema)

    def __len__(self) -> int:
        return sum(table.size for table in self._tables)

    def learn(self, evidence: Evidence) -> None:
        nothing = self._no_evidence
        self.look_up(nothing.entities, nothing.signature, nothing.time, nothing.amount, evidence)

    def look_up(
        self, entities: Array, signature: Array, time: Array, amount: Array, arriving: Evidence | None = None
    ) -> Array:
        """Each transaction's features. Of `arriving`, a row sees what was known before its time."""
        if not self._tables:
            return np.empty((len(time), 0), np.float32)
        evidence = self._no_evidence if arriving is None else arriving
        start = self._clock.now
        their_time, clock = self._clock.advance(evidence.time)
        clock, known = np.append(start, clock), np.searchsorted(evidence.at, time)
        their_keys = self._keys(evidence.entities, evidence.amount, evidence.fraud != 0)
        keys = self._keys(entities, amount, np.True_)
        told = (their_time, np.maximum(evidence.amount, 0), evidence.legitimate, evidence.fraud)
        asked = (time, np.maximum(amount, 0), known)
        features = np.full((len(time), _WIDTH * len(self._tables)), np.nan, np.float32)
        for at, table in enumerate(self._tables):
            taught = table.claim(their_keys[at], lambda rows: rows["touched"] >= start - IDLE_LIMIT)
            _interleave(table.rows, taught, told, clock, table.find(keys[at]), asked, features, at * _WIDTH)
        distances = [
            table.compare(
                (their_keys[at], their_time, evidence.signature, change), clock, (keys[at], signature, known)
            )
            for tables, change in ((self._frauds, evidence.fraud), (self._legitimate, evidence.legitimate))
            for at, table in enumerate(tables)
        ]
        return np.column_stack([features.take(self._columns, axis=1), *distances])

    def arrays(self) -> dict[str, Array]:
        arrays = {"clock": self._clock.state}
        for name, table in self._named_tables():
            arrays |= nest(name, table.arrays())
        return arrays

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._clock.state = arrays["clock"].copy()
        for name, table in self._named_tables():
            table.load(part(name, arrays))

    def _named_tables(self) -> Iterator[tuple[str, Table]]:
        for kind, tables in (
            ("rates", self._tables),
            ("frauds", self._frauds),
            ("legitimate", self._legitimate),
        ):
            yield from ((f"{kind}.{at}", table) for at, table in enumerate(tables))

    def _keys(self, entities: Array, amount: Array, can_repeat: Array | np.bool_) -> list[Array]:
        """A column for each table. Multiplying spreads prices over theirs."""
        price = np.rint(amount * 1000).astype(np.int64).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        return [
            *entities.T,
            price,
            *(combine([entities[:, at], price]) * can_repeat for at in self._repeated),
        ]


def no_evidence(schema: Schema) -> Evidence:
    entities, signature = (
        np.empty((0, width), np.uint64) for width in (len(schema.entities), signature_words(schema.layout))
    )
    times, signs = np.empty(0, np.int64), np.empty(0, np.int8)
    return Evidence(entities, signature, times, np.empty(0), signs, signs, times)


@compiled
def _interleave(
    rows: Array,
    taught: Array,
    evidence: tuple[Array, ...],
    clock: Array,
    slots: Array,
    asked: tuple[Array, ...],
    out: Array,
    first: int,
) -> None:
    their_time, their_amount, legitimate, fraud = evidence
    time, amount, known = asked
    done = 0
    for row in range(len(slots) + 1):
        while done < (known[row] if row < len(slots) else len(taught)):
            if taught[done] != ABSENT:
                entity, at = rows[taught[done]], their_time[done]
                _revive(entity, at, clock[done + 1])
                _count(entity, at, their_amount[done], legitimate[done], fraud[done])
                _track_run(entity, at, legitimate[done], fraud[done])
            done += 1
        if row < len(slots) and slots[row] != ABSENT:
            entity = rows[slots[row]]
            if entity["used"] and entity["touched"] >= clock[done] - IDLE_LIMIT:
                _describe(entity, time[row], amount[row], out, row, first)


@compiled
def _revive(entity: Array, time: int, now: int) -> None:
    if not entity["used"] or entity["touched"] < now - IDLE_LIMIT:
        entity["fraud"][:] = entity["legitimate"][:] = 0
        entity["fraud_spent"] = entity["legitimate_spent"] = entity["frauds"] = entity["run"] = 0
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
    entity["fraud_spent"] = max(0.0, float(entity["fraud_spent"]) * kept + weight * fraud * amount)
    entity["legitimate_spent"] = max(
        0.0, float(entity["legitimate_spent"]) * kept + weight * legitimate * amount
    )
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
        entity["run"] = min(max(0, int(entity["run"]) + fraud), _LONGEST_RUN)
    if legitimate > 0:
        entity["last_legitimate"] = max(time, int(entity["last_legitimate"]))
        if time > entity["last_fraud"]:
            entity["run"] = 0


@compiled
def _describe(entity: Array, time: int, amount: float, out: Array, row: int, first: int) -> None:
    fraud, legitimate = entity["fraud"], entity["legitimate"]
    for window in range(3):
        out[row, first + window] = fraud[window] / (fraud[window] + legitimate[window] + PRIOR)
    out[row, first + 3], out[row, first + 4] = legitimate[2], fraud[2]
    if entity["frauds"]:
        out[row, first + 5] = (time - entity["last_fraud"]) / DAY
    if legitimate[2] > 1e-3:
        out[row, first + 6] = amount / max(entity["legitimate_spent"] / legitimate[2], 0.01)
    if fraud[2] > 1e-3:
        out[row, first + 7] = amount / max(entity["fraud_spent"] / fraud[2], 0.01)
    out[row, first + 8] = entity["run"]
    if entity["run"]:
        out[row, first + 9] = (time - entity["run_start"]) / DAY
