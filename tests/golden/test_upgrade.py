"""A release's own code runs first, and today's takes over what it left."""

import json
import pickle
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamcs import Detector
from streamcs.simulator import COLUMNS
from tests.faults import audit
from tests.harness import few_trees
from tests.harness.processes import environment
from tests.harness.processes import streamcs as command
from tests.harness.release import RELEASES, installed
from tests.samples import records_of

ROLES = ("scorer", "labeller", "trainer")
PROGRAM = """
import importlib.metadata, pandas, streamcs
detector = streamcs.Detector(entity=["card"], label_delay="99d", base_rate=0.4)
decided = detector.score(pandas.read_csv("payments.csv"))
print(decided[["amount", "risk", "alert"]].astype(float).sum().to_json())
importlib.metadata.distribution("streamcs").entry_points["streamcs"].load()()
"""
PICKLES = """
import pickle, numpy, streamcs
X = numpy.random.default_rng(0).lognormal(4, 1, (2000, 3))
model = streamcs.CostSensitiveEnsemble(benefit=streamcs.KnownAmount(), combiner="regression-averaging")
model.fit(X, X[:, 1] > X[:, 2] * 3)
pickle.dump((streamcs.__file__, model, X, model.predict_proba(X)), open("model.pickle", "wb"))
"""


STORES = """
import pickle, pandas, streamcs
next_day = pandas.read_csv("next.csv")
streamcs.Detector.load("state").score(next_day).to_csv("from-state.csv")
detector = streamcs.Detector(entity=["card"], label="is_fraud", label_delay="1d", chunk_size=2000)
detector.score(pandas.read_csv("past.csv"))
pickle.dump(detector, open("detector.pickle", "wb"))
detector.score(next_day).to_csv("from-pickle.csv")
"""


@pytest.fixture(params=RELEASES)
def release(request):
    return installed(request.param)


@pytest.mark.parametrize("release", RELEASES[1:], indirect=True)
def test_a_state_and_a_pickled_detector_of_a_release_decide_as_they_did(release, payments):
    payments[:5000].to_csv("past.csv", index=False)
    payments[5000:5400].drop(columns="is_fraud").to_csv("next.csv", index=False)
    variables = environment(PYTHONPATH=release)
    settings = ["--entity", "card", "--label-delay", "1d", "--chunk-size", "2000"]
    subprocess.run(command("backtest", "past.csv", "--state", "state", *settings), env=variables, check=True)
    subprocess.run([sys.executable, "-c", STORES], env=variables, check=True)
    detectors = {
        "state": Detector.load("state"),
        "pickle": pickle.loads(Path("detector.pickle").read_bytes()),
    }
    for name, detector in detectors.items():
        expected = pd.read_csv(f"from-{name}.csv")
        decided = detector.score(pd.read_csv("next.csv"))
        assert detector.members and np.ptp(expected.probability) > 0
        # Up to the next member, which today's release may train otherwise.
        same_members = (expected.ensemble == expected.ensemble[0]).to_numpy()
        assert same_members.sum() > 100
        np.testing.assert_allclose(decided.probability[same_members], expected.probability[same_members])
        assert decided.alert[same_members].tolist() == expected.alert[same_members].tolist()


def test_a_users_own_package_named_workers_neither_breaks_the_command_nor_is_hidden(tmp_path):
    (tmp_path / "own/workers").mkdir(parents=True)
    (tmp_path / "own/workers/__init__.py").write_text("OWNER = 'the user'")
    variables = environment(PYTHONPATH=str(tmp_path / "own"))
    script = Path(sys.executable).with_name("streamcs")
    printed = subprocess.check_output([script, "topics", "create", "--print"], env=variables, text=True)
    assert "--topic streamcs.transactions" in printed
    both = "import streamcs_workers.cli, workers; print(workers.OWNER)"
    assert subprocess.check_output([sys.executable, "-c", both], env=variables, text=True) == "the user\n"


def test_an_estimator_that_the_release_pickled_loads_and_learns_on(release):
    subprocess.run([sys.executable, "-c", PICKLES], env=environment(PYTHONPATH=release), check=True)
    source, model, X, expected = pickle.loads(Path("model.pickle").read_bytes())
    assert source.startswith(release) and np.ptp(expected[:, 1]) > 0.5
    np.testing.assert_array_equal(model.predict_proba(X), expected)
    assert (model.partial_fit(X, X[:, 0] > 100).predict_proba(X) != expected).any()


