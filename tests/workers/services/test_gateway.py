import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from streamcs_workers.gateway.pending_requests import PendingRequest, PendingRequests, RequestKind
from tests.harness.broker import Broker
from tests.harness.deployment import Deployment
from tests.harness.processes import get, wait_for

PATH = "/v1/transactions"


def payment(id, amount=1000):
    return {"id": id, "time": "2024-05-01T10:00:00Z", "amount": amount, "card": f"c{hash(str(id)) % 5}"}


def test_every_accepted_request_ends_in_one_decision_whatever_is_killed(deploy):
    site = deploy(entity=["card"], base_rate=0.2, snapshot_interval="1s")
    patient = site.start("gateway", "--deadline", "60s")
    hasty = site.start("gateway", "--fallback", "alert")
    scorer = site.start("scorer").ready()
    patient.ready()
    hasty.ready()
    with ThreadPoolExecutor(8) as callers:
        first = list(callers.map(lambda n: patient.post(PATH, payment(n // 2, 100 * (n // 2))), range(40)))
    assert first[::2] == first[1::2] and [answer["alert"] for _, answer in first[::2]] == [
        n > 4 for n in range(20)
    ]
    assert (first[-1][1]["outcome"], first[-1][1]["risk"], first[-1][1]["fallback"]) == ("alert", 380, False)

    scorer.kill()
    late = [hasty.post(PATH, payment(id)) for id in ("a", "b", "a")]
    assert (
        late
        == [
            (
                200,
                {
                    "version": 1,
                    "alert": True,
                    "action": "review",
                    "outcome": "fallback",
                    "fallback": True,
                    "accepted": True,
                },
            )
        ]
        * 3
    )
    assert hasty.post(PATH, payment(19, 1900)) == first[-1]
    hasty.kill()
    scorer = site.start("scorer")
    status, answer = patient.post(PATH, payment("a"))
    scorer.reaches(2, "transactions_total").kill()

    # A gateway that remembers no answer sends the retry on, and a scorer that has just recovered knows it.
    forgetful = "from streamcs_workers.gateway import pending_requests; pending_requests.REMEMBERED = 0\n"
    gateways = [site.start("gateway", "--deadline", "60s", patch=patch) for patch in ("", forgetful)]
    scorer = site.start("scorer")
    assert gateways[0].ready().post(PATH, payment("a")) == (status, answer) and answer["outcome"] == "alert"
    assert gateways[1].ready().post(PATH, payment(3, 301))[0] == 409
    assert [gateways[1].post(PATH, one) for one in (payment("a"), payment(3, 300))] == [
        (200, answer),
        first[6],
    ]
    assert Counter(site.decisions().id.to_pylist()) == Counter(["a", "b", *map(str, range(20))])
    assert len(site.messages(site.topics.alerts)) == 17 and not scorer.metric("miskeyed_transactions_total")

    described = json.loads(get(f"http://127.0.0.1:{patient.gateway_port}/openapi.json")[1])
    schema = described["paths"][PATH]["post"]["responses"]["200"]["content"]["application/json"]["schema"]
    for reply in (answer, late[0][1]):
        jsonschema.validate(reply, schema | {"components": described["components"]})
    patient.stop()


def test_a_label_goes_to_its_topic_and_a_request_that_is_refused_to_none(deploy):
    site = deploy(entity=["card"], label="is_fraud")
    assert "STREAMCS_GATEWAY_TOKEN" in site.run("gateway", status=2).stderr
    gateway = site.start("gateway").started()
    assert gateway.post(PATH, payment(None))[0] == gateway.post("/v1/labels", {"id": "a"})[0] == 422
    assert gateway.post("/v1/labels", {"id": 7, "is_fraud": "yes"})[0] == 202
    assert [record.key for record in site.read(site.topics.labels)] == [b"7"]
    assert not site.read(site.topics.transactions)
    assert gateway.post(PATH, payment("a"))[1]["fallback"]
    told = Counter(dict(one.headers).get("streamcs-told") for one in site.read(site.topics.transactions))
    assert told == {None: 1, b"approve": 1}


def test_requests_that_nothing_sends_do_not_pile_up():
    pending = PendingRequests()
    given_up, waiting = (PendingRequest(b"{}", RequestKind.TRANSACTION) for _ in range(2))
    pending.add(given_up)
    pending.add(waiting)
    pending.remove(given_up)
    assert pending.take_unsent(0) == [waiting] and not pending.is_busy


RULES = """
[[rule]]
name = "new card"
when = "card@hours_since_last is missing and amount > 5000"
action = "alert"
[[rule]]
name = "rare card"
when = "card@count_30d < 1 and amount > 5000"
action = "alert"
[[rule]]
name = "trial"
when = "amount > 5000"
action = "alert"
shadow = true
[[rule]]
name = "listed"
when = "email in @blocked or card@count_1h > 50"
action = "alert"
"""


def real_answer(gateway, body):
    _, reply = gateway.post(PATH, body)
    return None if reply.get("fallback") else reply


@pytest.mark.kafka
def test_a_dead_scorer_is_seen_and_the_fallback_keeps_to_the_rules_even_without_kafka(tmp_path):
    with (
        Broker(tmp_path).format() as broker,
        Deployment(
            broker.address, tmp_path, entity=["card"], sensitive=["email"], session_timeout="60s"
        ) as site,
    ):
        (site.folder / "rules.toml").write_text(RULES)
        site.run("lists", "add", "blocked", "bad@example.com")
        site.run("rules", "publish", "rules.toml")
        scorer = site.start("scorer")
        gateway = site.start("gateway", "--stall-timeout", "8s").ready()
        assert "Every partition has a live scorer" in site.run("doctor").stdout

        answered = payment("answered", 9000) | {"email": "good@example.com"}
        first_answer = wait_for(lambda: real_answer(gateway, answered), "an answer in time")
        assert first_answer["action"] == "review"

        scorer.kill()  # it stays in its group for a minute
        assert "No scorer answers for the partitions [0, 1]" in site.run("doctor", status=1).stdout
        assert get(f"http://127.0.0.1:{gateway.port}/readyz") == (
            503,
            "not ok: no scorer answers for the partitions [0, 1]\n",
        )
        assert gateway.status("/healthz") == 200

        def fallbacks(run):
            listed = payment(f"{run}-listed", 2000) | {"email": "bad@example.com"}
            large = payment(f"{run}-large", 9000) | {"email": "good@example.com"}
            replies = [gateway.post(PATH, body)[1] for body in (listed, large)]
            return [(reply["fallback"], reply["alert"], reply.get("rule")) for reply in replies]

        assert fallbacks("first") == [(True, True, "listed"), (True, False, None)]
        broker.kill()
        time.sleep(9)  # any other worker would have exited by now
        assert fallbacks("second") == [(True, True, "listed"), (True, False, None)]
        assert gateway.post(PATH, answered) == (200, first_answer)
