import json
from dataclasses import replace

import streamcs
from streamcs.simulator import COLUMNS
from streamcs_workers.kafka.cluster import Cluster
from streamcs_workers.kafka.reader import Reader
from streamcs_workers.operations import explain
from tests.samples import records_of


def test_explain_reads_little_of_the_log_and_says_what_the_alert_said_with_the_label(
    deploy, tmp_path, monkeypatch
):
    rows = streamcs.simulate(days=8, per_day=400, seed=4)
    rows["is_fraud"] = (rows.category == "gift cards").astype(int)
    settings = COLUMNS | {"entity": ("card",), "cost": 20, "cases_in_memory": 100, "chunk_size": 1000}
    site = deploy(**settings, maturity="1d", label_delay="1h")
    rows[:2000].to_csv(tmp_path / "past.csv", index=False)
    site.run("seed", tmp_path / "past.csv")
    scorer, labeller = site.start("scorer"), site.start("labeller")
    live = rows[2000:].drop(columns="is_fraud")
    for start in range(0, len(live), 100):
        site.send(site.topics.transactions, records_of(live[start : start + 100]), "card")
        scorer.reaches(min(start + 100, len(live)), "transactions_total")
    labeller.reaches(len(live), "ledger_transactions", kind="pending_transactions")
    labeller.stop()
    alert = site.messages(site.topics.alerts)[0]
    site.send(site.topics.labels, [{"id": alert["id"], "is_fraud": 1}], "id")
    site.send(site.topics.transactions, records_of(live[-1:].assign(id="latest")), "card")
    scorer.reaches(len(live) + 1, "transactions_total")

    explained = json.loads(site.run("explain", alert["id"], "--json").stdout)
    said = [reason["text"] for reason in alert["reasons"]]
    assert "category is gift cards" in said and explained["label"] == "fraud"
    assert [reason["text"] for reason in explained["reasons"]][: len(said)] == said
    assert explained["fields"].items() >= alert["fields"].items()

    read = Reader.read
    scanned = []

    def counting(reader, *stretch):
        for records in read(reader, *stretch):
            scanned.append(len(records) * (reader.topic == site.topics.decisions))
            yield records

    monkeypatch.setattr(Reader, "read", counting)
    elsewhere = replace(site.settings, state_dir=str(tmp_path / "another machine"))
    with Cluster(elsewhere) as far_away:
        for cluster in (site.cluster, far_away):
            for id in (live.id.iloc[0], live.id.iloc[600], "latest"):
                scanned.clear()
                assert [(one["id"], one["label"]) for one in explain.in_log(cluster, id)] == [(id, None)]
                assert sum(scanned) == 1  # the latest message, which no labeller has seen
        assert not list(explain.in_log(far_away, "no such id"))
