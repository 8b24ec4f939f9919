"""How closely a transaction resembles the latest frauds, or the latest legitimate ones, of its entity."""

from itertools import chain

import numpy as np

from streamcs.columns.compiled import Array, compiled, inner
from streamcs.columns.table import ABSENT, Table
from streamcs.features.evidence import Asked, Told, most_keys, subjects
from streamcs.features.group import Group, Wording, per_entity
from streamcs.features.signature import differing, signature_words
from streamcs.features.stream_time import IDLE_LIMIT
from streamcs.schema import Schema

_FRAUD = Wording(
    "about {value:.0f} fields differ from a known fraud of this {entity}",
    "this {entity} has no recent known fraud",
)
_LEGITIMATE = Wording("about {value:.0f} fields differ from this {entity}'s closest legitimate payment")
REMEMBERED = 8
# A row is the clock at its last change, how many signatures it holds, and those, newest first.
_TOUCHED, _HELD, _FIRST = range(3)


class Likeness(Group):
    """Keeps the last few signatures of each verdict, and gives the fewest fields that differ from one."""

    def __init__(self, schema: Schema) -> None:
        # One plain array, so that a single compiled loop serves every width.
        row = np.dtype([("words", "<i8", (_FIRST + REMEMBERED * signature_words(schema),))])
        self.tables = {
            f"{verdict}.{at}": Table(row, most_keys(schema, at), lambda rows: rows["words"][:, _TOUCHED])
            for verdict, count in (
                ("frauds", sum(map(len, subjects(schema)))),
                ("legitimate", len(schema.entities)),
            )
            for at in range(count)
        }

    @classmethod
    def features(cls, schema: Schema) -> dict[str, Wording]:
        frauds = per_entity(chain(*subjects(schema)), {"unlike_fraud": _FRAUD})
        return frauds | per_entity(schema.titles, {"unlike_legitimate": _LEGITIMATE})

    def look_up(self, their_keys: list[Array], told: Told, keys: list[Array], asked: Asked) -> list[Array]:
        features, horizon = [], told.clock[0] - IDLE_LIMIT
        for name, table in self.tables.items():
            verdict, at = name.split(".")
            change = told.fraud if verdict == "frauds" else told.legitimate
            changed = their_keys[int(at)] * (change != 0)
            taught = table.find_or_add(changed, lambda rows: rows["words"][:, _TOUCHED] >= horizon)
            features.append(
                _compare(table.rows["words"], taught, told, change, table.find(keys[int(at)]), asked)
            )
        return features


@compiled
def _compare(rows: Array, taught: Array, told: Told, change: Array, slots: Array, asked: Asked) -> Array:
    fewest, done = np.full((len(slots), 1), np.nan, np.float32), 0
    signatures, time, clock = told.signature, told.time, told.clock
    for row in range(len(slots) + 1):
        while done < (asked.known[row] if row < len(slots) else len(taught)):
            if taught[done] != ABSENT:
                _update(rows, taught[done], signatures, done, change[done], time[done], clock[done + 1])
            done += 1
        slot = slots[row] if row < len(slots) else ABSENT
        if slot != ABSENT and rows[slot, _HELD] and rows[slot, _TOUCHED] >= clock[done] - IDLE_LIMIT:
            fewest[row, 0] = _nearest(rows, slot, asked.signature, row)[0]
    return fewest


@inner
def _update(rows: Array, slot: int, signatures: Array, row: int, change: int, time: int, now: int) -> None:
    words = signatures.shape[1]
    if rows[slot, _TOUCHED] < now - IDLE_LIMIT:
        rows[slot, _HELD] = 0
    rows[slot, _TOUCHED], held = max(now, time), rows[slot, _HELD]
    if change > 0:
        for at in range(rows.shape[1] - 1, _FIRST + words - 1, -1):
            rows[slot, at] = rows[slot, at - words]
        for word in range(words):
            rows[slot, _FIRST + word] = signatures[row, word]
        rows[slot, _HELD] = min(held + 1, REMEMBERED)
    elif held:
        distance, start = _nearest(rows, slot, signatures, row)
        if not distance:
            for at in range(start, rows.shape[1] - words):
                rows[slot, at] = rows[slot, at + words]
            rows[slot, _HELD] = held - 1


@inner
def _nearest(rows: Array, slot: int, signatures: Array, row: int) -> tuple[int, int]:
    """The distance to the nearest remembered signature, and where that one starts."""
    words, best = signatures.shape[1], (1 << 30, 0)
    for start in range(_FIRST, _FIRST + rows[slot, _HELD] * words, words):
        distance = 0
        for word in range(words):
            distance += differing(np.uint64(rows[slot, start + word]), signatures[row, word])
        if distance < best[0]:
            best = (distance, start)
    return best
