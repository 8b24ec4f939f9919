"""What each release stored still opens and means the same, and what it named still exists."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import pandas as pd
import pytest

from streamcs.columns.batches import Examples
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.featuriser import layout_of
from streamcs.labelling.labeller import Labeller
from streamcs.learning.trainer import Trainer
from streamcs.schema import Schema
from streamcs.scoring.scorer import Scorer
from tests.golden.write import corrections, public_names
from tests.samples import parse
from workers.kafka.blobs import Blob
from workers.messages.stored_batches import DECISIONS, EVIDENCE, EXAMPLES
from workers.models.bundle import read_bundle
from workers.models.catalog import MANIFEST
from workers.services.checkpoints import SNAPSHOT
from workers.services.labeller import LabellerCheckpoint
from workers.services.scorer import ScorerCheckpoint
from workers.settings.loading import load_settings


@pytest.fixture(params=["0.1", "0.2"])
def stored(request):
    folder = Path(__file__).parent / request.param
    settings = load_settings({}, folder / "streamcs.toml")
    schema = Schema.of(settings)

    def read(name):
        return (folder / name).read_bytes()

    def restored(stage, name, *more):
        stage.load(SNAPSHOT.unpack(read(f"{name}.snapshot"))[1], *more)
        return stage

    return SimpleNamespace(folder=folder, settings=settings, schema=schema, read=read, restored=restored)


def assert_same(batch, other):
    for name, column in batch.arrays().items():
        if isinstance(column, np.ndarray) and column.dtype.kind == "f":
            np.testing.assert_allclose(column, getattr(other, name), rtol=1e-6)
        elif name != "origin":
            np.testing.assert_array_equal(column, getattr(other, name))


def test_a_scorer_carries_on_with_the_same_decisions(stored):
    schema, settings = stored.schema, stored.settings
    ensemble = Ensemble({"": Member.unpack(stored.read("member"))}, layout_of(schema), "")
    scorer, risk = (
        stored.restored(Scorer(schema, settings), "scorer"),
        stored.restored(EntityRisk(schema), "risk"),
    )
    rows = parse(pd.read_csv(stored.folder / "next.csv"), settings)
    stamp, logged = DECISIONS.unpack(stored.read("next.batch"), schema)
    assert (stamp.evidence_offset, stamp.cost) == (7, 20) and np.ptp(logged.probability) > 0
    assert_same(scorer.score(rows, ensemble, risk, rows.time), logged)


def test_a_labeller_carries_on_with_the_same_examples_and_evidence(stored):
    labeller = stored.restored(
        Labeller(stored.schema, replace(stored.settings, maturity=stored.settings.label_delay)), "labeller"
    )
    pending = DECISIONS.unpack(stored.read("pending.batch"), stored.schema)[1]
    evidence = labeller.mature(pending)
    # The first release taught a decision when it was mature. Later ones need a label to say more.
    examples = labeller.feed.take(None) or corrections(labeller, pending)
    examples = Examples.concat(examples)
    assert len(examples) > 5
    assert_same(examples, EXAMPLES.unpack(stored.read("examples.batch"), stored.schema)[1])
    assert_same(evidence, EVIDENCE.unpack(stored.read("evidence.batch"), stored.schema)[1])


def test_a_trainer_carries_on_with_its_chunk_and_its_memory(stored):
    manifest, members = read_bundle(stored.read("export"), layout_of(stored.schema))
    trainer = stored.restored(Trainer(layout_of(stored.schema), stored.settings), "trainer", members)
    assert trainer.chunks == 1 and trainer.fill > 0 and trainer.ensemble.version == manifest.version
    examples = EXAMPLES.unpack(stored.read("examples.batch"), stored.schema)[1]
    rows = Examples.settled(
        examples.numbers, examples.categories, examples.amount, examples.fraud, examples.at
    )
    (trained,) = trainer.add(rows[np.arange(trainer.room) % len(rows)])
    assert not trained.hold and len(trainer.memory) == 400
    informative = (trainer.memory.fraud | (trainer.memory.reported > 0.01)).sum()
    assert [member.header.rows for member in trainer.members.values()] == [informative]


def test_the_manifest_and_the_checkpoints_open_whole(stored):
    manifest, _ = MANIFEST.unpack(stored.read("manifest"))
    assert (manifest.epoch, manifest.rows, manifest.offsets) == (4, 200, [(5, 6)])
    assert manifest.members == {manifest.version: Blob("key", 1, 2, 3)}
    for role, kind in (("scorer", ScorerCheckpoint), ("labeller", LabellerCheckpoint)):
        text = stored.read(f"{role}-checkpoint.json")
        again = json.loads(msgspec.json.decode(text, type=kind).text())
        for name, value in json.loads(text).items():  # a list may have gained items at its end
            assert value == (again[name][: len(value)] if isinstance(value, list) else again[name])


def test_no_public_name_is_gone(stored):
    assert set(stored.read("public-names.txt").decode().splitlines()) <= set(public_names())
