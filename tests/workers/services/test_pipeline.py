import json
import subprocess
import time
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest
from kafka import TopicPartition
from kafka.admin import OffsetSpec

from streamcs.features.featuriser import layout_of
from streamcs.simulator import COLUMNS
from streamcs_workers.kafka.bulk import Bulk
from streamcs_workers.messages.stored_batches import EXAMPLES
from tests.faults import audit
from tests.harness.processes import ROOT, program, wait_for
from tests.harness.prometheus import Prometheus
from tests.samples import NO_ENTITIES, assert_fits_schema, records_of


def test_labelled_transactions_train_members_that_raise_the_librarys_alerts(deploy, payments):
    site = deploy(**NO_ENTITIES, chunk_size=3000, ensemble_size=3, scores_topic=f"scores-{id(payments)}")
    records = records_of(payments)
    trainer = site.start("trainer")
    scorer = site.start("scorer", "--log-format", "json").ready()
    site.send(site.topics.transactions, [{"id": "cold", "time": 1, "amount": 50_000}])
    scorer.reaches(1, "cold_start_transactions_total")

    site.send(site.topics.labelled, records[:13_500])
    trainer.reaches_at_least(0.5, "chunk_fill_ratio").until(
        lambda: site.manifests()[-1].chunks == 4, "four chunks"
    ).stop()
    site.send(site.topics.labelled, records[13_500:15_000])
    site.start("trainer").reaches(1, "members_published_total")  # the half-full chunk came back
    latest = site.manifests()[-1]
    assert (latest.chunks, latest.rows, len(latest.members)) == (5, 15_000, 3)

    scorer.reaches(1, "ensemble_info", version=latest.version)
    site.send(site.topics.transactions, records[15_000:], "card")
    scorer.reaches(len(records) - 15_000 + 1, "transactions_total")
    alerts = site.messages(site.topics.alerts)
    assert [alert["id"] for alert in alerts if alert["cold_start"]] == ["cold"]
    assert 10 < len(alerts) == scorer.metric("alerts_total")
    assert not any(audit.lost_and_doubled(site, ["cold", *payments.id[15_000:]]).values())
    assert audit.unlike_the_library(site) == 0
    for alert in alerts[1:]:
        shares = (
            alert["baseline"]
            + sum(reason["contribution"] for reason in alert["reasons"])
            + alert["remainder"]
        )
        assert alert["reasons"] and shares == pytest.approx(alert["probability"])
        assert alert["risk"] == pytest.approx(alert["probability"] * alert["amount"]) and alert["risk"] > 90
        assert alert["fields"].keys() == {"card", "merchant"}
    scores = site.messages(site.topics.scores)
    assert (len(scores), sum(score["alert"] for score in scores)) == (
        scorer.metric("transactions_total"),
        len(alerts),
    )
    assert_fits_schema("alert", alerts)
    assert_fits_schema("score", scores)

    explained = json.loads(site.run("explain", alerts[-1]["id"], "--json").stdout)
    assert sum(explained["members"].values()) / 3 == pytest.approx(alerts[-1]["probability"])
    assert explained["reasons"][0]["contribution"] == alerts[-1]["reasons"][0]["contribution"]
    assert latest.version in site.run("explain", alerts[-1]["id"]).stdout
    scorer.stop()
    assert json.loads(scorer.log.splitlines()[-1])["message"] == "Stopped."


