"""What each release stored still opens and means the same, and what it named still exists."""

import json
import pickle
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import pandas as pd
import pytest

import streamcs
from streamcs.columns.units import HOUR
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.featuriser import layout_of
from streamcs.features.shared_activity import SharedActivity
from streamcs.labelling.cases import CASE
from streamcs.labelling.labeller import Labeller
from streamcs.learning.trainer import Trainer
from streamcs.ledger.comparison import compared
from streamcs.ledger.side_ledger import SideLedger
from streamcs.policy.budget import SlotRequests
from streamcs.policy.prices import Prices
from streamcs.policy.shared_budget import SharedBudget
from streamcs.policy.what_if import with_effects
from streamcs.records.actions import Action
from streamcs.records.examples import Examples
from streamcs.records.labels import Label, Labels
from streamcs.rules.changes import PublishedRules
from streamcs.rules.facts import Vocabulary
from streamcs.rules.rule_file import RuleFile
from streamcs.schema import Schema
from streamcs.scoring.retries import RecentPayments, retry_keys
from streamcs.scoring.scorer import Scorer
from streamcs_workers.cases.archive import Segment, read_segment
from streamcs_workers.feature_sets import FEATURE_SET
from streamcs_workers.kafka.blobs import Blob
from streamcs_workers.kafka.group import Position
from streamcs_workers.messages.stored_batches import AGEING, DECISIONS, ENTITY_EVENTS, EVIDENCE, EXAMPLES
from streamcs_workers.models.bundle import read_bundle
from streamcs_workers.models.catalog import CHALLENGE, MANIFEST
from streamcs_workers.rules.parts import Assembler
from streamcs_workers.services.labeller.ageing_log import Stretch
from streamcs_workers.services.labeller.claims import CLAIM
from streamcs_workers.services.labeller.partition import LabellerCheckpoint
from streamcs_workers.services.loop.checkpoints import SNAPSHOT
from streamcs_workers.services.scorer.budget import SLOT_REQUESTS
from streamcs_workers.services.scorer.partition import ScorerCheckpoint
from streamcs_workers.settings.loading import load_settings
from tests.golden.write import corrections, public_names
from tests.golden.write_daily import day
from tests.samples import parse


@pytest.fixture(params=["0.1", "0.2", "0.3", "0.4"])
def stored(request):
    folder = Path(__file__).parent / request.param
    settings = load_settings({}, folder / "streamcs.toml")
    schema = replace(Schema.of(settings), has_activity=request.param != "0.1")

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
        elif name == "hits":
            assert [hits or [] for hits in column.to_pylist()] == [
                hits or [] for hits in other.hits.to_pylist()
            ]
        elif name not in ("offset", "side_values"):  # which no release before 0.4 kept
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
    assert (stamp.evidence_offset, stamp.prices.cost) == (7, 20) and np.ptp(logged.probability) > 0
    assert_same(scorer.score(rows, ensemble, risk, rows.time), logged)


def test_a_labeller_carries_on_with_the_same_examples_and_evidence(stored):
    labeller = stored.restored(
        Labeller(stored.schema, replace(stored.settings, maturity=stored.settings.label_delay)), "labeller"
    )
    pending = DECISIONS.unpack(stored.read("pending.batch"), stored.schema)[1]
    evidence = labeller.mature(pending)
    # The first release taught a decision when it was mature. Later ones need a label to say more.
    examples = labeller.take_examples() or corrections(labeller, pending)
    examples = Examples.concat(examples)
    assert len(examples) > 5
    expected = EXAMPLES.unpack(stored.read("examples.batch"), stored.schema)[1]
    if np.isnan(expected.probability).all():  # which examples have had only since version 3
        expected = expected.having(probability=examples.probability)
    assert_same(examples, expected)
    assert_same(evidence, EVIDENCE.unpack(stored.read("evidence.batch"), stored.schema)[1])


@pytest.mark.parametrize("stored", ["0.3", "0.4"], indirect=True)
def test_decisions_without_their_features_mature_to_the_same_evidence(stored):
    settings = replace(stored.settings, maturity=stored.settings.label_delay)
    labeller = stored.restored(Labeller(stored.schema, settings), "labeller")
    _, ageing = AGEING.unpack(stored.read("ageing.batch"), stored.schema)
    evidence = labeller.mature(ageing)
    assert len(evidence) > 5
    assert_same(evidence, EVIDENCE.unpack(stored.read("evidence.batch"), stored.schema)[1])
    stretches = msgspec.json.decode(stored.read("stretches.json"), type=list[Stretch])
    assert stretches == [Stretch(4, 5, Blob("key", 1, 2, 3))]


