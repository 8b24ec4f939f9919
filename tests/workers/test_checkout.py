"""The gateway's routes, and all that follows from them, on Kafka and on one machine."""

import json
import re
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.harness.deployment import TOKEN
from tests.harness.processes import wait_for

PATH = "/v1/transactions"
DECLINES = {"entity": ["card"], "base_rate": 0.9, "actions": "decline", "margin": 0.1, "maturity": "1s"}
FORGETFUL = "from streamcs_workers.gateway import pending_requests; pending_requests.REMEMBERED = 0\n"


def payment(id, amount=1000):
    return {"id": id, "time": "2024-05-01T10:00:00Z", "amount": amount, "card": f"card of {id}"}


def books(shop):
    return [shop.metric("ledger_money", account=name) for name in ("recovered", "reversed", "missed")]


def test_what_is_refused_is_not_kept(either_driver):
    shop = either_driver(entity=["card"], label="is_fraud", session_timeout="60s")
    narrow = (
        "from streamcs_workers.gateway import api, handler\napi.MOST_AT_ONCE = handler.MOST_AT_ONCE = 2\n"
    )
    gateway = shop.start("--deadline", "3s", patch=narrow, stages=()).gateway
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
    with shop.held_up(), ThreadPoolExecutor(5) as callers:
        replies = list(callers.map(lambda id: gateway.post(PATH, payment(id)), range(5)))
    assert Counter(status for status, _ in replies) == {200: 2, 503: 3}
    shop.reaches(2, "transactions_total")
    answered = {str(id) for id, (status, _) in enumerate(replies) if status == 200}
    assert set(shop.decisions().id.to_pylist()) == answered


def test_only_an_identical_repeat_gets_the_first_answer(either_driver):
    shop = either_driver(
        entity=["card"], categories=["channel"], label="is_fraud", base_rate=0.5, deadline="30s"
    )
    gateway = shop.start(stages=()).gateway
    small = {"id": "g1", "time": "2024-05-01T10:00:00Z", "amount": 60, "card": "a"}
    status, approval = gateway.post(PATH, small)
    assert status == 200 and not approval["alert"] and "warnings" not in approval
    assert gateway.post(PATH, json.dumps(dict(reversed(small.items())), indent=2).encode()) == (200, approval)

    for patch in (None, "", FORGETFUL):
        if patch is not None:
            shop.kill()
            gateway = shop.start(patch=patch, stages=()).gateway
        status, reply = gateway.post(PATH, small | {"amount": 800})
        assert status == 409 and "new id" in reply["detail"]
        if not patch:
            assert gateway.post(PATH, small | {"amount": 800, "card": "b"})[0] == 409
        assert gateway.post(PATH, small) == (200, approval)
    assert gateway.post(PATH, small | {"amount": 800, "id": "g2"})[1]["alert"]
    assert sorted(shop.decisions().id.to_pylist()) == ["g1", "g2"]

    status, reply = gateway.post(PATH, small | {"id": "g3", "chanel": "web"})
    assert status == 200 and reply["warnings"] == [
        "No setting names the field 'chanel', so it was not used. Did you mean 'channel'?"
    ]
    status, reply = gateway.post(PATH, {"id": "g4", "time": 1, "amout": 5})
    assert status == 422 and "Did you mean 'amount'" in reply["warnings"][0]
    assert "'is_fraud'" in gateway.post("/v1/labels", {"id": "g1", "isfraud": 1})[1]["warnings"][0]

    refused = gateway.metric("gateway_requests_total", result="refused")
    with socket.create_connection(("127.0.0.1", gateway.gateway_port)) as caller:
        head = (
            f"POST {PATH} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 99\r\n\r\n"
        )
        caller.sendall(head.encode() + b'{"id": ')
    gateway.reaches(refused + 1, "gateway_requests_total", result="refused").stop()
    assert "Traceback" not in gateway.log and "ERROR" not in gateway.log


def test_the_books_follow_a_fallback_until_a_retry_fetches_the_decision(either_driver):
    shop = either_driver(**DECLINES, session_timeout="60s").start("--deadline", "1s")
    with shop.held_up():
        assert [shop.pay(payment(f"p{number}"))["action"] for number in range(3)] == ["approve"] * 3
    shop.reaches(3, "corrections_total")
    assert shop.pay(payment("p3"))["action"] == "decline"
    for number in range(4):
        shop.label({"id": f"p{number}", "label": 1})
    shop.reaches(4, "ledger_transactions", kind="frauds")
    assert books(shop) == [1000, 0, 3000]

    (explained,) = map(json.loads, shop.run("explain", "p0", "--json").stdout.splitlines())
    assert (explained["action"], explained["outcome"]) == ("approve", "fallback")
    assert explained["features"]["card@count_1h"] == 0 and explained["probability"] == 0.9
    console = shop.console().has_indexed(7)
    page = console.client("analyst").get(console.path_of("p0")).text
    assert "the caller was given the fallback" in page and "It was declined" not in page

    assert [shop.pay(payment("p0"))["action"] for _ in range(2)] == ["decline"] * 2
    shop.reaches(4, "corrections_total")
    shop.gateway.until(lambda: books(shop)[2] == 2000, "the books to follow the retry")


def test_rules_and_lists_take_effect_at_once_and_hold_in_the_fallback(either_driver):
    shop = either_driver(entity=["card"], sensitive=["email"], session_timeout="60s")
    shop.start("--deadline", "1s", stages=())
    (shop.site.folder / "rules.toml").write_text(
        '[[rule]]\nname = "listed"\nwhen = "email in @blocked"\naction = "review"'
    )
    shop.run("lists", "add", "blocked", "bad@example.com", "--expires", "1d")
    shop.run("rules", "publish", "rules.toml")
    for worker in shop.workers:
        worker.until(lambda worker=worker: worker.metric("rules_version") >= 2, "the rules")
    listed = {"email": "Bad@example.com"}
    assert shop.pay(payment("a") | listed)["rule"] == "listed" and "rule" not in shop.pay(payment("b"))
    with shop.held_up():
        reply = shop.pay(payment("c") | listed)
    assert (reply["fallback"], reply["action"], reply["rule"]) == (True, "review", "listed")

    assert "until" in shop.run("lists", "show", "bad@example.com").stdout
    shop.run("rules", "rollback")
    assert "back to version 0" in shop.run("rules", "history").stdout
    ids = iter(range(1000))
    wait_for(lambda: "rule" not in shop.pay(payment(next(ids)) | listed), "the rollback")


def test_a_review_is_judged_in_the_console_and_counts_until_it_is_undone(either_driver):
    shop = either_driver(entity=["card"], pass_through=["card"], base_rate=0.5, deadline="30s").start()
    assert [shop.pay(payment(id, amount))["alert"] for id, amount in (("a", 900), ("b", 9), ("c", 700))] == [
        True,
        False,
        True,
    ]
    shop.label({"id": "c", "label": 1})
    console = shop.console().has_indexed(3)
    analyst = console.client("analyst")
    console.until(
        lambda: set(re.findall(r"card of (\w)", analyst.get("/").text)) == {"a"},
        "a queue with only the review that has no label",
    )
    assert "card of b" not in analyst.get(console.path_of("a")).text

    form = console.verdict_form(["a"], "fraud")
    analyst.post("/verdicts", data=form)
    shop.reaches(1600, "ledger_money", account="pending_recovered")
    assert "Its label is fraud" in shop.run("explain", "a").stdout
    analyst.post("/verdicts/undo", data=form)
    shop.gateway.until(lambda: shop.metric("ledger_money", account="pending_recovered") == 700, "the undoing")
