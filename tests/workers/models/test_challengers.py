import json
import re

import pytest

from streamcs.simulator import COLUMNS, simulate
from tests.faults import audit
from tests.samples import records_of

SHUFFLED = """
import numpy as np
from streamcs.learning import boosting
train, shuffled = boosting.train_boosted, np.random.default_rng(0).permutation
boosting.train_boosted = lambda rows, *rest: train(rows.having(fraud=shuffled(rows.fraud)), *rest)
"""


def test_a_bad_challenger_loses_in_shadow_and_a_good_one_is_promoted_under_traffic(deploy):
    payments = simulate(days=50, per_day=1000, seed=1)[:24_000]  # a change of tactics would fool both sides
    site = deploy(**COLUMNS, chunk_size=4000, maturity="1s", cost=30)
    scorer = site.start("scorer")
    labeller = site.start("labeller")
    site.start("trainer", "--chunk-size", 50_000, "--ensemble-size", 1, patch=SHUFFLED)
    site.start("trainer", "--site", "good")

    def send(rows):
        site.send(site.topics.labels, records_of(rows[rows.is_fraud == 1][["id", "is_fraud"]]), "id")
        site.send(site.topics.transactions, records_of(rows.drop(columns="is_fraud")), "card")

    def settled(rows):
        labeller.reaches(rows, "ledger_transactions", kind="transactions")
        return json.loads(site.run("models", "compare", "--json").stdout)

    assert "no challenger" in site.run("models", "promote", status=1).stderr
    send(payments[:8000])
    settled(8000)
    scorer.until(
        lambda: site.manifests() and (good := site.store.catalog.latest("good")) and good.chunks == 2,
        "members",
    )
    assert "Did you mean 'good'" in site.run("models", "challenge", "god", status=2).stderr
    site.run("models", "challenge", "good")
    scorer.until(lambda: "in shadow" in scorer.log, "the challenger")
    send(payments[8000:14_000])
    before = settled(14_000)["good against local"]
    assert before["interval"][1] < 0 and before["transactions"] == 6000
    assert not any("good" in alert["ensemble"] for alert in site.messages(site.topics.alerts))

    send(payments[14_000:17_000])
    assert "The evidence is enough" in site.run("models", "promote").stdout
    send(payments[17_000:18_000])
    scorer.until(lambda: re.search(r"Scoring with local-\d+ too, in shadow", scorer.log), "the switch")
    scorer.reaches(18_000, "transactions_total").kill()
    send(later := payments[18_000:])
    site.start("scorer")
    after = settled(len(payments))["local against good"]
    assert after["interval"][0] > 0 and after["benefit"] > 0
    alerts = [alert for alert in site.messages(site.topics.alerts) if alert["id"] in set(later.id)]
    assert alerts and all(alert["ensemble"].startswith("good-") for alert in alerts)
    assert not any(audit.lost_and_doubled(site, payments.id).values())
    shown = labeller.metric("comparison_money", rival="local against good", account="rival_benefit")
    assert shown == pytest.approx(after["rival_benefit"], abs=0.02)
    assert "is against this change" in site.run("models", "promote").stdout
