"""Writes a golden file of each stored format into a new folder: python -m tests.golden.write FOLDER"""

import sys
from dataclasses import fields, replace
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import typer

import streamcs
from streamcs.backtesting.replay import Replay
from streamcs.columns.units import NEVER
from streamcs.engine.engine import Engine
from streamcs.features.featuriser import layout_of
from streamcs.features.shared_activity import EntityEvents, SharedActivity
from streamcs.labelling.ageing import AgeingDecisions
from streamcs.labelling.labeller import Labeller
from streamcs.policy.budget import SlotRequests
from streamcs.policy.prices import Prices
from streamcs.policy.shared_budget import SharedBudget
from streamcs.policy.what_if import with_challenger
from streamcs.records.actions import Action, ActionReason
from streamcs.records.decisions import Decisions
from streamcs.records.findings import Findings
from streamcs.records.labels import Label, Labels
from streamcs.records.transactions import Mark
from streamcs.rules.changes import Head, RuleChange
from streamcs.rules.facts import Vocabulary
from streamcs.rules.lists import ListEntries, Lists
from streamcs.rules.rule_file import RuleFile
from streamcs.schema import Schema
from streamcs.scoring.raw_fields import RawFields
from streamcs.scoring.retries import RecentPayments, Tries
from streamcs.scoring.scorer import Scorer
from streamcs.settings import Settings
from streamcs_workers.cases.archive import SEGMENT, Segment
from streamcs_workers.cli import app
from streamcs_workers.feature_sets import FEATURE_SET, FeatureSet
from streamcs_workers.kafka.blobs import Blob
from streamcs_workers.kafka.group import Position
from streamcs_workers.messages.alerts import Alert, Score
from streamcs_workers.messages.answers import Answer, Fallback
from streamcs_workers.messages.dead_letters import DeadLetter
from streamcs_workers.messages.findings import packed_findings
from streamcs_workers.messages.incidents import message_for
from streamcs_workers.messages.list_changes import ListChange
from streamcs_workers.messages.stored_batches import (
    AGEING,
    DECISIONS,
    ENTITY_EVENTS,
    EVIDENCE,
    EXAMPLES,
    Stamp,
)
from streamcs_workers.models.bundle import pack_bundle
from streamcs_workers.models.catalog import CHALLENGE, MANIFEST, Challenge, Manifest
from streamcs_workers.rules.parts import messages_of
from streamcs_workers.services.labeller.ageing_log import Stretch
from streamcs_workers.services.labeller.claims import CLAIM
from streamcs_workers.services.labeller.partition import Cursors, LabellerCheckpoint
from streamcs_workers.services.loop.checkpoints import SNAPSHOT
from streamcs_workers.services.scorer.budget import SLOT_REQUESTS, Asker
from streamcs_workers.services.scorer.partition import ScorerCheckpoint
from streamcs_workers.services.watcher.partition import WatcherCheckpoint
from streamcs_workers.settings import WorkerSettings
from streamcs_workers.settings.loading import load_settings
from tests import online_orders
from tests.samples import metric_names, parse

SETTINGS = """\
version = 1
label = "is_fraud"
entity = ["card", "merchant"]
numbers = ["distance_km"]
categories = ["category", "channel"]
hash_key = "golden"
cost = 20
budget = "5/day"
suppress_repeats = "1h"
label_delay = "12h"
chunk_size = 200
ensemble_size = 1
"""
STEP_UP = {"step_up_fee": 0.1, "step_up_stops": 0.9, "step_up_abandons": 0.2}
RULES = """\
version = 1

[[rule]]
name = "small"
when = "amount < 40"
action = "pass"
shadow = true

[[rule]]
name = "stolen"
when = "card in @stolen"
action = "alert"
"""


def public_names():
    def flags(command, path):
        for name, inner in getattr(command, "commands", {}).items():
            yield f"{path} {name}"
            yield from flags(inner, f"{path} {name}")
        own = (parameter for parameter in command.params if parameter.name not in settings)
        yield from (f"{path} {flag}" for parameter in own for flag in parameter.opts if flag.startswith("--"))

    settings = [item.name for item in fields(WorkerSettings)]
    return sorted(
        [
            *(f"streamcs.{name}" for name in streamcs.__all__),
            *(f"Summary.{item.name}" for item in fields(streamcs.Summary)),
            *(
                f"{kind.__name__}.{name}"
                for kind in (Alert, Score, DeadLetter, ListChange, Answer, Fallback)
                for name in kind.__struct_fields__
            ),
            *(f"setting {name}" for name in settings),
            *(f"metric {name}" for name in metric_names()),
            *flags(typer.main.get_command(app), "streamcs"),
        ]
    )


def corrections(labeller, decisions):
    """Every other decision turns out to be a fraud."""
    some = decisions[::2]
    labeller.read_log = lambda _: [decisions]
    labeller.label(Labels(some.id_hash, np.full(len(some), Label.FRAUD, np.int8), some.time, some.time + 1))
    return labeller.take_examples()