def test_prometheus_shows_the_ledger_to_the_cent_and_feeds_every_panel(deploy, payments, tmp_path):
    site = deploy(
        **COLUMNS, chunk_size=4000, maturity="2s", label_delay="0s", base_rate=0.2, incumbent="vendor"
    )
    payments = payments.assign(vendor=(payments.amount > 220).map({True: "decline", False: "approve"}))
    (site.folder / "rules.toml").write_text(
        '[[rule]]\nname = "a \\"big\\" one"\nwhen = "amount > 900"\naction = "alert"'
    )
    site.run("rules", "publish", "rules.toml")
    workers = {role: site.start(role) for role in ("scorer", "labeller", "trainer", "watcher", "gateway")}
    with Prometheus(tmp_path, {role: [worker.port] for role, worker in workers.items()}) as prometheus:
        payments.to_csv(tmp_path / "payments.csv", index=False)
        workers["scorer"].ready()
        site.run("replay", tmp_path / "payments.csv", "--rate", 2500, "--send-labels", "frauds")
        labeller = workers["labeller"].reaches(len(payments), "ledger_transactions", kind="transactions")

        # The stream is quiet now, and everything has matured all the same. These labels come after that.
        frauds = dict(payments[payments.is_fraud == 1][["id", "amount"]].values)
        caught = [alert["id"] for alert in site.messages(site.topics.alerts) if alert["id"] in frauds]
        late = payments[payments.is_fraud == 0].iloc[0]
        corrections = [(caught[0], 1), (caught[1], 0), (late.id, 1), ("nobody", 1)]
        site.send(site.topics.labels, [{"id": id, "is_fraud": fraud} for id, fraud in corrections] + [b"{"])
        reversed_amount = frauds.pop(caught[1])
        frauds[late.id] = late.amount
        labeller.reaches(1, "dead_letters_total", reason="bad_json").reaches(1, "labels", outcome="reversed")
        assert labeller.metric("ledger_money", account="reversed") == reversed_amount
        assert [labeller.metric("labels", outcome=outcome) for outcome in ("duplicate", "reversed")] == [1, 1]

        panels = json.loads((ROOT / "deploy/grafana/dashboards/benefit.json").read_text())["panels"]
        queries = {
            (panel["title"], target["legendFormat"]): target["expr"].replace("$__rate_interval", "2m")
            for panel in panels
            for target in panel.get("targets", [])
        }
        benefit = pytest.approx([audit.independent_benefit(site, frauds)], abs=0.005)
        wait_for(
            lambda: prometheus.query("streamcs:booked_benefit_money:sum") == benefit, "the ledger's total"
        )
        # An alert is confirmed if it has a label: the frauds, and the one that was reversed.
        alerted = {alert["id"] for alert in site.messages(site.topics.alerts)}
        confirmed = pytest.approx([sum(frauds[id] - 90 for id in alerted & frauds.keys()) - 90], abs=0.005)
        benefit_panel = queries["Confirmed benefit", "confirmed"]
        assert prometheus.query(benefit_panel) == confirmed
        silent = [
            alert for alert in site.messages(site.topics.alerts) if alert["id"] not in {*frauds, caught[1]}
        ]

        def estimate():
            ratio = workers["trainer"].metric("unconfirmed_fraud_ratio")
            return confirmed.expected[0] + sum(ratio * alert["risk"] - 90 for alert in silent)

        estimated_panel = queries["Estimated benefit", "estimated"]
        wait_for(
            lambda: prometheus.query(estimated_panel) == pytest.approx([estimate()], abs=1), "the estimate"
        )
        wait_for(lambda: prometheus.query("streamcs:labels_unknown_id:sum") == [1], "the unknown id to show")
        assert prometheus.query("sum(streamcs_alerts_total)") == [len(site.messages(site.topics.alerts))]
        for name, query in queries.items():
            values = prometheus.query(query)
            assert bool(values) == (name[0] != "Step-ups"), name  # of which there are none here
            assert all(abs(value) < 1e9 for value in values), name
            assert "enefit" in name[0] or min(values, default=0) >= 0, name
        assert 0 < prometheus.query(queries["Precision", "precision"])[0] <= 1
        theirs = sum(frauds.get(id, 0) - 90 for id in payments.id[payments.amount > 220])
        for legend, total in (
            ("ours, beside {{rival}}", benefit),
            ("{{rival}}", pytest.approx([theirs], abs=0.005)),
        ):
            assert prometheus.query(queries["Benefit of each", legend]) == total
        precision = payments.id[payments.amount > 900].isin(frauds).mean()
        assert prometheus.query(queries["Precision of each rule", "{{rule}}"]) == pytest.approx([precision])

        for worker in workers.values():
            subprocess.run(
                [program("promtool"), "check", "metrics"], input=worker.exposition(), text=True, check=True
            )
        labeller.kill()
        wait_for(lambda: prometheus.query('up{job="labeller"}') == [0], "Prometheus to miss the labeller")
        assert prometheus.query(benefit_panel) == confirmed
    assert audit.unlike_the_library(site) == 0
    assert site.start("labeller").ready().metric("ledger_money", account="reversed") == reversed_amount


