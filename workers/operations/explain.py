"""Finds a past decision, and works its reasons out again from the members that made it."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from streamcs.backtesting.run import Inputs, Outputs, run_backtest
from streamcs.columns.hashing import Hasher
from streamcs.columns.units import iso
from streamcs.engine.engine import Scored
from streamcs.engine.state import State
from streamcs.ensemble.ensemble import COLD_START, Ensemble
from streamcs.ensemble.reasons import Explainer
from streamcs.errors import FormatError
from streamcs.features.featuriser import layout_of
from streamcs.progress import Progress
from streamcs.reading.values.text import as_key, rows_as_text
from streamcs.records.decisions import Decisions
from streamcs.schema import Schema
from streamcs.scoring.narration import Narrator
from streamcs.settings import Settings

from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.reader import Reader
from ..messages.alerts import scores
from ..messages.stored_batches import DECISIONS
from ..models.store import Store

_REASONS = 10


def in_log(cluster: Cluster, id: str) -> Iterator[dict[str, Any]]:
    """Each logged decision with this id. The whole log is scanned."""
    features, store, wanted = FeatureSets(cluster), Store(cluster), _hash(id, cluster.settings)
    store.refresh()
    for records in Reader(cluster, cluster.topics.decisions).read_all():
        for record in records:
            if record.value and wanted.to_bytes(8, "little") in record.value:  # far cheaper than unpacking
                schema = (
                    features.find(DECISIONS.format.unpack(record.value)[0].fingerprint) or features.schema
                )
                stamp, decisions = DECISIONS.unpack(record.value, schema)
                place = {"partition": record.partition, "rules_version": stamp.rules}
                for decision in decisions[decisions.id_hash == wanted].pieces(1):
                    ensemble = _stored_ensemble(stamp.ensemble, schema, features, store)
                    yield (
                        _describe(decision, schema, stamp.ensemble, ensemble)
                        | place
                        | {"offset": decision.offset.item()}
                    )


def in_state(path: Path, changes: Mapping[str, Any], id: str) -> Iterator[dict[str, Any]]:
    state = State.load(path, changes)
    for decision, ensemble in state.decisions_of(_hash(id, state.settings)):
        yield _describe(decision, state.schema, ensemble.version, ensemble)


def in_files(
    files: list[Path], settings: Settings, id: str, progress: Progress, **inputs: Any
) -> list[dict[str, Any]]:
    found, wanted = [], _hash(id, settings)

    def watch(scored: Scored, schema: Schema) -> None:
        transactions, decisions, ensemble = scored
        for row in (decisions.id_hash == wanted).nonzero()[0]:
            source = rows_as_text(transactions.source[row : row + 1])[0] if schema.categories else {}
            found.append(_describe(decisions[row : row + 1], schema, ensemble.version, ensemble, source))

    run_backtest(Inputs(files, **inputs), settings, progress, Outputs(watcher=watch))
    return found


def _hash(id: str, settings: Settings) -> int:
    return int(Hasher(settings.hash_key)(as_key(pa.array([id])))[0])


def _stored_ensemble(version: str, schema: Schema, features: FeatureSets, store: Store) -> Ensemble | None:
    """`schema` has the features that the decision was made with."""
    manifests = [store.catalog.find(one) for one in version.split("+")]
    with suppress(FormatError):
        if version != COLD_START and None not in manifests:
            members = ChainMap(*map(store.members, filter(None, manifests[::-1])))
            return Ensemble(
                {name: features.fitted(one, schema) for name, one in members.items()},
                layout_of(schema),
                version,
            )
    return None


def _describe(
    decision: Decisions,
    schema: Schema,
    version: str,
    ensemble: Ensemble | None,
    source: Mapping[str, Any] = {},
) -> dict[str, Any]:
    described = msgspec.to_builtins(next(scores(decision, version))) | {
        "scored_at": iso(decision.scored_at.item()),
        "fee": round(decision.exposure.item() - max(0, decision.amount.item()), 6),
        "features": dict(zip(layout_of(schema).numbers, decision.numbers[0].tolist(), strict=True)),
        "chance": decision.chance.item(),
        "rules_hit": decision.rule_hits().rule.to_pylist(),
        "why": Narrator(schema).sentences(decision, ensemble, [source])[0]
        if ensemble
        else "No member of that time is kept.",
        "members": {},
        "reasons": [],
    }
    if not ensemble or not ensemble.members:
        return dict(described)
    described["members"] = {
        name: Ensemble({name: member}, ensemble.layout, name).probability(decision).item()
        for name, member in ensemble.members.items()
    }
    (raised,), (lowered,) = (
        Explainer(schema).explain(ensemble, decision, [source], _REASONS, raising=raising)
        for raising in (True, False)
    )
    return dict(
        described | msgspec.to_builtins(raised) | {"held_down_by": msgspec.to_builtins(lowered.reasons[:3])}
    )
