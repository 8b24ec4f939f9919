import json
import time

import pandas as pd
import pytest

from streamcs.records.standing_label import VERDICT_FIELD
from tests import online_orders
from tests.online_orders import SETTINGS, attack, day, in_order, orders, payments_of
from tests.samples import records_of

pytestmark = pytest.mark.kafka


def pay(site, rows):
    site.send(site.topics.transactions, records_of(payments_of(rows)), "card")


def incidents(site):
    return json.loads(site.run("incidents", "--json").stdout)


def test_the_workers_find_what_the_backtest_finds_through_kills(deploy, tmp_path, few_trees):
    frame = in_order(
        orders(24, 300),
        attack("issuer", 10, 3, 150, (200, 600), issuer=777),
        attack("mail", 15, 0.02, 200, seed=2, email=lambda card: f"x{card}@box.example"),
    )
    frame.loc[frame.time.between(day(19), day(21)), "amount"] *= 100
    expected = online_orders.backtest(frame, tmp_path)[0].incidents
    assert [one["fields"] for one in expected] == [["issuer"], ["email:domain"], ["amount"]]

    site = deploy(**SETTINGS, partitions=3)
    scorer = site.start("scorer")
    for end in (day(11), day(15.01), day(20)):
        watcher = site.start("watcher")
        rows = frame[int(scorer.metric("transactions_total")) : frame.time.searchsorted(end)]
        pay(site, rows)
        scorer.reaches(rows.index[-1] + 1, "transactions_total")
        watcher.reaches_at_least(1, "incidents_total")
        if end == day(20):
            watcher.reaches(1, "amounts_suspect")
            assert "FIX  Incident 3 is open: amount became" in site.run("doctor", status=1).stdout
        watcher.kill()
    pay(site, frame[frame.time >= day(20)])
    site.start("watcher").until(lambda: all(one["closed"] for one in incidents(site)), "all to close")

    found = incidents(site)
    for name in ("id", "kind", "segment"):
        assert [one.get(name) for one in found] == [one.get(name) for one in expected]
    assert [one.get("payments") for one in found] == [150, 200, None]


def test_a_payment_a_minute_after_the_tenth_verdict_is_alerted_on_and_a_storm_is_declined(deploy):
    frame = in_order(
        orders(12, 300),
        attack("issuer", 9, 3, 150, (200, 600), issuer=777),
        attack("storm", 10.5, 1, 3_000, (1, 1), seed=2, issuer=888),
    )
    site = deploy(**SETTINGS, actions=("review", "decline"), margin=0.3)
    scorer = site.start("scorer")
    site.start("labeller")
    watcher = site.start("watcher")
    before, after = frame[frame.time < day(10.6)], frame[frame.time >= day(10.6)]
    pay(site, before)
    watcher.reaches(len(before), "watched_transactions_total").reaches(2, "incidents_open")
    assert not site.messages(site.topics.alerts), "a surge alone stops nobody"

    verdicts = [{"id": id, VERDICT_FIELD: "fraud"} for id in before.id[before.attack == "issuer"][:10]]
    reports = [{"id": id, "is_fraud": True} for id in before.id[before.attack == "storm"][:50]]
    site.send(site.topics.labels, verdicts + reports, "id")
    watcher.reaches(2, "incidents_raising_p", seconds=55)
    time.sleep(1)  # in which a scorer reads the incidents ten times
    pay(site, after)
    scorer.reaches(len(frame), "transactions_total")

    alerts = pd.DataFrame(site.messages(site.topics.alerts)).set_index("id")
    assert set(alerts.index) == set(after.id[after.attack != ""])
    assert (alerts.action[after.id[after.attack == "storm"]] == "decline").all()
    first = alerts.loc[after.id[after.attack == "issuer"].iloc[0]]
    assert first.reasons[0]["text"].startswith("10 of the last")
    assert first.baseline + first.reasons[0]["contribution"] + first.remainder == pytest.approx(
        first.probability
    )

    site.run("incidents", "--expected", "1")
    watcher.until(lambda: incidents(site)[0]["expected"], "it to be expected")
    assert "Incident 1, expected" in site.run("incidents").stdout
    assert "no incident 9" in site.run("incidents", "--expected", "9", status=2).stderr