def ruled_and_listed(schema, settings, rows, engine):
    (lists := Lists()).change(
        "stolen", entries := ListEntries(rows.entities[:2, 0], *np.array([[0, 0], [NEVER] * 2]))
    )
    rulebook = RuleFile("", RULES).rulebook(Vocabulary(schema, settings), lists)
    return Scorer(schema, settings).score(
        rows, engine.ensemble, engine.entity_risk, rows.time, rulebook=rulebook
    ), entries


def with_every_action(schema, settings, rows, engine):
    """Decisions with each action, and the requests for slots that they might have made."""
    settings = replace(settings, actions="review,step_up,decline", margin=0.5, **STEP_UP)
    decided = Scorer(schema, settings).score(rows, engine.ensemble, engine.entity_risk, rows.time)
    decided = decided.having(action=(decided.offset % 4).astype(np.uint8), reason=decided.reason * 0)
    decided = RawFields(schema, replace(settings, pass_through="card")).kept_with(decided, rows.source)
    stamp = Stamp(layout_of(schema).fingerprint, all_prices=Prices.of(settings).as_numbers())
    requests = SlotRequests(
        decided.id_hash, decided.offset, rows.time, rows.time, rows.amount, rows.amount > 0
    )
    (budget := SharedBudget(settings.budget)).answer(requests, partition=1, turn=2, slots=5)
    return {
        "actions.batch": next(DECISIONS.pack(decided, stamp)),
        "slot-requests": SLOT_REQUESTS.pack(Asker(1, 2, 5), requests.stored()),
        "budget.snapshot": SNAPSHOT.pack(stamp.fingerprint, budget.arrays()),
    }


def with_corrections(schema, decided):
    """The first two were asked at a gateway, and their callers were told to approve and to review."""
    corrections = decided[:2].having(
        action=np.array([Action.APPROVE, Action.REVIEW], np.uint8),
        reason=np.full(2, ActionReason.FALLBACK, np.uint8),
        marks=np.array([Mark.CORRECTION, Mark.CORRECTION | Mark.WITHHELD], np.uint16),
    )
    logged = Decisions.concat([decided, corrections])
    (recent := RecentPayments(schema)).remember(Tries.about(logged, schema))
    fingerprint = layout_of(schema).fingerprint
    return {
        "corrected.batch": DECISIONS.pack_whole(logged, Stamp(fingerprint)),
        "recent.snapshot": SNAPSHOT.pack(fingerprint, recent.arrays()),
    }


def ageing_files(pending, schema):
    ageing = AgeingDecisions.about(pending, np.zeros(len(pending), np.int64), schema)
    return {
        "ageing.batch": AGEING.pack_whole(ageing, Stamp(layout_of(schema).fingerprint)),
        "stretches.json": msgspec.json.encode([Stretch(4, 5, Blob("key", 1, 2, 3))]),
    }


def watcher_files():
    """A watcher in the middle of an attack on the online shop, and what it is told and tells."""
    settings = Settings(**online_orders.SETTINGS)
    schema = Schema.of(settings)
    attack = online_orders.attack("it", 5, 1, 40, (200, 600), issuer=777)
    frame = online_orders.in_order(online_orders.orders(6, 70), attack)
    engine = Engine(settings)
    rows = parse(online_orders.payments_of(frame), settings, engine.words.raw_fields)
    decided = engine.score(rows[:-10], rows.time[:-10]).decisions
    frauds = decided[(frame.attack == "it").to_numpy()[:-10]][:10]
    at = np.full(len(frauds), decided.time[-1])
    labels = Labels(frauds.id_hash, np.full(len(frauds), Label.FRAUD, np.int8), at, at)
    engine.receive(labels)
    fingerprint = layout_of(schema).fingerprint
    checkpoint = WatcherCheckpoint(fingerprint=fingerprint, snapshot_at=1.5, rows_done=2, findings_offset=3)
    return {
        "watcher.snapshot": SNAPSHOT.pack(fingerprint, engine.watcher.arrays()),
        "watcher-checkpoint.json": msgspec.json.encode(checkpoint),
        "incident.json": message_for("", 1, engine.watcher.incidents()[0]).value,
        "findings": next(packed_findings(Findings(labels, frauds), fingerprint)),
        "watched.batch": DECISIONS.pack_whole(
            engine.score(rows[-10:], rows.time[-10:]).decisions, Stamp(fingerprint)
        ),
    }


