"""`seed` checks before it writes, and can start a prefix over."""

import subprocess
from dataclasses import replace

import pytest

from streamcs.simulator import COLUMNS
from streamcs_workers.feature_sets import FeatureSets
from streamcs_workers.kafka.cluster import Cluster
from tests.harness.processes import environment, streamcs
from tests.samples import records_of


@pytest.fixture
def past(payments, tmp_path):
    payments[:6000].to_csv(tmp_path / "past.csv", index=False)
    return tmp_path / "past.csv"


def test_what_would_stop_a_worker_stops_seed_before_it_writes_anything(deploy, past, tmp_path):
    site = deploy(**COLUMNS, partitions=0, chunk_size=2000, label_delay="1d")
    assert "set rates" in site.run("seed", past, "--currency", "channel", status=2).stderr
    assert "source_topic" in site.run("seed", past, "--source-topic", "absent", status=1).stderr
    assert "Too few" in site.run("seed", past, "--label-delay", "99d", status=2).stderr
    (tmp_path / "file").touch()
    no_place_for_a_key = site.run("seed", past, status=2, XDG_CONFIG_HOME=str(tmp_path / "file"))
    assert "STREAMCS_HASH_KEY" in no_place_for_a_key.stderr
    assert not [name for name in site.cluster.admin.list_topics() if name.startswith(site.settings.prefix)]

    forgetful = {"num_partitions": 6, "replication_factor": 1, "configs": {"retention.ms": "1000"}}
    site.cluster.admin.create_topics({site.topics.decisions: forgetful}, wait_for_metadata=True)
    assert "retention.ms=1000" in site.run("seed", past, status=1).stderr
    assert not site.read(site.topics.decisions) and not site.cluster.has(site.topics.state)


def test_seed_takes_the_settings_that_a_backtest_takes_and_names_what_it_leaves_out(
    deploy, payments, tmp_path
):
    site = deploy(**COLUMNS, chunk_size=2000, label_delay="1d")
    past = payments[:6000].rename(columns={"channel": "CHANNEL"}).assign(basket=3)
    past.to_csv(tmp_path / "past.csv", index=False)
    assert "Learning without 'basket'" in site.run("seed", tmp_path / "past.csv").stderr
    scorer = site.start("scorer")
    site.send(site.topics.transactions, records_of(payments[6000:6100]), "card")
    scorer.reaches(100, "transactions_total")
    assert scorer.metric("ensemble_members") > 0


def test_starting_over_needs_a_confirmation_and_keeps_what_is_the_users(deploy, past, payments):
    site = deploy(**COLUMNS, chunk_size=2000, label_delay="1d", cost=5)
    site.run("seed", past)
    site.run("lists", "add", "stolen", "C1")
    scorer = site.start("scorer")
    site.send(site.topics.transactions, records_of(payments[6000:6500]), "card")
    scorer.reaches(500, "transactions_total")
    alerts = site.messages(site.topics.alerts)
    assert "--start-over" in site.run("seed", past, status=1).stderr
    assert "Stop them first" in site.run("seed", past, "--start-over", "--yes", status=1).stderr
    scorer.stop()

    def start_over(typed, *flags):
        command = streamcs("seed", past, "--start-over", *flags)
        options = {"cwd": site.folder, "env": environment(), "capture_output": True, "text": True}
        return subprocess.run(command, input=f"{typed}\n", **options)

    assert start_over("yes").returncode == 2
    assert site.run("seed", past, "--start-over", "--yes", "--label-delay", "99d", status=2)
    assert len(site.decisions()) == 500

    # The first entity cannot change in any other way.
    changed = ("--entity", "merchant", "--entity", "card")
    done = start_over(site.settings.prefix, *changed)
    assert done.returncode == 0, done.stderr
    assert "stolen" in site.run("lists", "show", *changed).stdout
    assert site.messages(site.topics.alerts) == alerts != []
    workers = [site.start(role, *changed).ready() for role in ("scorer", "labeller", "trainer")]
    site.send(site.topics.transactions, records_of(payments[6500:6600]), "merchant")
    workers[1].reaches(100, "ledger_transactions", kind="pending_transactions")
    assert workers[0].metric("transactions_total") == 100 and workers[0].metric("ensemble_members") == 3
    for worker in workers:
        worker.stop()
        assert "ERROR" not in worker.log

    # Nor can the key. The lists hold hashes, so they go with it.
    site.run("seed", past, "--start-over", "--yes", STREAMCS_HASH_KEY="another")
    assert not site.read(site.topics.rules)
    with Cluster(replace(site.settings, hash_key="another")) as cluster:
        assert FeatureSets(cluster).schema.entities[0] == ("card",)