def test_a_label_for_a_case_of_the_first_release_reaches_its_entities_without_the_log():
    folder = Path(__file__).parent / "0.1"
    settings, stored = (
        load_settings({}, folder / "streamcs.toml"),
        SNAPSHOT.unpack((folder / "labeller.snapshot").read_bytes())[1],
    )
    labeller, again = (Labeller(Schema.of(settings), settings) for _ in range(2))
    labeller.load(stored), labeller.close(0), again.load(labeller.arrays())
    rows = np.flatnonzero((stored["stage"] > 0) & (stored["verdict"] != Label.FRAUD))
    at = stored["time"][rows]
    evidence = again.label(Labels(stored["key"][rows], np.full(len(rows), Label.FRAUD, np.int8), at, at))
    assert len(evidence) == len(rows) > 200 and evidence.fraud.all()
    for name in ("entities", "signature", "amount", "time"):
        np.testing.assert_array_equal(getattr(evidence, name), stored[name][rows])


@pytest.mark.parametrize("stored", ["0.2", "0.3", "0.4"], indirect=True)
def test_filed_cases_and_the_checkpoints_topic_open_whole(stored):
    labeller = stored.restored(Labeller(stored.schema, stored.settings), "labeller")
    ids, cases = read_segment(stored.read("cases.segment"))
    kept = labeller.cases.get(ids)
    same = [name for name in CASE.names if name not in ("stage", "label")]
    assert len(cases) > 200 and cases[same].tolist() == kept[same].tolist()
    assert CLAIM.unpack(stored.read("claim"))[1]["ids"].tolist() == ids[:3].tolist()
    assert msgspec.json.decode(stored.read("segments.json"), type=list[Segment]) == [
        Segment(1, "name", Blob("key", 1, 2, 3), 2, 3)
    ]
    assert msgspec.json.decode(stored.read("position.json"), type=Position) == (
        3,
        stored.read("scorer-checkpoint.json").decode(),
    )
    bare = replace(stored.schema, amount="", numbers=(), categories=(), entities=())
    assert FEATURE_SET.unpack(stored.read("feature-set"))[0].as_schema(bare) == stored.schema


@pytest.mark.parametrize("stored", ["0.2", "0.3", "0.4"], indirect=True)
def test_rules_lists_and_sightings_open_whole(stored):
    schema, published = stored.schema, PublishedRules()
    parts = (SimpleNamespace(key=b"key/0", value=stored.read(f"{name}.change")) for name in ("list", "rules"))
    for change in Assembler(layout_of(schema).hash_check).changes(parts):
        published.apply(change)
    stamp, ruled = DECISIONS.unpack(stored.read("ruled.batch"), schema)
    assert (published.version, published.text) == (
        stamp.rules,
        RuleFile.read(stored.folder / "rules.toml").text,
    )
    rulebook = RuleFile("", published.text).rulebook(Vocabulary(schema, stored.settings), published.lists)
    assert_same(
        with_effects(rulebook.hits(ruled, None), ruled, Prices.of(stored.settings)), ruled.rule_hits()
    )
    assert ruled.deciding_rules()[:2] == ["stolen"] * 2 and ruled.rule_hits().shadow.any()
    aside = SideLedger(json.loads(stored.read("side-ledger.json")))
    assert aside.rules["stolen"]["hits"] == np.isin(ruled.entities[:, 0], ruled.entities[:2, 0]).sum()
    assert compared(aside.rivals["new against local"])["transactions"] == len(ruled) and ruled.marks.any()
    assert CHALLENGE.unpack(stored.read("lineup"))[0].title == ruled.comparison[0].as_py()

    events, fresh = ENTITY_EVENTS.unpack(stored.read("sightings.batch"), schema)[1], SharedActivity(schema)
    restored, later = (
        stored.restored(SharedActivity(schema), "activity"),
        events.having(offset=events.offset + 10),
    )
    for shared in (fresh, restored):
        shared.learn(events), shared.learn(later)
    offsets = np.append(events.offset[::2], later.offset[::2])
    np.testing.assert_allclose(restored.answers(0, offsets), fresh.answers(0, offsets), rtol=1e-6)
    assert (fresh.answers(0, offsets)[5:, 0] > 0).all()


@pytest.mark.parametrize("stored", ["0.1", "0.2"], indirect=True)
def test_decisions_from_before_there_were_more_actions_read_as_approve_or_review(stored):
    stamp, logged = DECISIONS.unpack(stored.read("pending.batch"), stored.schema)
    outcome = DECISIONS.format.unpack(stored.read("pending.batch"))[1]["outcome"]
    assert logged.action.tolist() == [Action.REVIEW if one == 1 else Action.APPROVE for one in outcome]
    assert logged.alert.any() and stamp.prices == Prices(cost=20)


@pytest.mark.parametrize("stored", ["0.3", "0.4"], indirect=True)
def test_every_action_and_the_shared_budget_open_whole(stored):
    stamp, decided = DECISIONS.unpack(stored.read("actions.batch"), stored.schema)
    assert stamp.prices == Prices(20, 0, 0.5, 0.1, 0.9, 0.2, True, True, True)
    assert decided.action.tolist() == (decided.offset % 4).tolist()
    cards = pd.read_csv(stored.folder / "next.csv").card
    assert decided.raw_fields() == [
        {"card": it} if alert else {} for it, alert in zip(cards, decided.alert, strict=True)
    ]

    asker, arrays = SLOT_REQUESTS.unpack(stored.read("slot-requests"))
    restored = stored.restored(SharedBudget(stored.settings.budget), "budget")
    for budget in (restored, SharedBudget(stored.settings.budget)):
        bars = budget.answer(SlotRequests.of(arrays), asker.partition, asker.turn, asker.slots)
        assert bars.tolist() == [0] * 5 + [np.inf] * 5