def test_history_gives_members_and_warm_entities_but_no_alerts(deploy, payments, tmp_path):
    site = deploy(**COLUMNS, chunk_size=4000, maturity="3d")
    past = payments[:20_000]
    future = records_of(payments[20_000:])
    past.to_csv(tmp_path / "past.csv", index=False)
    site.send(site.topics.transactions, [{"id": "past", "time": 1, "amount": 1e9}])
    site.run("seed", tmp_path / "past.csv")
    assert "already in use" in site.run("seed", tmp_path / "past.csv", status=1).stderr

    assert site.manifests()[-1].chunks == 5
    scorer, labeller, trainer = map(site.start, ("scorer", "labeller", "trainer"))
    site.send(site.topics.transactions, future, "card")
    scorer.reaches(len(future), "transactions_total")
    labeller.reaches(len(future), "ledger_transactions", kind="pending_transactions")
    assert (
        scorer.metric("cold_start_transactions_total")
        == labeller.metric("ledger_transactions", kind="transactions")
        == 0
    )
    alerted = {alert["id"] for alert in site.messages(site.topics.alerts)}
    assert alerted and alerted <= {record["id"] for record in future}
    numbers = site.decisions().numbers
    names = layout_of(site.schema).numbers
    # Each card's history goes on from the file's: the time since its last payment is the input's own.
    hours = payments.groupby("card").time.diff().dt.total_seconds().set_axis(payments.id) / 3600
    expected = hours[site.decisions().id.to_pylist()]
    np.testing.assert_allclose(numbers[:, names.index("card@hours_since_last")], expected, rtol=1e-6)
    assert numbers[:, names.index("card@count_30d")].mean() > 10
    assert numbers[:, names.index("merchant@legitimate_30d")].min() > 10
    trainer.reaches_at_least(1, "members_published_total")
    assert site.manifests()[-1].chunks == 6
    scorer.stop()

    # Another first entity is a new prefix, which takes over where the old one stopped.
    site.send(site.topics.transactions, [future[-1] | {"id": "next"}], "card")
    changed = site.start("scorer", "--entity", "merchant")
    assert changed.process.wait(60) == 1 and "streamcs seed" in changed.log
    settings = COLUMNS | {
        "entity": ["merchant"],
        "maturity": "3d",
    }
    successor = deploy(**settings, transactions_topic=site.topics.transactions)
    successor.run("seed", tmp_path / "past.csv", "--after-group", f"{site.settings.prefix}.scorer")
    successor.start("scorer").reaches(1, "transactions_total")
    assert successor.decisions().id.to_pylist() == ["next"]
    latest = site.manifests()[-1]
    members = {name: member.packed for name, member in site.store.members(latest).items()}
    site.store.prune("local", timedelta(0))
    assert site.manifests()[-1] == latest and len(members) == 3
    assert {name: member.packed for name, member in site.store.members(latest).items()} == members


