"""What known labels say of each entity. Every scorer holds the same table, built from the same evidence."""

import math
from collections.abc import Mapping

import numpy as np

from streamcs.batches import Evidence
from streamcs.compiled import Array, compiled
from streamcs.features.clock import IDLE_LIMIT, Clock
from streamcs.features.names import PRICE_RISK, REPEAT_RISK, RISK
from streamcs.features.signature import differing, signature_words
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
        ("signature", "<u8", 4),  # of the last fraud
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
        evidence = self._no_evidence if arriving is None else arriving
        start = self._clock.now
        their_time, clock = self._clock.advance(evidence.time)
        clock, known = np.append(start, clock), np.searchsorted(evidence.at, time)
        told = (
            their_time,
            np.maximum(evidence.amount, 0),
            evidence.signature,
            evidence.legitimate,
            evidence.fraud,
        )
        asked = (time, np.maximum(amount, 0), signature, known)
        features = np.full((len(time), _WIDTH * len(self._tables)), np.nan, np.float32)
        keys = zip(
            self._tables,
            self._keys(evidence.entities, evidence.amount, evidence.fraud != 0),
            self._keys(entities, amount, np.True_),
            strict=False,
        )
        for column, (table, their_keys, own_keys) in enumerate(keys):
            taught = table.claim(their_keys, lambda rows: rows["touched"] >= start - IDLE_LIMIT)
            _interleave(
                table.rows, taught, told, clock, table.find(own_keys), asked, features, column * _WIDTH
            )
        return features.take(self._columns, axis=1)

    def arrays(self) -> dict[str, Array]:
        arrays = {"clock": self._clock.state}
        for column, table in enumerate(self._tables):
            arrays |= nest(str(column), table.arrays())
        return arrays

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._clock.state = arrays["clock"].copy()
        for column, table in enumerate(self._tables):
            table.load(part(str(column), arrays))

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
    their_time, their_amount, their_signature, legitimate, fraud = evidence
    time, amount, signature, known = asked
    done = 0
    for row in range(len(slots) + 1):
        while done < (known[row] if row < len(slots) else len(taught)):
            if taught[done] != ABSENT:
                entity, at = rows[taught[done]], their_time[done]
                _revive(entity, at, clock[done + 1])
                _count(entity, at, their_amount[done], legitimate[done], fraud[done])
                if fraud[done] > 0 and at >= entity["last_fraud"]:
                    entity["signature"][: their_signature.shape[1]] = their_signature[done]
                _track_run(entity, at, legitimate[done], fraud[done])
            done += 1
        if row < len(slots) and slots[row] != ABSENT:
            entity = rows[slots[row]]
            if entity["used"] and entity["touched"] >= clock[done] - IDLE_LIMIT:
                _describe(entity, time[row], amount[row], signature, out, row, first)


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
def _describe(
    entity: Array, time: int, amount: float, signature: Array, out: Array, row: int, first: int
) -> None:
    fraud, legitimate = entity["fraud"], entity["legitimate"]
    for window in range(3):
        out[row, first + window] = fraud[window] / (fraud[window] + legitimate[window] + PRIOR)
    out[row, first + 3], out[row, first + 4] = legitimate[2], fraud[2]
    if entity["frauds"]:
        out[row, first + 5], out[row, first + 6] = (time - entity["last_fraud"]) / DAY, 0
        for word in range(signature.shape[1]):
            out[row, first + 6] += differing(signature[row, word], entity["signature"][word])
    if legitimate[2] > 1e-3:
        out[row, first + 7] = amount / max(entity["legitimate_spent"] / legitimate[2], 0.01)
    if fraud[2] > 1e-3:
        out[row, first + 8] = amount / max(entity["fraud_spent"] / fraud[2], 0.01)
    out[row, first + 9] = entity["run"]
    if entity["run"]:
        out[row, first + 10] = (time - entity["run_start"]) / DAY
