"""The log, the ledger, the learner and the case follow what a checkout was told."""

import json

from streamcs.records.examples import Examples
from streamcs_workers.messages.stored_batches import EXAMPLES
from tests.harness.console import RunningConsole

PATH = "/v1/transactions"
DECLINES = {"entity": ["card"], "base_rate": 0.9, "actions": "decline", "margin": 0.1, "maturity": "1s"}
# It never hears of an answer, as when the broker is slow to deliver one that was committed in time.
DEAF = """
from streamcs_workers.gateway.pending_requests import PendingRequests
PendingRequests.deliver = lambda *given: None
"""


def payment(number):
    return {"id": f"p{number}", "time": "2024-05-01T10:00:00Z", "amount": 1000, "card": f"c{number}"}


def books(labeller):
    return [labeller.metric("ledger_money", account=name) for name in ("recovered", "reversed", "missed")]


def test_a_fraud_whose_answer_came_too_late_is_booked_as_missed(deploy):
    site = deploy(**DECLINES, session_timeout="60s", partitions=1)
    scorer, labeller = site.start("scorer"), site.start("labeller")
    gateway = site.start("gateway", "--deadline", "1s", patch=DEAF).started()
    scorer.ready()
    assert [gateway.post(PATH, payment(number))[1]["action"] for number in range(3)] == ["approve"] * 3
    site.send(site.topics.transactions, [payment(3)], "card")  # which nobody asked about, and is declined
    scorer.until(lambda: scorer.metric("transactions_total") == 4, "the scores")
    site.send(site.topics.labels, [{"id": f"p{number}", "label": 1} for number in range(4)], "id")
    labeller.until(lambda: labeller.metric("ledger_transactions", kind="frauds") == 4, "the books")
    assert books(labeller) == [1000, 0, 3000]

    examples = Examples.concat([batch for _, batch in site.batches(site.topics.labelled, EXAMPLES)])
    last_words = dict(zip(examples.id_hash.tolist(), examples.action.tolist(), strict=True))
    assert sorted(last_words.values()) == [0, 0, 0, 3]
    (explained,) = map(json.loads, site.run("explain", "p0", "--json").stdout.splitlines())
    assert (explained["action"], explained["outcome"]) == ("approve", "fallback")
    assert explained["features"]["card@count_1h"] == 0 and explained["probability"] == 0.9

    console = site.enter_context(RunningConsole(site.folder, site.schema)).start().ready().has_indexed(7)
    page = console.client("analyst").get(console.path_of("p0")).text
    assert "the caller was given the fallback" in page and "It was declined" not in page


def test_a_retry_fetches_the_decision_and_the_books_follow_it_with_one_alert(deploy):
    site = deploy(**DECLINES, partitions=1)
    hasty, patient = site.start("gateway").started(), site.start("gateway", "--deadline", "60s").started()
    assert all(hasty.post(PATH, payment(number))[1]["accepted"] for number in range(2))
    scorer = site.start("scorer")
    scorer.until(lambda: scorer.metric("transactions_total") == 2, "the scores").kill()
    assert not site.messages(site.topics.alerts)

    scorer, labeller = site.start("scorer").ready(), site.start("labeller")
    assert [patient.post(PATH, payment(0))[1]["action"] for _ in range(2)] == ["decline"] * 2
    scorer.until(lambda: scorer.metric("corrections_total") == 1, "the correction")
    site.send(site.topics.labels, [{"id": "p0", "label": 1}, {"id": "p1", "label": 1}], "id")
    labeller.until(lambda: labeller.metric("ledger_transactions", kind="frauds") == 2, "the books")
    assert books(labeller) == [1000, 0, 1000]
    assert [(alert["id"], alert["action"]) for alert in site.messages(site.topics.alerts)] == [
        ("p0", "decline")
    ]
