"""Lists the groups of features, and lays their columns side by side.

To add a kind of feature, write a `Group` in a module of its own, put it at the end of GROUPS, and add its
columns in `Featuriser.featurise`. One that learns from labels goes in `entity_risk.GROUPS` instead.
A count or sum over an entity's history goes in `velocity.py`, whose tables the scorer already saves.

Stored feature sets must keep their fingerprints, so give a new feature a switch in the schema that is off for
them, as `has_activity` is. One that needs no history is better made as a derived field, which needs none.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256

import msgspec

from streamcs.columns.compiled import Array
from streamcs.columns.matrices import side_by_side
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
    """How to put each numeric feature into words, by its name."""
    return {name: wording for group in GROUPS for name, wording in group.features(schema).items()}


@lru_cache(16)
def layout_of(schema: Schema) -> Layout:
    """The names of the feature columns, and the fingerprint by which stored things refer to them."""
    numbers = tuple(name for group in GROUPS for name in group.features(schema))
    hash_check = schema.hasher.one("streamcs")
    versions = tuple((group.__name__, group.version) for group in GROUPS)
    raised_versions = [(name, version) for name, version in versions if version > 1]
    description = msgspec.json.encode([numbers, schema.categories, hash_check, *raised_versions])
    fingerprint = sha256(description).hexdigest()[:16]
    first_release = fingerprint
    if schema.has_activity:
        first_release = layout_of(replace(schema, has_activity=False)).fingerprint
    return Layout(
        numbers=numbers,
        categories=schema.categories,
        fields=1 + len(schema.numbers),
        fingerprint=fingerprint,
        hash_check=f"{hash_check:x}"[:8],
        versions=versions,
        first_release=first_release,
    )


class Featuriser:
    """Holds one partition's histories. Entity risk is shared by all partitions, so it is passed in."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.velocity = Velocity(schema)
        self.activity = Activity(schema)

    def featurise(
        self,
        rows: Transactions,
        time: Array,
        velocity: list[Array],
        risk: entity_risk.EntityRisk,
        evidence: Evidence | None = None,
        activity: Callable[[], Array] | None = None,
    ) -> Features:
        """All the features of these transactions, in the order of GROUPS.

        `velocity` is given, since a batch can span partitions. If there are other scorers, `activity` gives
        that group. It is called last, as it has to wait for the broker.
        """
        own = Features(Fields.of(rows), rows.categories)
        from_labels = risk.look_up(rows.entities, signatures(own, self._schema), time, rows.amount, evidence)
        shared = activity() if activity else self.activity.observe(rows.entities, time, rows.amount)
        return own.having(numbers=side_by_side([own.numbers, *velocity, *from_labels, shared]))
