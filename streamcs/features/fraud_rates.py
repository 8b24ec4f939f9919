"""What known labels say of each entity: its fraud rates, and its latest run of frauds."""

import math

import numpy as np

from streamcs.columns.compiled import Array, compiled, inner
from streamcs.columns.table import ABSENT, Table
from streamcs.columns.units import DAY, NEVER
from streamcs.features.evidence import Asked, Told, most_keys, subjects
from streamcs.features.group import Group, Wording, as_columns, blank, per_entity
from streamcs.features.stream_time import IDLE_LIMIT
from streamcs.schema import Schema

_NO_LABEL = "this {entity} has no recent labelled history"
_NO_FRAUD = "this {entity} has no recent known fraud"
_NO_RUN = "this {entity} has no recent run of frauds"
KINDS = {
    "fraud_rate_1d": Wording("{value:.0%} of this {entity}'s latest day of labels were fraud", _NO_LABEL),
    "fraud_rate_7d": Wording("{value:.0%} of this {entity}'s latest 7 days of labels were fraud", _NO_LABEL),
    "fraud_rate_30d": Wording(
        "{value:.0%} of this {entity}'s latest 30 days of labels were fraud", _NO_LABEL
    ),
    "legitimate_30d": Wording("this {entity} has about {value:.0f} recent legitimate payments", _NO_LABEL),
    "frauds_30d": Wording("this {entity} has about {value:.0f} recent known frauds", _NO_LABEL),
    "days_since_fraud": Wording("this {entity}'s last known fraud was {value:.1f} days ago", _NO_FRAUD),
    "amount_vs_legitimate": Wording(
        "{amount} is {value:.1f} times this {entity}'s legitimate mean", _NO_LABEL
    ),
    "amount_vs_fraud": Wording("{amount} is {value:.1f} times this {entity}'s mean fraud", _NO_FRAUD),
    "fraud_run": Wording("this {entity}'s last {value:.0f} labels were fraud", _NO_LABEL),
    "fraud_run_days": Wording("this {entity}'s run of frauds began {value:.1f} days ago", _NO_RUN),
}
# For entities, for prices, and for an entity at a price, of which only the frauds are kept.
_OF_PRICES = ["fraud_rate_30d", "legitimate_30d", "frauds_30d", "days_since_fraud"]
KEPT = ([*KINDS], _OF_PRICES, ["days_since_fraud"])
WINDOWS = (DAY, 7 * DAY, 30 * DAY)
_DAY, _WEEK, _MONTH = range(3)
# Imaginary legitimate transactions in each rate, so that one label is not certainty.
PRIOR = 0.5
_ROW = np.dtype(
    [
        ("touched", "<i8"),  # the clock at the last evidence
        ("latest", "<i8"),  # the time to which the sums are decayed
        *((name, "<i8") for name in ("last_fraud", "last_legitimate", "run_start")),
        *((name, "<f4", 3) for name in ("fraud", "legitimate")),
        *((name, "<f4") for name in ("fraud_spent", "legitimate_spent")),
        ("frauds", "<i4"),
        ("run", "<i2"),
        ("used", "<i2"),
    ]
)
_LONGEST_RUN = 30_000


class Risk(Group):
    def __init__(self, schema: Schema) -> None:
        self._kept = [names for titles, names in zip(subjects(schema), KEPT, strict=True) for _ in titles]
        self.tables = {
            f"rates.{at}": Table(_ROW, most_keys(schema, at), _worth) for at in range(len(self._kept))
        }

    @classmethod
    def features(cls, schema: Schema) -> dict[str, Wording]:
        features: dict[str, Wording] = {}
        for titles, names in zip(subjects(schema), KEPT, strict=True):
            features |= per_entity(titles, {name: KINDS[name] for name in names})
        return features

    def look_up(self, their_keys: list[Array], told: Told, keys: list[Array], asked: Asked) -> list[Array]:
        features = []
        for at, table in enumerate(self.tables.values()):
            taught = table.find_or_add(
                their_keys[at], lambda rows: rows["touched"] >= told.clock[0] - IDLE_LIMIT
            )
            out = blank(len(asked.time), KINDS)
            _interleave(table.rows, taught, told, table.find(keys[at]), asked, out)
            features.append(as_columns(out).take([[*KINDS].index(name) for name in self._kept[at]], axis=1))
        return features


