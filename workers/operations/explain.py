"""Finds a past decision, and works its reasons out again from the members that made it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamcs.backtesting.run import Inputs, Outputs, run_backtest
from streamcs.columns.units import iso
from streamcs.engine.engine import Scored
from streamcs.engine.state import State
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.reasons import Explainer
from streamcs.features.featuriser import layout_of
from streamcs.intake.masks import Masks
from streamcs.progress import Progress
from streamcs.reading.values.text import as_key
from streamcs.records.decisions import Decisions
from streamcs.schema import Schema
from streamcs.scoring.narration import Narrator
from streamcs.settings import Settings

from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.reader import Reader
from ..kafka.records import Record
from ..messages.alerts import scores
from ..messages.stored_batches import DECISIONS
from ..models.past_ensembles import stored_ensemble
from ..models.store import Store

_REASONS_FOR = 10
_REASONS_AGAINST = 3

Description = dict[str, Any]  # of one decision, as `explain --json` prints it


def in_log(cluster: Cluster, id: str) -> Iterator[Description]:
    """Each decision on this id in the decision log. The whole log is scanned."""
    features = FeatureSets(cluster)
    store = Store(cluster)
    store.refresh()
    id_hash = _hash(id, features.schema)
    for records in Reader(cluster, cluster.topics.decisions).read_all():
        for record in records:
            if record.value and id_hash.to_bytes(8, "little") in record.value:  # far cheaper than unpacking
                yield from _in_message(record, id_hash, features, store)


def in_state(path: Path, changes: Mapping[str, Any], id: str) -> Iterator[Description]:
    """Each decision on this id in a saved state."""
    state = State.load(path, changes)
    for decision, ensemble in state.decisions_of(_hash(id, state.schema)):
        yield _describe(decision, state.schema, ensemble.version, ensemble, raw_fields={})


def in_files(
    files: list[Path], settings: Settings, id: str, progress: Progress, **inputs: Any
) -> list[Description]:
    """Each decision on this id in a backtest of the files."""
    found = []
    masks = Masks(settings)

    def watch(scored: Scored, schema: Schema) -> None:
        rows = np.flatnonzero(scored.decisions.id_hash == _hash(id, schema))
        if not len(rows):
            return
        ensemble = scored.ensemble
        shown = masks.shown(scored.transactions.source, rows)
        for decision, raw_fields in zip(scored.decisions[rows].pieces(1), shown, strict=True):
            found.append(_describe(decision, schema, ensemble.version, ensemble, raw_fields))

    run_backtest(Inputs(files, **inputs), settings, progress, Outputs(watcher=watch))
    return found


def _hash(id: str, schema: Schema) -> int:
    return int(schema.hasher(as_key(pa.array([id])))[0])


def _in_message(record: Record, id_hash: int, features: FeatureSets, store: Store) -> Iterator[Description]:
    """A decision is described with the features that it was made with, which may not be today's."""
    stamp, _ = DECISIONS.format.unpack(record.value)
    schema = features.find(stamp.fingerprint) or features.schema
    _, decisions = DECISIONS.unpack(record.value, schema)
    for decision in decisions[decisions.id_hash == id_hash].pieces(1):
        ensemble = stored_ensemble(stamp.ensemble, schema, features, store)
        description = _describe(decision, schema, stamp.ensemble, ensemble, raw_fields={})
        description["partition"] = record.partition
        description["rules_version"] = stamp.rules
        description["offset"] = decision.offset.item()
        yield description


def _describe(
    decision: Decisions,
    schema: Schema,
    version: str,
    ensemble: Ensemble | None,
    raw_fields: Mapping[str, Any],
) -> Description:
    why = "No member of that time is kept."
    if ensemble:
        (why,) = Narrator(schema).sentences(decision, ensemble, [raw_fields])
    (score,) = scores(decision, version)
    description: Description = msgspec.to_builtins(score) | {
        "scored_at": iso(decision.scored_at.item()),
        "fee": round(decision.exposure.item() - max(0, decision.amount.item()), 6),
        "features": dict(zip(layout_of(schema).numbers, decision.numbers[0].tolist(), strict=True)),
        "chance": decision.chance.item(),
        "rules_hit": decision.rule_hits().rule.to_pylist(),
        "why": why,
        "members": {},
        "reasons": [],
    }
    if not ensemble or not ensemble.members:
        return description

    for name, member in ensemble.members.items():
        alone = Ensemble({name: member}, ensemble.layout, name)
        description["members"][name] = alone.probability(decision).item()
    explainer = Explainer(schema)
    (raising,) = explainer.explain(ensemble, decision, [raw_fields], _REASONS_FOR, raising=True)
    (lowering,) = explainer.explain(ensemble, decision, [raw_fields], _REASONS_AGAINST, raising=False)
    description |= msgspec.to_builtins(raising)
    description["held_down_by"] = msgspec.to_builtins(lowering.reasons)
    return description