def test_a_program_and_settings_written_for_the_release_give_the_same_totals(release, payments):
    """No member is trained, since today's learn better."""
    payments[:3000].to_csv("payments.csv", index=False)
    subprocess.run(
        [sys.executable, "-c", PROGRAM, "init", "payments.csv"],
        env=environment(PYTHONPATH=release),
        check=True,
    )
    backtest = [
        sys.executable,
        "-c",
        PROGRAM,
        "backtest",
        "payments.csv",
        "--json",
        "--label-delay",
        "99d",
        "--base-rate",
        "0.4",
        "--budget",
        "9/day",
    ]
    then, now = (
        [*map(json.loads, subprocess.check_output(backtest, env=environment(**more)).splitlines())]
        for more in ({"PYTHONPATH": release}, {})
    )
    assert then[0] == now[0] and then[0]["alert"] > 0 and then[1]["benefit"] != 0
    assert only_what_was_there(now[1], then[1]) == then[1]


def only_what_was_there(now, then):
    """Today's figures, less the keys that are new, at any depth."""
    if not isinstance(then, dict):
        return now
    return {name: only_what_was_there(now[name], figure) for name, figure in then.items()}


@pytest.mark.kafka
def test_todays_workers_carry_on_where_the_releases_stopped(release, deploy, payments, monkeypatch):
    monkeypatch.delenv(few_trees.VARIABLE)  # the release has another layout
    settings = {"chunk_size": 3000, "maturity": "6s", "base_rate": 0.2, "cost": 30, "budget": "40/day"}
    key = {"hash_key": None} if release in map(installed, RELEASES[:2]) else {}  # later ones make a key
    site = deploy(**COLUMNS, **settings, **key, snapshot_interval="2s")
    payments = payments[:15_000]
    is_first_release = release == installed(RELEASES[0])
    matured = payments[:7000]
    pending = payments[7000:10_000]
    later = payments[10_000:]

    def send(rows):
        site.send(site.topics.transactions, records_of(rows.drop(columns="is_fraud")), "card")

    def report(rows):
        site.send(site.topics.labels, records_of(rows[rows.is_fraud == 1][["id", "is_fraud"]]), "id")

    if is_first_release:
        site.cluster.admin.delete_topics([site.topics.checkpoints])  # it had none
    scorer, labeller, trainer = [site.start(role, PYTHONPATH=release) for role in ROLES]
    report(matured)
    report(pending[::2])
    send(matured)
    trainer.until(lambda: any(manifest.chunks == 2 for manifest in site.manifests()), "two chunks")
    scorer.reaches(1, "ensemble_info", version=site.manifests()[-1].version)
    labeller.reaches(len(matured), "ledger_transactions", kind="transactions")
    send(pending)
    labeller.reaches(len(pending), "ledger_transactions", kind="pending_transactions")
    booked = audit.ledger_benefit([labeller])
    for worker in (labeller, scorer, trainer):
        worker.stop()
    last = site.manifests()[-1]  # a third chunk may have filled meanwhile
    site.run("models", "export", "export", PYTHONPATH=release)
    newcomer = deploy(**COLUMNS, site="new", trusted_sites=["local"], **key)
    newcomer.run("models", "import", site.folder / "export")
    newcomer.start("scorer").reaches(len(last.members), "ensemble_members").stop()
    saved = {record.key.split(b"/")[0].decode() for record in site.read(site.topics.state)}
    assert saved == set(ROLES) and booked != 0

    report(pending[1::2])
    report(later)
    send(later)
    if is_first_release:
        assert (
            f"{site.topics.checkpoints} does not exist"
            in site.run("scorer", "--metrics-port", 0, status=1).stderr
        )
        site.run("topics", "create")
    site.start("scorer").reaches(len(later), "transactions_total")
    alerts = [alert for alert in site.messages(site.topics.alerts) if alert["id"] in set(later.id)]
    assert {alert["ensemble"] for alert in alerts} == {last.version}

    labeller = site.start("labeller", "--cases-in-memory", 1000)
    trainer = site.start("trainer")
    labeller.reaches(len(payments), "ledger_transactions", kind="transactions")
    trainer.until(lambda: site.manifests()[-1].chunks == 5, "five chunks")
    frauds = dict(payments[payments.is_fraud == 1][["id", "amount"]].values)
    assert audit.ledger_benefit([labeller]) == pytest.approx(
        audit.independent_benefit(site, frauds), abs=0.005
    )
    assert not any(audit.lost_and_doubled(site, payments.id).values())
    assert audit.chunk_faults(site) == (0, len(payments))
    assert audit.unlike_the_library(site) == 0
    by_day = Counter(alert["time"][:10] for alert in site.messages(site.topics.alerts))
    assert max(by_day.values()) <= 40  # the day of the upgrade too
    newest = site.store.members(site.manifests()[-1])
    assert list(newest.values())[-1].header.frauds == len(frauds)  # the trainer's memory came through