def write(folder):
    folder.mkdir()
    (folder / "streamcs.toml").write_text(SETTINGS)
    settings = load_settings({}, folder / "streamcs.toml")
    schema, payments = Schema.of(settings), streamcs.simulate(days=9, per_day=30, seed=2)
    payments.loc[payments.amount > 150, "is_fraud"] = 1
    payments[-10:].to_csv(folder / "next.csv", index=False)
    rows, replay, fingerprint = (
        parse(payments, settings, raw_fields=("card",)),
        Replay(settings),
        layout_of(schema).fingerprint,
    )
    for _ in replay.run(rows[:-10]):
        pass
    engine = replay.engine
    stages = {
        "scorer": engine.scorer,
        "risk": engine.entity_risk,
        "labeller": engine.labeller,
        "trainer": engine.trainer,
    }
    files = {f"{name}.snapshot": SNAPSHOT.pack(fingerprint, stage.arrays()) for name, stage in stages.items()}

    pending = Decisions.concat(engine.pending.batches)
    decided = engine.scorer.score(rows[-10:], engine.ensemble, engine.entity_risk, rows.time[-10:])
    evidence = engine.labeller.mature(pending)
    (examples,) = corrections(engine.labeller, pending)
    stamp = Stamp(fingerprint, engine.ensemble.version, 7, all_prices=engine.prices.as_numbers())
    for name, log, batch in (
        ("pending", DECISIONS, pending),
        ("next", DECISIONS, decided),
        ("examples", EXAMPLES, examples),
        ("evidence", EVIDENCE, evidence),
    ):
        (files[f"{name}.batch"],) = log.pack(batch, stamp)

    ((member_name, member),), blob = engine.trainer.members.items(), Blob("key", 1, 2, 3)
    manifest = Manifest(
        site="local", version=member_name, fingerprint=fingerprint, members={member_name: blob},
        trained_at=1.5, epoch=4, chunks=1, rows=200, offsets=[(5, 6)], state=blob,
    )  # fmt: skip
    common = {"fingerprint": fingerprint, "snapshot": blob, "snapshot_at": 1.5, "backlog": 8}
    scorer = ScorerCheckpoint(
        **common,
        replay_from=1,
        log_end=2,
        input_offset_at_snapshot=3,
        shared_snapshot=blob,
        evidence_offset=4,
        activity_offset=5,
        lists_offset=6,
    )
    labeller = LabellerCheckpoint(
        **common, replay_from=Cursors(2, 1, [3]), cursors=Cursors(5, 4, [6], 5), examples_from=1,
        ledger={"recovered": 9}, counts=dict(engine.labeller.counts),
    )  # fmt: skip
    ruled, entries = ruled_and_listed(schema, settings, rows[-10:], engine)
    ruled = with_challenger(ruled, ruled.probability, "new against local", engine.prices)
    events = EntityEvents(
        ruled.offset % 2, ruled.offset, ruled.offset * 0 + 3, ruled.entities, ruled.time, ruled.amount
    )
    (shared := SharedActivity(schema)).learn(events)
    (files["ruled.batch"],) = DECISIONS.pack(ruled, msgspec.structs.replace(stamp, rules=2))
    (files["sightings.batch"],) = ENTITY_EVENTS.pack(events, stamp)
    files["activity.snapshot"], files["rules.toml"] = (
        SNAPSHOT.pack(fingerprint, shared.arrays()),
        RULES.encode(),
    )
    for name, head, some in (
        ("list", {"list": "stolen"}, entries),
        ("rules", {"text": RULES, "restores": 0}, None),
    ):
        change = RuleChange(Head(at=1, hash_check=layout_of(schema).hash_check, **head), some)
        ((_, files[f"{name}.change"], *_),) = messages_of(change, "")
    (labeller_too := Labeller(schema, settings)).record(ruled, engine.prices, 0), labeller_too.mature(ruled)
    files["side-ledger.json"] = msgspec.json.encode(labeller_too.side_ledger.totals)
    files["lineup"] = CHALLENGE.pack(Challenge("local", "new"))
    files |= ageing_files(pending, schema)
    files |= watcher_files()
    files |= with_corrections(schema, decided)
    files |= with_every_action(schema, settings, rows[-10:], engine)
    ids, cases = engine.labeller.cases.take_recent()
    files |= {
        "cases.segment": SEGMENT.pack("name", {"ids": ids, "cases": cases.view(np.uint8)}),
        "segments.json": msgspec.json.encode([Segment(1, "name", blob, 2, 3)]),
        "feature-set": FEATURE_SET.pack(FeatureSet.of(schema)),
        "claim": CLAIM.pack(1, {"ids": ids[:3]}),
        "position.json": msgspec.json.encode(Position(3, scorer.text())),
        "member": member.packed,
        "manifest": MANIFEST.pack(manifest),
        "export": pack_bundle(manifest, {member_name: member}),
        "scorer-checkpoint.json": msgspec.json.encode(scorer),
        "labeller-checkpoint.json": msgspec.json.encode(labeller),
        "public-names.txt": "\n".join([*public_names(), ""]).encode(),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    write_state(folder)


def write_state(folder):
    """With what it makes of next.csv."""
    settings = load_settings({}, folder / "streamcs.toml")
    payments = streamcs.simulate(days=9, per_day=30, seed=2)[:-10]
    payments.loc[payments.amount > 150, "is_fraud"] = 1
    streamcs.backtest(payments, state=folder / "state", hash_key=settings.hash_key, **settings.written())
    detector = streamcs.Detector.load(folder / "state", hash_key=settings.hash_key)
    detector.score(pd.read_csv(folder / "next.csv"))[["id", "probability", "ensemble"]].to_csv(
        folder / "state-next.csv", index=False
    )


if __name__ == "__main__":
    write(Path(sys.argv[1]))
