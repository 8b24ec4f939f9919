"""Finds a past decision in the log, and works its reasons out again from the members that made it."""

from collections import ChainMap
from collections.abc import Iterator
from typing import Any

import msgspec
import pyarrow as pa

from streamcs.columns.batches import Decisions
from streamcs.columns.units import iso
from streamcs.ensemble.ensemble import COLD_START, Ensemble
from streamcs.ensemble.reasons import Explainer
from streamcs.errors import FormatError
from streamcs.features.featuriser import layout_of
from streamcs.reading.values.text import as_key
from streamcs.rules.hits import Hits
from streamcs.schema import Schema
from workers.feature_sets import FeatureSets
from workers.kafka.cluster import Cluster
from workers.kafka.reader import Reader
from workers.messages.alerts import scores
from workers.messages.stored_batches import DECISIONS, Stamp
from workers.models.store import Store

_REASONS = 10


def decisions_of(cluster: Cluster, id: str) -> Iterator[dict[str, Any]]:
    """Each logged decision with this id. The whole log is scanned."""
    features, store = FeatureSets(cluster), Store(cluster)
    store.refresh()
    (wanted,) = features.schema.hasher(as_key(pa.array([id])))
    for records in Reader(cluster, cluster.topics.decisions).read_all():
        for record in records:
            if record.value and wanted.tobytes() in record.value:  # far cheaper than unpacking
                schema = (
                    features.find(DECISIONS.format.unpack(record.value)[0].fingerprint) or features.schema
                )
                stamp, decisions = DECISIONS.unpack(record.value, schema)
                for decision in decisions[decisions.id_hash == wanted].pieces(1):
                    yield _describe(decision, stamp, record.partition, schema, features, store)


def _describe(
    decision: Decisions, stamp: Stamp, partition: int, schema: Schema, features: FeatureSets, store: Store
) -> dict[str, Any]:
    """`schema` has the features that the decision was made with."""
    described = msgspec.to_builtins(next(scores(decision, stamp.ensemble))) | {
        "partition": partition,
        "offset": decision.origin.item(),
        "scored_at": iso(decision.scored_at.item()),
        "features": dict(zip(layout_of(schema).numbers, decision.numbers[0].tolist(), strict=True)),
        "chance": decision.chance.item(),
        "rules_version": stamp.rules,
        "rules_hit": Hits.on(decision).rule.to_pylist(),
        "members": {},
        "reasons": [],
    }
    manifests = [store.catalog.find(version) for version in stamp.ensemble.split("+")]
    if stamp.ensemble == COLD_START or None in manifests:
        return dict(described)
    try:
        members = dict(ChainMap(*map(store.members, filter(None, manifests[::-1]))))
        members = {name: features.fitted(member, schema) for name, member in members.items()}
    except FormatError:
        return dict(described)
    described["members"] = {
        name: Ensemble({name: member}, layout_of(schema), name).probability(decision).item()
        for name, member in members.items()
    }
    ensemble = Ensemble(members, layout_of(schema), stamp.ensemble)
    (why,) = Explainer(schema).explain(ensemble, decision, [{}], _REASONS)
    return dict(described | msgspec.to_builtins(why))
