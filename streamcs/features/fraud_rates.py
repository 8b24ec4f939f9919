"""What known labels say of each entity: its fraud rates, and its latest run of frauds."""

import math

import numpy as np

from streamcs.columns.compiled import Array, compiled, inner
from streamcs.columns.table import ABSENT, Table
from streamcs.columns.units import DAY, NEVER
from streamcs.features.evidence import Queries, Updates, most_keys, subjects
from streamcs.features.group import Group, Wording, as_columns, blank, per_entity
from streamcs.features.plain_words import count_of, days, multiple, share
from streamcs.intake.stream_time import IDLE_LIMIT
from streamcs.schema import Schema

_NO_LABEL = "this {entity} has no recent payments whose outcome is known"
_NO_FRAUD = "this {entity} has no recent known fraud"
_NO_RUN = "this {entity} has no recent run of frauds"
_RATE = "fraud made up {value} of this {entity}'s known payments in its latest "
KINDS = {
    "fraud_rate_1d": Wording(_RATE + "day", share, _NO_LABEL),
    "fraud_rate_7d": Wording(_RATE + "week", share, _NO_LABEL),
    "fraud_rate_30d": Wording(_RATE + "month", share, _NO_LABEL),
    "legitimate_30d": Wording(
        "this {entity} has lately had {value}", count_of("legitimate payment"), _NO_LABEL
    ),
    "frauds_30d": Wording("this {entity} has lately had {value}", count_of("known fraud"), _NO_LABEL),
    "days_since_fraud": Wording("this {entity}'s last known fraud was {value} earlier", days, _NO_FRAUD),
    "amount_vs_legitimate": Wording(
        "{amount} is {value} this {entity}'s average legitimate payment", multiple, _NO_LABEL
    ),
    "amount_vs_fraud": Wording("{amount} is {value} this {entity}'s average fraud", multiple, _NO_FRAUD),
    "fraud_run": Wording(
        "this {entity} has had {value} since its last legitimate payment", count_of("fraud"), _NO_LABEL
    ),
    "fraud_run_days": Wording("this {entity}'s run of frauds began {value} earlier", days, _NO_RUN),
}
_OF_AMOUNTS = ["fraud_rate_30d", "legitimate_30d", "frauds_30d", "days_since_fraud"]
_OF_ENTITIES_AT_AMOUNTS = ["days_since_fraud"]  # only the frauds of such a pair are kept

WINDOWS = (DAY, 7 * DAY, 30 * DAY)
_DAY, _WEEK, _MONTH = range(3)
# Imaginary legitimate transactions in each rate, so that one label is not certainty.
PRIOR = 0.5
_ROW = np.dtype(
    [
        ("touched", "<i8"),  # the clock at the last evidence
        ("latest", "<i8"),  # the time to which the sums are decayed
        ("last_fraud", "<i8"),
        ("last_legitimate", "<i8"),
        ("run_start", "<i8"),
        ("fraud", "<f4", 3),  # a decayed count for each window
        ("legitimate", "<f4", 3),
        ("fraud_spent", "<f4"),  # over the longest window
        ("legitimate_spent", "<f4"),
        ("frauds", "<i4"),
        ("run", "<i2"),
        ("used", "<i2"),
    ]
)
_LONGEST_RUN = 30_000


class Risk(Group):
    """Keeps a table of decayed counts of labels for each subject."""

    def __init__(self, schema: Schema) -> None:
        self._columns = [[[*KINDS].index(kind) for kind in kinds] for _, kinds in _kinds_by_subject(schema)]
        self.tables = {
            f"rates.{subject}": Table(_ROW, most_keys(schema, subject), _worth)
            for subject in range(len(self._columns))
        }

    @classmethod
    def features(cls, schema: Schema) -> dict[str, Wording]:
        features: dict[str, Wording] = {}
        for title, kinds in _kinds_by_subject(schema):
            features |= per_entity([title], {kind: KINDS[kind] for kind in kinds})
        return features

    def look_up(
        self, update_keys: list[Array], updates: Updates, query_keys: list[Array], queries: Queries
    ) -> list[Array]:
        """Apply the updates, and return each subject's features for the queries."""
        horizon = updates.clock[0] - IDLE_LIMIT
        features = []
        for subject, table in enumerate(self.tables.values()):
            update_slots = table.find_or_add(update_keys[subject], lambda rows: rows["touched"] >= horizon)
            query_slots = table.find(query_keys[subject])
            out = blank(len(queries.time), KINDS)
            _interleave(table.rows, update_slots, updates, query_slots, queries, out)
            features.append(as_columns(out).take(self._columns[subject], axis=1))
        return features


def _kinds_by_subject(schema: Schema) -> list[tuple[str, list[str]]]:
    entities, amounts, pairs = subjects(schema)
    return [
        *((title, [*KINDS]) for title in entities),
        *((title, _OF_AMOUNTS) for title in amounts),
        *((title, _OF_ENTITIES_AT_AMOUNTS) for title in pairs),
    ]


def _worth(rows: Array) -> Array:
    """When a table is full, it forgets the keys that have been idle longest, and those with a fraud last."""
    return np.asarray(rows["touched"] + IDLE_LIMIT * (rows["frauds"] > 0))