@pytest.mark.parametrize("stored", ["0.4"], indirect=True)
def test_corrections_and_the_recent_payments_open_whole(stored):
    _, logged = DECISIONS.unpack(stored.read("corrected.batch"), stored.schema)
    corrections = logged[logged.is_correction]
    assert (
        corrections.action.tolist() == [Action.APPROVE, Action.REVIEW] and not corrections.is_new_alert.any()
    )

    recent = stored.restored(RecentPayments(stored.schema), "recent")
    rows = parse(pd.read_csv(stored.folder / "next.csv"), stored.settings)
    known = recent.first_tries(retry_keys(rows, stored.schema), now=0)
    assert known["until"].tolist() == (rows.time + HOUR).tolist()
    assert known["booked"].tolist() == [*corrections.action.tolist(), *logged.action[2:-2].tolist()]


@pytest.mark.parametrize("release", ["0.2", "0.3", "0.4"])
def test_a_saved_state_opens_whole(release):
    folder = Path(__file__).parent / release
    detector = streamcs.Detector.load(
        folder / "state", hash_key=load_settings({}, folder / "streamcs.toml").hash_key
    )
    expected = pd.read_csv(folder / "state-next.csv")
    decided = detector.score(pd.read_csv(folder / "next.csv"))
    assert decided.ensemble.tolist() == expected.ensemble.tolist() and detector.members
    np.testing.assert_allclose(decided.probability, expected.probability)


def test_the_first_releases_members_fit_todays_features():
    folder = Path(__file__).parent / "0.1"
    layout = layout_of(Schema.of(load_settings({}, folder / "streamcs.toml")))
    assert (
        layout.fingerprint != layout.first_release
        and read_bundle((folder / "export").read_bytes(), layout)[1]
    )


def test_a_trainer_carries_on_with_its_chunk_and_its_memory(stored):
    manifest, members = read_bundle(stored.read("export"), layout_of(stored.schema))
    trainer = stored.restored(Trainer(layout_of(stored.schema), stored.settings), "trainer", members)
    assert trainer.chunks == 1 and trainer.fill > 0 and trainer.ensemble.version == manifest.version
    examples = EXAMPLES.unpack(stored.read("examples.batch"), stored.schema)[1]
    is_large = examples.amount > np.median(examples.amount)
    rows = Examples.settled(examples.numbers, examples.categories, examples.amount, is_large, examples.at)
    (trained,) = trainer.add(rows[np.arange(trainer.room) % len(rows)])
    assert not trained.held_back and len(trainer.memory) == 400
    before = SNAPSHOT.unpack(stored.read("trainer.snapshot"))[1]
    for name in (
        "numbers",
        "categories",
    ):  # the stored memory, then the stored half chunk, then what was added
        added = getattr(rows, name)[
            np.arange(400 - len(before["memory.age"]) - len(before["buffer.at"])) % len(rows)
        ]
        expected = np.vstack([before[f"memory.{name}"], before[f"buffer.{name}"], added])
        assert sorted(map(bytes, getattr(trainer.memory, name))) == sorted(map(bytes, expected))
    ((name, member),) = trainer.members.items()
    informative = trainer.memory.fraud | (trainer.memory.completeness > 0.01)
    assert name == f"local-{int(manifest.version.rpartition('-')[2]) + 1}"
    assert (member.header.rows, member.header.frauds) == (informative.sum(), trainer.memory.fraud.sum())
    probability, fraud = trainer.ensemble.probability(trainer.memory), trainer.memory.fraud
    assert probability[fraud].mean() > 3 * probability[~fraud].mean()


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


@pytest.mark.parametrize("name", ["daily.state", "detector.pickle"])
def test_a_default_state_of_0_3_keeps_its_frauds_and_books_and_loses_only_its_made_up_zeros(name):
    path = Path(__file__).parent / "0.3" / name
    detector = pickle.loads(path.read_bytes()) if "pickle" in name else streamcs.Detector.load(path)
    ledger = detector._state.engine.labeller.ledger
    assert ledger.totals["pending_alerts"] == 4 and detector.label("1-1") == 0

    again = detector.score(day(1).assign(time=day(1).time + pd.Timedelta("1h")))
    assert set(again.action) == {"review"} and set(again.outcome) == {"duplicate"}
    detector.score(day(29))
    assert ledger.totals["transactions"] == 0
    detector.score(day(75))
    assert detector.label("1-2") == 0
    assert (ledger.totals["unknown"], ledger.benefit) == (0, 4 * 1000 - 8 * 90)


def test_the_state_before_the_last_run_of_0_3_opens_too():
    detector = streamcs.Detector.load(Path(__file__).parent / "0.3/daily.state.previous")
    assert detector.label(["0-0", "1-0"]) == 1