def _worth(rows: Array) -> Array:
    return np.asarray(rows["touched"] + IDLE_LIMIT * (rows["frauds"] > 0))


@compiled
def _interleave(rows: Array, taught: Array, told: Told, slots: Array, asked: Asked, out: Array) -> None:
    done = 0
    for row in range(len(slots) + 1):
        while done < (asked.known[row] if row < len(slots) else len(taught)):
            if taught[done] != ABSENT:
                entity, at = rows[taught[done]], told.time[done]
                _revive(entity, at, told.clock[done + 1])
                _count(entity, at, told.amount[done], told.legitimate[done], told.fraud[done])
                _track_run(entity, at, told.legitimate[done], told.fraud[done], told.doubt)
            done += 1
        if row < len(slots) and slots[row] != ABSENT:
            entity = rows[slots[row]]
            if entity["used"] and entity["touched"] >= told.clock[done] - IDLE_LIMIT:
                _describe(entity, asked.time[row], asked.amount[row], told.doubt, out[row])


@inner
def _revive(entity: Array, time: int, now: int) -> None:
    if not entity["used"] or entity["touched"] < now - IDLE_LIMIT:
        entity["fraud"][:] = entity["legitimate"][:] = 0
        entity["fraud_spent"] = entity["legitimate_spent"] = entity["frauds"] = entity["run"] = 0
        entity["last_fraud"] = entity["last_legitimate"] = -NEVER
        entity["latest"], entity["used"] = time, 1
    entity["touched"] = max(now, time)


@inner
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


@inner
def _track_run(entity: Array, time: int, legitimate: int, fraud: int, doubt: int) -> None:
    """A run is the frauds since the latest transaction that counts as legitimate."""
    if fraud != 0 and time + doubt >= entity["last_legitimate"]:
        entity["run_start"] = min(time, int(entity["run_start"])) if _may_go_on(entity, doubt) else time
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
def _may_go_on(entity: Array, doubt: int) -> bool:
    """A run keeps its start while the transactions that broke it could still be reported."""
    return bool(
        entity["run"] or entity["last_fraud"] < entity["last_legitimate"] <= entity["last_fraud"] + doubt
    )


@inner
def _describe(entity: Array, time: int, amount: float, doubt: int, out: Array) -> None:
    fraud, legitimate = entity["fraud"], entity["legitimate"]
    out["fraud_rate_1d"] = fraud[_DAY] / (fraud[_DAY] + legitimate[_DAY] + PRIOR)
    out["fraud_rate_7d"] = fraud[_WEEK] / (fraud[_WEEK] + legitimate[_WEEK] + PRIOR)
    out["fraud_rate_30d"] = fraud[_MONTH] / (fraud[_MONTH] + legitimate[_MONTH] + PRIOR)
    out["legitimate_30d"], out["frauds_30d"] = legitimate[_MONTH], fraud[_MONTH]
    if entity["frauds"]:
        out["days_since_fraud"] = (time - entity["last_fraud"]) / DAY
    if legitimate[_MONTH] > 1e-3:
        out["amount_vs_legitimate"] = amount / max(entity["legitimate_spent"] / legitimate[_MONTH], 0.01)
    if fraud[_MONTH] > 1e-3:
        out["amount_vs_fraud"] = amount / max(entity["fraud_spent"] / fraud[_MONTH], 0.01)
    out["fraud_run"] = entity["run"]
    if _may_go_on(entity, doubt):
        out["fraud_run_days"] = (time - entity["run_start"]) / DAY
