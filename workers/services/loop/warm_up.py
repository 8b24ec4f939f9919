"""Runs every compiled loop once, so that no live transaction waits for the compiler."""

import json
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import scipy.special  # noqa: F401  (the stages import it when they first need it)

from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.featuriser import layout_of
from streamcs.intake.intake import Intake
from streamcs.labelling.labeller import Labeller
from streamcs.learning import boosting
from streamcs.reading.files.json_records import RecordDecoder
from streamcs.records.decisions import Decisions
from streamcs.schema import Schema
from streamcs.scoring.retries import RecentPayments, Tries, retry_keys
from streamcs.scoring.scorer import Scorer
from streamcs.settings import Settings
from streamcs.watching import search
from streamcs.watching.watcher import Watcher

from ...cases import blocks
from ...kafka import bulk, record_batches

_is_warm = False


def warm_up(beat: Callable[[], None] = lambda: None) -> None:
    """Compile or load every loop, unless this process, or the one that it was forked from, has."""
    global _is_warm
    if _is_warm:
        return
    warm_up_stages(beat)
    blocks.compile_loops()
    record_batches.compile_loops()
    bulk.compile_loops()
    _is_warm = True


def warm_up_stages(beat: Callable[[], None]) -> None:
    """The types of their loops do not depend on the schema, so a small one serves for all."""
    settings = Settings(entity=("card", "shop"), categories=("shop",))
    schema = Schema.of(settings)
    intake = Intake(schema, settings)
    ensemble = Ensemble({}, layout_of(schema), "")
    scorer = Scorer(schema, settings)
    entity_risk = EntityRisk(schema)
    labeller = Labeller(schema, settings)
    for rows in (1, 3):  # a single row's arrays can have another layout, and so another compilation
        record = {"time": 1, "amount": 1e9, "card": "c", "shop": "s"}
        values = pa.array([json.dumps(record | {"id": f"{rows}{row}"}).encode() for row in range(rows)])
        decoded = RecordDecoder(intake.fields).decode(values)
        transactions, _ = intake.transactions(decoded.fields, decoded.rows, labelled=False)
        beat()
        decisions = scorer.score(transactions, ensemble, entity_risk, np.ones(rows, np.int64))
        beat()
        ensemble.contributions(decisions)
        scorer.replay(decisions)
        retry_keys(transactions, schema)
        RecentPayments(schema).remember(Tries.about(decisions, schema))
        labeller.record(decisions, scorer.policy.prices, 0)
        entity_risk.learn(labeller.mature(decisions))
        beat()
    _watch(decisions, schema, settings)
    beat()
    boosting.compile_loops()
    beat()


def _watch(decisions: Decisions, schema: Schema, settings: Settings) -> None:
    Watcher(schema, settings).watch(decisions, lambda row: {})
    search.compile_loops()