def test_messages_from_kcat_are_scored_under_every_codec(deploy, brokers):
    site = deploy(base_rate=0.5)
    codecs = ("none", "gzip", "snappy", "lz4", "zstd")
    for codec in codecs:
        # One batch of more than a megabyte, once it is uncompressed.
        lines = (
            json.dumps(
                {"id": f"{codec}-{n}", "time": "2024-01-01T00:00:00Z", "amount": 500, "pad": "x" * 9000}
            )
            for n in range(150)
        )
        command = [
            program("kcat"),
            "-P",
            "-b",
            brokers,
            "-t",
            site.topics.transactions,
            "-z",
            codec,
            "-p",
            "0",
        ]
        command += ["-X", "linger.ms=200"] + [
            "-X",
            "message.max.bytes=5000000",
            "-X",
            "batch.size=5000000",
        ] * (codec != "none")
        subprocess.run(command, input="\n".join(lines), text=True, check=True)
    site.start("scorer").reaches(750, "alerts_total", seconds=40)
    alerts = sorted(
        (alert["id"], alert["amount"], alert["risk"]) for alert in site.messages(site.topics.alerts)
    )
    assert alerts == sorted((f"{codec}-{n}", 500, 250) for codec in codecs for n in range(150))


def test_topics_that_retention_empties_in_a_quiet_spell_are_no_gap(deploy, payments):
    site = deploy(**COLUMNS, partitions=1, maturity="0s", snapshot_interval="1s", chunk_size=100)
    sent = records_of(payments[:300])

    def run_until(rows):
        workers = [site.start(role) for role in ("scorer", "labeller", "trainer")]
        site.send(site.topics.transactions, sent[rows - 100 : rows], "card")
        workers[1].reaches(rows, "ledger_transactions", kind="transactions")
        workers[2].until(lambda: any(item.rows == rows for item in site.manifests()), "the chunk")
        workers[0].reaches(100, "transactions_total")
        time.sleep(4)  # for the snapshots
        for worker in workers:
            worker.stop()

    run_until(100)
    topics = (site.topics.transactions, site.topics.decisions, site.topics.evidence, site.topics.labelled)
    ends = site.cluster.admin.list_partition_offsets(
        {TopicPartition(name, 0): OffsetSpec.LATEST for name in topics}
    )
    site.cluster.admin.delete_records({place: end.offset for place, end in ends.items()})
    scorer = site.start("scorer", "--snapshot-interval", "1h")
    site.send(site.topics.transactions, [sent[-1]], "card")
    scorer.reaches(1, "transactions_total").stop()  # the next one has to replay this
    sent.insert(199, sent[0] | {"time": sent[198]["time"]})  # a repeated id, which is no example
    run_until(200)
    ids = [record["id"] for record in (sent[-1], *sent[100:200])]
    assert site.decisions().id.to_pylist() == ids and site.manifests()[-1].chunks == 2


def test_a_labellers_backlog_reaches_the_trainer_in_time_order(deploy, payments):
    site = deploy(**COLUMNS, partitions=4)
    site.send(site.topics.transactions, records_of(payments[:8000].drop(columns="is_fraud")), "card")
    site.start("scorer").reaches(8000, "transactions_total").stop()
    site.start("labeller").reaches(8000, "ledger_transactions", kind="pending_transactions")
    times = np.concatenate([batch.time for _, batch in site.batches(site.topics.labelled, EXAMPLES)])
    assert len(times) == 8000 and (np.diff(times) >= 0).all()


def test_a_scorer_with_little_state_keeps_its_replay_short(deploy):
    site = deploy(partitions=1, entity=["card"])
    scorer = site.start("scorer")
    records = [{"id": n, "time": n, "amount": 1, "card": n % 50} for n in range(205_000)]
    producer = site.cluster.producer
    values = [json.dumps(record).encode() for record in records]
    producer.send_bulk(site.topics.transactions, Bulk.of_values(pa.repeat("key", len(values)), values))
    producer.flush()
    scorer.until(lambda: site.read(site.topics.state), "a snapshot, long before snapshot_interval")
    assert site.read(site.topics.state)[0].key.startswith(b"scorer/0/")
