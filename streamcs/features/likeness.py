"""How closely a transaction resembles the latest frauds, or the latest legitimate ones, of its entity."""

import numpy as np

from streamcs.columns.compiled import Array, compiled, inner
from streamcs.columns.table import ABSENT, Table
from streamcs.features.evidence import Queries, Updates, most_keys, subjects
from streamcs.features.group import Group, Wording, per_entity
from streamcs.features.plain_words import count_of
from streamcs.features.signature import differing, signature_words
from streamcs.intake.stream_time import IDLE_LIMIT
from streamcs.schema import Schema

_FRAUD = Wording(
    "it differs in {value} from a known fraud of this {entity}",
    count_of("field"),
    "this {entity} has no recent known fraud",
)
_LEGITIMATE = Wording(
    "it differs in {value} from this {entity}'s closest legitimate payment", count_of("field")
)
REMEMBERED = 8
# A row is the clock at its last change, how many signatures it holds, and those, newest first.
_TOUCHED, _HELD, _FIRST = range(3)


class Likeness(Group):
    """Keeps the last few signatures with each label, and gives the fewest fields that differ from one."""

    def __init__(self, schema: Schema) -> None:
        # One plain array, so that a single compiled loop serves every width.
        row = np.dtype([("words", "<i8", (_FIRST + REMEMBERED * signature_words(schema),))])

        def tables(count: int) -> list[Table]:
            return [Table(row, most_keys(schema, subject), _touched) for subject in range(count)]

        self._frauds = tables(len(subjects(schema).titles))
        self._legitimate = tables(len(schema.entities))
        self.tables = {f"frauds.{subject}": table for subject, table in enumerate(self._frauds)}
        self.tables |= {f"legitimate.{subject}": table for subject, table in enumerate(self._legitimate)}

    @classmethod
    def features(cls, schema: Schema) -> dict[str, Wording]:
        frauds = per_entity(subjects(schema).titles, {"unlike_fraud": _FRAUD})
        return frauds | per_entity(schema.titles, {"unlike_legitimate": _LEGITIMATE})

    def look_up(
        self, update_keys: list[Array], updates: Updates, query_keys: list[Array], queries: Queries
    ) -> list[Array]:
        """Apply the updates, and return a column for each table."""
        horizon = updates.clock[0] - IDLE_LIMIT
        features = []
        for tables, change in ((self._frauds, updates.fraud), (self._legitimate, updates.legitimate)):
            for subject, table in enumerate(tables):
                changed_keys = update_keys[subject] * (change != 0)
                update_slots = table.find_or_add(changed_keys, lambda rows: _touched(rows) >= horizon)
                query_slots = table.find(query_keys[subject])
                rows = table.rows["words"]
                features.append(_interleave(rows, update_slots, updates, change, query_slots, queries))
        return features


def _touched(rows: Array) -> Array:
    return np.asarray(rows["words"][:, _TOUCHED])


@compiled
def _interleave(
    rows: Array, update_slots: Array, updates: Updates, change: Array, query_slots: Array, queries: Queries
) -> Array:
    """Answer each query after the updates that it may see, and apply the remaining updates at the end."""
    distances = np.full((len(query_slots), 1), np.nan, np.float32)
    signatures = updates.signature
    time = updates.time
    clock = updates.clock
    applied = 0
    for query in range(len(query_slots) + 1):
        is_query = query < len(query_slots)
        updates_due = queries.updates_seen[query] if is_query else len(update_slots)
        while applied < updates_due:
            slot = update_slots[applied]
            if slot != ABSENT:
                _update(rows, slot, signatures, applied, change[applied], time[applied], clock[applied + 1])
            applied += 1
        slot = query_slots[query] if is_query else ABSENT
        if slot != ABSENT and rows[slot, _HELD] and rows[slot, _TOUCHED] >= clock[applied] - IDLE_LIMIT:
            distances[query, 0] = _nearest(rows, slot, queries.signature, query)[0]
    return distances


@inner
def _update(rows: Array, slot: int, signatures: Array, row: int, change: int, time: int, now: int) -> None:
    """Remember this row's signature or, if its label was taken back, forget it."""
    words = signatures.shape[1]
    if rows[slot, _TOUCHED] < now - IDLE_LIMIT:
        rows[slot, _HELD] = 0
    rows[slot, _TOUCHED] = max(now, time)
    held = rows[slot, _HELD]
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
    words = signatures.shape[1]
    nearest = (1 << 30, 0)
    for start in range(_FIRST, _FIRST + rows[slot, _HELD] * words, words):
        distance = 0
        for word in range(words):
            distance += differing(np.uint64(rows[slot, start + word]), signatures[row, word])
        if distance < nearest[0]:
            nearest = (distance, start)
    return nearest
