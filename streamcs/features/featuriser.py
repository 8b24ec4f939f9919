"""Lists the groups, and lays their columns side by side."""

from dataclasses import replace
from functools import lru_cache
from hashlib import sha256

import msgspec
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.features import entity_risk
from streamcs.features.activity import Activity
from streamcs.features.fields import Fields
from streamcs.features.group import Group, Wording
from streamcs.features.signature import signatures
from streamcs.features.velocity import Velocity
from streamcs.records.evidence import Evidence
from streamcs.records.transactions import Features, Transactions
from streamcs.schema import Layout, Schema

GROUPS: tuple[type[Group], ...] = (Fields, Velocity, *entity_risk.GROUPS, Activity)


def wordings(schema: Schema) -> dict[str, Wording]:
    return {name: wording for group in GROUPS for name, wording in group.features(schema).items()}


@lru_cache(16)
def layout_of(schema: Schema) -> Layout:
    numbers = tuple(name for group in GROUPS for name in group.features(schema))
    hash_check = schema.hasher.one("streamcs")
    versions = tuple((group.__name__, group.version) for group in GROUPS)
    described = [numbers, schema.categories, hash_check, *(pair for pair in versions if pair[1] > 1)]
    fingerprint = sha256(msgspec.json.encode(described)).hexdigest()[:16]
    fields, identities = 1 + len(schema.numbers), frozenset().union(*schema.entities)
    first = layout_of(replace(schema, has_activity=False)).fingerprint if schema.has_activity else fingerprint
    return Layout(
        numbers, schema.categories, fields, fingerprint, f"{hash_check:x}"[:8], versions, identities, first
    )


class Featuriser:
    """Holds one partition's velocity. Entity risk is shared, so it is passed in.

    So are the columns of `activity`, unless this partition is the only one.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema, self.velocity, self.activity = schema, Velocity(schema), Activity(schema)

    def featurise(
        self,
        rows: Transactions,
        time: Array,
        velocity: list[Array],
        risk: entity_risk.EntityRisk,
        arriving: Evidence | None = None,
        activity: Array | None = None,
    ) -> Features:
        own = Features(Fields.of(rows), rows.categories)
        learned = risk.look_up(rows.entities, signatures(own, self._schema), time, rows.amount, arriving)
        if activity is None:
            activity = self.activity.observe(rows.entities, time, rows.amount)
        return own.having(numbers=np.hstack([own.numbers, *velocity, *learned, activity]))
