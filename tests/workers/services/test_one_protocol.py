"""The backtest, `seed` and the workers learn the same from one file and its chargebacks."""

import numpy as np
import pytest

from streamcs.backtesting import run
from streamcs.columns.units import DAY
from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.featuriser import layout_of
from streamcs.learning.trainer import Trainer
from streamcs.progress import Progress
from streamcs.records.examples import Kind
from streamcs.scoring.scorer import Scorer
from streamcs.simulator import COLUMNS, chargebacks, simulate
from streamcs_workers.kafka.blobs import Blobs
from streamcs_workers.messages.stored_batches import DECISIONS, EVIDENCE, EXAMPLES, Stamp
from streamcs_workers.services.loop.checkpoints import SNAPSHOT
from streamcs_workers.timing import wall_time
from tests.harness.processes import wait_for
from tests.samples import NO_ENTITIES, parse, records_of

CHUNK = 2000
CHUNKS = 4
SETTINGS = {"label": None, "label_time": "reported_at", "chunk_size": CHUNK, "maturity": "30d"}


@pytest.fixture
def files(tmp_path):
    payments = simulate(days=85, per_day=100, seed=4)[: CHUNKS * CHUNK]
    payments["is_fraud"] |= payments.amount > 500
    payments.drop(columns="is_fraud").to_csv(tmp_path / "payments.csv", index=False)
    chargebacks(payments).to_csv(tmp_path / "chargebacks.csv", index=False)
    return payments, (tmp_path / "payments.csv", "--labels", tmp_path / "chargebacks.csv")


def published(site):
    manifest = site.manifests()[-1]
    trainer = Trainer(layout_of(site.schema), site.settings)
    state = Blobs(site.cluster, site.topics.state).get(manifest.state)
    trainer.load(SNAPSHOT.unpack(state)[1], site.store.members(manifest))
    return trainer


def test_all_three_train_on_the_same_rows_labels_and_weights(deploy, files, monkeypatch):
    # Live, the moment decides which ensemble a row meets, and what is known of its entities. So there are
    # no entities here, and no alerts.
    _, arguments = files
    seeded, live = (deploy(**NO_ENTITIES | SETTINGS, cost=1e9, partitions=1) for _ in range(2))
    workers = [live.start(role) for role in ("scorer", "labeller", "trainer")]
    seeded.run("seed", *arguments)
    live.run("replay", *arguments, "--rate", 2000, "--send-labels", "frauds")
    workers[-1].until(lambda: any(one.chunks == CHUNKS for one in live.manifests()), "the last chunk")
    workers[-1].reaches_at_least(0.1, "fraud_reported_ratio", days="14").reaches_at_least(
        1, "unreported_fraud_money"
    )
    workers[-1].stop()  # which saves its memory

    replays = []
    replay = run.Replay
    monkeypatch.setattr(
        run, "Replay", lambda *given, **more: replays.append(replay(*given, **more)) or replays[0]
    )
    run.run_backtest(
        run.BacktestInputs(arguments[0], labels=arguments[2]),
        live.settings,
        Progress(),
        run.BacktestOutputs(),
    )
    expected = replays[0].engine.trainer
    assert expected.memory.fraud.sum() > 100 and np.ptp(expected.memory.completeness) > 0.9
    assert_same(published(seeded), expected)

    # The trainer also learns from the P that each row was given, and live that depends on the moment. So
    # the live trainer is held to the backtest in all else, and wholly to one that is given its examples.
    trainer = published(live)
    for name in expected.memory.arrays().keys() - {"probability", "priority"}:
        np.testing.assert_array_equal(getattr(trainer.memory, name), getattr(expected.memory, name), name)
    undisturbed = Trainer(layout_of(live.schema), live.settings)
    for _, examples in live.batches(live.topics.labelled, EXAMPLES):
        undisturbed.add(examples)
    assert_same(trainer, undisturbed)


def assert_same(trainer, expected):
    for name, column in expected.memory.arrays().items():
        np.testing.assert_array_equal(getattr(trainer.memory, name), column, name)
    assert [(name, one.packed) for name, one in trainer.members.items()] == [
        (name, one.packed) for name, one in expected.members.items()
    ]


def test_a_chargeback_for_the_seeded_past_is_learned_once_with_its_features(deploy, files):
    payments, arguments = files
    site = deploy(**COLUMNS | SETTINGS | {"label_window": "36000d"})
    site.run("seed", *arguments)
    known = payments[payments.is_fraud == 1][-1:]
    late = payments[payments.is_fraud == 0].iloc[[500, -1]]
    site.start("labeller").ready()
    for rows in (known, late):
        site.send(site.topics.labels, records_of(rows[["id"]].assign(label=1)), "id")
    (record,) = wait_for(lambda: site.read(site.topics.labelled), "the corrections")
    corrections = EXAMPLES.unpack(record.value, site.schema)[1]
    assert (corrections.kind == Kind.CORRECTION).all() and corrections.numbers[:, 0] == pytest.approx(
        late.amount
    )


def test_the_labeller_presumes_each_quiet_transaction_legitimate_once_across_a_kill(deploy):
    site = deploy(**COLUMNS, partitions=1)
    site.features.register()  # as a scorer does before it writes the log
    rows = parse(simulate(days=3, per_day=100)[:200], site.settings)
    scorer = Scorer(site.schema, site.settings)
    ensemble = Ensemble({}, layout_of(site.schema), "")
    decided = scorer.score(rows, ensemble, EntityRisk(site.schema), rows.time)

    def log(some, days_ago):
        some = some.having(scored_at=np.full(len(some), wall_time() - days_ago * DAY))
        site.send(site.topics.decisions, DECISIONS.pack(some, Stamp(ensemble.layout.fingerprint)))

    def evidence():
        batches = [EVIDENCE.unpack(one.value, site.schema)[1] for one in site.read(site.topics.evidence)]
        return [sum(int(getattr(some, name).sum()) for some in batches) for name in ("legitimate", "fraud")]

    log(decided[:50], 31)
    log(decided[50:120], 8)
    log(decided[120:], 6)
    labeller = site.start("labeller").until(lambda: evidence() == [120, 0], "the quiet ones")
    labeller.reaches(50, "ledger_transactions", kind="transactions").kill()
    site.send(site.topics.labels, [{"id": rows.id[at].as_py(), "is_fraud": 1} for at in (60, 130)])
    site.start("labeller").reaches(2, "labels")
    assert evidence() == [119, 2]
