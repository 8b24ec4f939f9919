import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import jsonschema

from tests.harness.processes import get

PATH = "/v1/transactions"


def payment(id, amount=1000):
    return {"id": id, "time": "2024-05-01T10:00:00Z", "amount": amount, "card": f"c{hash(str(id)) % 5}"}


def test_every_accepted_request_ends_in_one_decision_whatever_is_killed(deploy):
    site = deploy(entity=["card"], base_rate=0.2, snapshot_interval="1s")
    patient, hasty = site.start("gateway", "--deadline", "60s"), site.start("gateway", "--fallback", "alert")
    scorer = site.start("scorer").ready()
    patient.ready(), hasty.ready()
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
        == [(200, {"version": 1, "alert": True, "outcome": "fallback", "fallback": True, "accepted": True})]
        * 3
    )
    assert hasty.post(PATH, payment(19, 1)) == first[-1]
    hasty.kill()
    scorer = site.start("scorer")
    status, answer = patient.post(PATH, payment("a"))
    scorer.reaches(2, "transactions_total").kill()

    # A gateway that remembers no answer sends the retry on, and a scorer that has just recovered knows it.
    forgetful = "from streamcs_workers.gateway import desk; desk.REMEMBERED = 0\n"
    gateways = [site.start("gateway", "--deadline", "60s", patch=patch) for patch in ("", forgetful)]
    scorer = site.start("scorer")
    assert gateways[0].ready().post(PATH, payment("a")) == (status, answer) and answer["outcome"] == "alert"
    assert [gateways[1].ready().post(PATH, payment(id))[0] for id in ("a", 3)] == [409, 409]
    assert Counter(site.decisions().id.to_pylist()) == Counter(["a", "b", *map(str, range(20))])
    assert len(site.messages(site.topics.alerts)) == 17 and not scorer.metric("miskeyed_transactions_total")

    described = json.loads(get(f"http://127.0.0.1:{patient.gateway_port}/openapi.json")[1])
    schema = described["paths"][PATH]["post"]["responses"]["200"]["content"]["application/json"]["schema"]
    for reply in (answer, late[0][1]):
        jsonschema.validate(reply, schema | {"components": described["components"]})
    patient.stop()


def test_what_is_refused_reaches_no_topic(deploy):
    site = deploy(entity=["card"], label="is_fraud")
    assert "STREAMCS_GATEWAY_TOKEN" in site.run("gateway", status=2).stderr
    gateway = site.start(
        "gateway",
        "--deadline",
        "3s",
        patch="from streamcs_workers.gateway import api; api.MOST_AT_ONCE = 2\n",
    ).ready()
    for path, body, token, status, detail in [
        (PATH, payment("a"), "another", 401, "token"),
        ("/v1/labels", {"id": "a", "is_fraud": 1}, "é", 401, "token"),
        (PATH, payment("a") | {"note": "x" * 300_000}, None, 413, "larger"),
        (PATH, b'{"id": ', None, 422, "not valid JSON"),
        (PATH, b"", None, 422, "empty"),
        (PATH, payment(None), None, 422, "id is missing"),
        (PATH, payment("a", "a secret"), None, 422, "amount is not an amount"),
        ("/v1/labels", {"id": "a"}, None, 422, "is_fraud is missing"),
    ]:
        got, reply = gateway.post(path, body, *[token] if token else [])
        assert got == status and detail in reply["detail"] and "secret" not in reply["detail"] + gateway.log
    assert gateway.post("/v1/labels", {"id": 7, "is_fraud": "yes"})[0] == 202
    assert [record.key for record in site.read(site.topics.labels)] == [b"7"] and not site.read(
        site.topics.transactions
    )
    with ThreadPoolExecutor(5) as callers:
        statuses = Counter(
            status for status, _ in callers.map(lambda id: gateway.post(PATH, payment(id)), range(5))
        )
    assert statuses == {200: 2, 503: 3} and len(site.read(site.topics.transactions)) == 2
