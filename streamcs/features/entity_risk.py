"""Runs the groups that learn from labels. Every scorer holds the same one, built from the same evidence."""

from collections.abc import Mapping
from datetime import timedelta

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.units import micros
from streamcs.features.evidence import QUIET_WEEK, Asked, Told, keys_of
from streamcs.features.fraud_rates import Risk
from streamcs.features.likeness import Likeness
from streamcs.features.signature import signature_words
from streamcs.features.stream_time import Clock
from streamcs.records.evidence import Evidence
from streamcs.schema import Schema

GROUPS: tuple[type[Risk | Likeness], ...] = (Risk, Likeness)


class EntityRisk:
    def __init__(self, schema: Schema, maturity: timedelta = timedelta(0)) -> None:
        self._schema, self._clock, self._doubt = schema, Clock(), max(0, micros(maturity) - QUIET_WEEK)
        self._groups = [group(schema) for group in GROUPS]
        self._tables = {name: table for group in self._groups for name, table in group.tables.items()}
        hashes = [
            np.empty((0, width), np.uint64) for width in (len(schema.entities), signature_words(schema))
        ]
        times, signs = np.empty(0, np.int64), np.empty(0, np.int8)
        self.no_evidence = Evidence(hashes[0], hashes[1], times, np.empty(0), signs, signs, times)

    def __len__(self) -> int:
        return sum(table.size for table in self._tables.values())

    def learn(self, evidence: Evidence) -> None:
        nothing = self.no_evidence
        self.look_up(nothing.entities, nothing.signature, nothing.time, nothing.amount, evidence)

    def look_up(
        self, entities: Array, signature: Array, time: Array, amount: Array, arriving: Evidence | None = None
    ) -> list[Array]:
        """Each group's columns. Of `arriving`, a row sees what was known before its time."""
        news, start = arriving or self.no_evidence, self._clock.now
        when, clock = self._clock.advance(news.time)
        clock = np.append(start, clock)
        told = Told(
            when, np.maximum(news.amount, 0), news.signature, news.legitimate, news.fraud, clock, self._doubt
        )
        asked = Asked(time, np.maximum(amount, 0), signature, np.searchsorted(news.at, time))
        their_keys = keys_of(self._schema, news.entities, news.amount, news.fraud != 0)
        keys = keys_of(self._schema, entities, amount, np.True_)
        return [some for group in self._groups for some in group.look_up(their_keys, told, keys, asked)]

    def arrays(self) -> dict[str, Array]:
        arrays = {"clock": self._clock.state}
        for name, table in self._tables.items():
            arrays |= nest(name, table.arrays())
        return arrays

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._clock.state = arrays["clock"].copy()
        for name, table in self._tables.items():
            table.load(part(name, arrays))