@compiled
def _interleave(
    rows: Array, update_slots: Array, updates: Updates, query_slots: Array, queries: Queries, out: Array
) -> None:
    """Answer each query after the updates that it may see, and apply the remaining updates at the end."""
    applied = 0
    for query in range(len(query_slots) + 1):
        is_query = query < len(query_slots)
        updates_due = queries.updates_seen[query] if is_query else len(update_slots)
        while applied < updates_due:
            if update_slots[applied] != ABSENT:
                entity = rows[update_slots[applied]]
                time = updates.time[applied]
                legitimate = updates.legitimate[applied]
                fraud = updates.fraud[applied]
                _touch(entity, time, updates.clock[applied + 1])
                _count(entity, time, updates.amount[applied], legitimate, fraud)
                _track_run(entity, time, legitimate, fraud, updates.presumed_for)
            applied += 1
        if is_query and query_slots[query] != ABSENT:
            entity = rows[query_slots[query]]
            if entity["used"] and entity["touched"] >= updates.clock[applied] - IDLE_LIMIT:
                _describe(
                    entity, queries.time[query], queries.amount[query], updates.presumed_for, out[query]
                )


@inner
def _touch(entity: Array, time: int, now: int) -> None:
    """Mark an entity as in use. One that is new, or has long been idle, starts afresh."""
    if not entity["used"] or entity["touched"] < now - IDLE_LIMIT:
        entity["fraud"][:] = entity["legitimate"][:] = 0
        entity["fraud_spent"] = entity["legitimate_spent"] = entity["frauds"] = entity["run"] = 0
        entity["last_fraud"] = entity["last_legitimate"] = -NEVER
        entity["latest"] = time
        entity["used"] = 1
    entity["touched"] = max(now, time)


@inner
def _count(entity: Array, time: int, amount: float, legitimate: int, fraud: int) -> None:
    gap = time - int(entity["latest"])
    kept = weight = 1.0
    for window in range(3):
        decay = math.exp(-abs(gap) / WINDOWS[window])
        # A late label fades by its lateness. Otherwise the history fades by the gap.
        kept = 1.0 if gap < 0 else decay
        weight = decay if gap < 0 else 1.0
        entity["fraud"][window] = max(0.0, entity["fraud"][window] * kept + weight * fraud)
        entity["legitimate"][window] = max(0.0, entity["legitimate"][window] * kept + weight * legitimate)
    fraud_spent = float(entity["fraud_spent"]) * kept + weight * fraud * amount
    legitimate_spent = float(entity["legitimate_spent"]) * kept + weight * legitimate * amount
    entity["fraud_spent"] = max(0.0, fraud_spent)
    entity["legitimate_spent"] = max(0.0, legitimate_spent)
    entity["latest"] = max(time, int(entity["latest"]))


@inner
def _track_run(entity: Array, time: int, legitimate: int, fraud: int, presumed_for: int) -> None:
    """A run is the frauds since the latest transaction that counts as legitimate."""
    if fraud != 0 and time + presumed_for >= entity["last_legitimate"]:
        entity["run_start"] = (
            min(time, int(entity["run_start"])) if _may_go_on(entity, presumed_for) else time
        )
    entity["frauds"] = max(0, int(entity["frauds"]) + fraud)
    if fraud > 0:
        entity["last_fraud"] = max(time, int(entity["last_fraud"]))
    elif entity["frauds"] == 0:
        entity["last_fraud"] = -NEVER
    if fraud != 0 and time >= entity["last_legitimate"]:
        entity["run"] = min(max(0, int(entity["run"]) + fraud), _LONGEST_RUN)
    if legitimate > 0:
        entity["last_legitimate"] = max(time, int(entity["last_legitimate"]))
        if time > entity["last_fraud"]:
            entity["run"] = 0


@inner
def _may_go_on(entity: Array, presumed_for: int) -> bool:
    """A run keeps its start while the transactions that broke it could still be reported."""
    last_fraud = entity["last_fraud"]
    return bool(entity["run"] or last_fraud < entity["last_legitimate"] <= last_fraud + presumed_for)


@inner
def _describe(entity: Array, time: int, amount: float, presumed_for: int, out: Array) -> None:
    fraud = entity["fraud"]
    legitimate = entity["legitimate"]
    out["fraud_rate_1d"] = fraud[_DAY] / (fraud[_DAY] + legitimate[_DAY] + PRIOR)
    out["fraud_rate_7d"] = fraud[_WEEK] / (fraud[_WEEK] + legitimate[_WEEK] + PRIOR)
    out["fraud_rate_30d"] = fraud[_MONTH] / (fraud[_MONTH] + legitimate[_MONTH] + PRIOR)
    out["legitimate_30d"] = legitimate[_MONTH]
    out["frauds_30d"] = fraud[_MONTH]
    if entity["frauds"]:
        out["days_since_fraud"] = (time - entity["last_fraud"]) / DAY
    if legitimate[_MONTH] > 1e-3:
        out["amount_vs_legitimate"] = amount / max(entity["legitimate_spent"] / legitimate[_MONTH], 0.01)
    if fraud[_MONTH] > 1e-3:
        out["amount_vs_fraud"] = amount / max(entity["fraud_spent"] / fraud[_MONTH], 0.01)
    out["fraud_run"] = entity["run"]
    if _may_go_on(entity, presumed_for):
        out["fraud_run_days"] = (time - entity["run_start"]) / DAY
