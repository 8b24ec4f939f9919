"""Finds a past decision, and works its reasons out again from the members that made it.

Each of the three sources imports what only it needs, since imports are most of this command's time.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import pyarrow as pa

from streamcs.columns.compiled import Array
from streamcs.columns.units import iso
from streamcs.engine.engine import Scored
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.reasons import Explainer
from streamcs.features.featuriser import layout_of
from streamcs.intake.masks import Masks
from streamcs.labelling.cases import CASE
from streamcs.progress import Progress
from streamcs.reading.values.text import as_key
from streamcs.records.decisions import RAW_FIELDS, Decisions
from streamcs.records.labels import Label, StepUp
from streamcs.records.standing_label import label_that_stands
from streamcs.schema import Schema
from streamcs.scoring.narration import Narrator
from streamcs.scoring.raw_fields import RawFields
from streamcs.settings import Settings
from streamcs.store.state_file import StateFile

from ..messages.alerts import scores

if TYPE_CHECKING:
    from ..feature_sets import FeatureSets
    from ..kafka.cluster import Cluster
    from ..kafka.records import Record
    from ..models.store import Store

_REASONS_FOR = 10
_REASONS_AGAINST = 3

Description = dict[str, Any]  # of one decision, as `explain --json` prints it


def in_log(cluster: "Cluster", id: str) -> Iterator[Description]:
    """The decisions on this id in the decision log."""
    from ..feature_sets import FeatureSets
    from ..models.store import Store
    from .find_case import CaseFinder

    features = FeatureSets(cluster)
    store = Store(cluster)
    store.refresh()
    id_hash = _hash(id, features.schema)
    messages, case = CaseFinder(cluster, features).find(id_hash)
    found = (one for message in messages for one in _in_message(message, id_hash, features, store))
    return _as_corrected(found, case)


def _as_corrected(found: Iterable[tuple[bool, Description]], case: Array) -> Iterator[Description]:
    """`found` says of each whether it is a correction, to which the decision that it corrects gives way."""
    descriptions: list[Description] = []
    for is_correction, description in found:
        if is_correction:
            descriptions = [one for one in descriptions if not _are_of_one_payment(one, description)]
        descriptions.append(description | _what_is_known(case))
    return iter(descriptions)


def _are_of_one_payment(one: Description, other: Description) -> bool:
    return all(one[key] == other[key] for key in ("time", "amount"))


def in_state(path: Path, changes: Mapping[str, Any], id: str) -> Iterator[Description]:
    """Each decision on this id in a saved state."""
    state = StateFile(path).load(changes)
    ids = np.array([_hash(id, state.schema)], np.uint64)
    # A label that was read is shown, though it is dated after the last payment.
    expected = state.engine.take_expected()
    state.engine.labeller.label(expected[expected.id_hash == ids])
    case = state.engine.labeller.cases.get(ids)
    found = []
    for decisions, ensemble in state.past.with_ids(ids):
        for decision in decisions.pieces(1):
            description = _describe(decision, state.schema, ensemble.version, ensemble)
            found.append((decision.is_correction.item(), description))
    return _as_corrected(found, case)


def in_files(
    files: list[Path], settings: Settings, id: str, progress: Progress, **inputs: Any
) -> list[Description]:
    """Each decision on this id in a backtest of the files."""
    from streamcs.backtesting.run import BacktestInputs, BacktestOutputs, run_backtest

    found = []
    masks = Masks(settings)

    def watch(scored: Scored, schema: Schema) -> None:
        rows = np.flatnonzero(scored.decisions.id_hash == _hash(id, schema))
        if not len(rows):
            return
        names = RawFields(schema, settings).names
        for row, raw in zip(rows.tolist(), masks.shown(scored.transactions.source, rows), strict=True):
            shown = pa.array([[(name, raw[name]) for name in names]], RAW_FIELDS)
            decision = scored.decisions[row : row + 1].having(shown=shown)
            case = np.zeros(1, CASE)
            case["label"] = scored.transactions.label[row]
            found.append(
                _describe(decision, schema, scored.ensemble.version, scored.ensemble) | _what_is_known(case)
            )

    run_backtest(BacktestInputs(files, **inputs), settings, progress, BacktestOutputs(observer=watch))
    return found


def _what_is_known(case: Array) -> Description:
    """Its label, and the result of its step-up. Each is None until one comes."""
    label = Label(label_that_stands(case["label"]).item())
    result = StepUp(case["step_up"].item())
    return {"label": label.name.lower() if label else None, "step_up_result": result.word if result else None}


def _hash(id: str, schema: Schema) -> int:
    return int(schema.hasher(as_key(pa.array([id])))[0])


def _in_message(
    record: "Record", id_hash: int, features: "FeatureSets", store: "Store"
) -> Iterator[tuple[bool, Description]]:
    """Whether each is a correction, and its description, by the features that it was made with."""
    from ..messages.stored_batches import DECISIONS
    from ..models.store import stored_ensemble

    stamp, _ = DECISIONS.format.unpack(record.value)
    schema = features.find(stamp.fingerprint) or features.schema
    _, decisions = DECISIONS.unpack(record.value, schema)
    for decision in decisions[decisions.id_hash == id_hash].pieces(1):
        ensemble = stored_ensemble(stamp.ensemble, schema, features, store)
        description = _describe(decision, schema, stamp.ensemble, ensemble)
        description["partition"] = record.partition
        description["rules_version"] = stamp.rules
        description["offset"] = decision.offset.item()
        yield decision.is_correction.item(), description


def _describe(
    decision: Decisions,
    schema: Schema,
    version: str,
    ensemble: Ensemble | None,
) -> Description:
    (raw_fields,) = decision.raw_fields()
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
        "fields": raw_fields,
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
