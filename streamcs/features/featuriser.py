"""Lists the groups, and lays their columns side by side."""

from functools import lru_cache
from hashlib import sha256

import msgspec
import numpy as np

from streamcs.columns.batches import Evidence, Features, Transactions
from streamcs.columns.compiled import Array
from streamcs.features import entity_risk
from streamcs.features.fields import Fields
from streamcs.features.group import Group, Wording
from streamcs.features.signature import signatures
from streamcs.features.velocity import Velocity
from streamcs.schema import Layout, Schema

GROUPS: tuple[type[Group], ...] = (Fields, Velocity, *entity_risk.GROUPS)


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
    return Layout(
        numbers, schema.categories, fields, fingerprint, f"{hash_check:x}"[:8], versions, identities
    )


class Featuriser:
    """Holds one partition's velocity. Entity risk is shared, so it is passed in."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self.velocity = schema, Velocity(schema)

    def featurise(
        self, rows: Transactions, time: Array, risk: entity_risk.EntityRisk, arriving: Evidence | None = None
    ) -> Features:
        own = Features(Fields.of(rows), rows.categories)
        velocity = self.velocity.observe(rows.entities, time, rows.amount)
        learned = risk.look_up(rows.entities, signatures(own, self._schema), time, rows.amount, arriving)
        return own.having(numbers=np.hstack([own.numbers, *velocity, *learned]))
