"""Runs the groups that learn from labels. Every scorer builds the same tables from the same evidence."""

from collections.abc import Mapping
from datetime import timedelta

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.units import micros
from streamcs.features.evidence import QUIET_WEEK, Queries, Updates, keys_of
from streamcs.features.fraud_rates import Risk
from streamcs.features.likeness import Likeness
from streamcs.features.links import LinkedFrauds
from streamcs.features.signature import signature_words
from streamcs.intake.stream_time import StreamClock
from streamcs.records.evidence import Evidence
from streamcs.schema import Schema

GROUPS: tuple[type[Risk | Likeness | LinkedFrauds], ...] = (Risk, Likeness, LinkedFrauds)


def no_evidence(schema: Schema) -> Evidence:
    return Evidence(
        entities=np.empty((0, len(schema.entities)), np.uint64),
        signature=np.empty((0, signature_words(schema)), np.uint64),
        time=np.empty(0, np.int64),
        amount=np.empty(0),
        legitimate=np.empty(0, np.int8),
        fraud=np.empty(0, np.int8),
        at=np.empty(0, np.int64),
    )


class EntityRisk:
    """What the labels so far say of every entity."""

    def __init__(self, schema: Schema, maturity: timedelta = timedelta(0)) -> None:
        self._schema = schema
        self._clock = StreamClock()
        self._presumed_for = max(0, micros(maturity) - QUIET_WEEK)
        self._groups = [group(schema) for group in GROUPS]
        self._tables = {name: table for group in self._groups for name, table in group.tables.items()}
        self._no_evidence = no_evidence(schema)

    def __len__(self) -> int:
        return sum(table.size for table in self._tables.values())

    def learn(self, evidence: Evidence) -> None:
        no_rows = self._no_evidence
        self.look_up(no_rows.entities, no_rows.signature, no_rows.time, no_rows.amount, evidence)

    def look_up(
        self, entities: Array, signature: Array, time: Array, amount: Array, evidence: Evidence | None = None
    ) -> list[Array]:
        """The groups' columns for some transactions. Each sees the `evidence` that came before its time."""
        evidence = evidence or self._no_evidence
        clock_before = self._clock.now
        evidence_time, clock = self._clock.advance(evidence.time)
        updates = Updates(
            time=evidence_time,
            amount=np.maximum(evidence.amount, 0),
            signature=evidence.signature,
            legitimate=evidence.legitimate,
            fraud=evidence.fraud,
            clock=np.append(clock_before, clock),
            presumed_for=self._presumed_for,
        )
        queries = Queries(time, np.maximum(amount, 0), signature, np.searchsorted(evidence.at, time))
        update_keys = keys_of(self._schema, evidence.entities, evidence.amount, has_pair=evidence.fraud != 0)
        query_keys = keys_of(self._schema, entities, amount, has_pair=np.True_)
        columns = []
        for group in self._groups:
            columns += group.look_up(update_keys, updates, query_keys, queries)
        return columns

    def arrays(self) -> dict[str, Array]:
        arrays = {"clock": self._clock.state}
        for name, table in self._tables.items():
            arrays |= nest(name, table.arrays())
        return arrays

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._clock.state = arrays["clock"].copy()
        for name, table in self._tables.items():
            table.load(part(name, arrays))
