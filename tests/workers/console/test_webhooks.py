"""What goes out: webhooks through kills and a bad receiver, on both drivers, and notices to people."""

import json
import math
import threading
import time
from itertools import cycle

import pandas as pd
import pytest

from streamcs.columns.units import DAY, HOUR
from streamcs.errors import InputError
from streamcs.store.state_file import StateFile
from streamcs_workers.console import notices
from streamcs_workers.console import sender as its_module
from streamcs_workers.console.sender import Sender
from streamcs_workers.console.storage import webhooks
from streamcs_workers.settings import WorkerSettings
from streamcs_workers.timing import wall_time
from streamcs_workers.webhooks.channels import channels_in
from streamcs_workers.webhooks.receiver import Receiver
from tests.harness.console import LocalConsole, RunningConsole
from tests.harness.events import WEBHOOK_SECRET, Endpoint
from tests.harness.live import OnKafka
from tests.harness.shop import HOSTILE_ID, score
from tests.samples import assert_fits_schema
from tests.workers.console.test_incidents import KEY as ORDERS_KEY
from tests.workers.console.test_incidents import between, first_state
from tests.workers.console.test_incidents import score as score_orders

IMPATIENT = """
from streamcs_workers.console import jobs
from streamcs_workers.webhooks import receiver
jobs._LEASE_SECONDS = 1
receiver._SECONDS_TO_ANSWER = 1
"""
DIES_AFTER_POSTING = """
import os
from streamcs_workers.console.storage import webhooks
webhooks.remove = lambda *_: os.kill(os.getpid(), 9)
"""


def test_every_event_arrives_in_order_under_one_id_through_kills_and_a_bad_receiver(either_driver, closing):
    endpoint, elsewhere = Endpoint(), closing(Endpoint())
    shop = either_driver(base_rate=0.5, pass_through=["note"]).start("--deadline", "30s")
    flags = () if isinstance(shop, OnKafka) else ("--state", shop.state)
    variables = {"STREAMCS_WEBHOOK_URL": endpoint.url, "STREAMCS_WEBHOOK_SECRET": WEBHOOK_SECRET}
    console = closing(RunningConsole(shop.site.folder, shop.site.schema, *flags, **variables))
    admin = console.start(IMPATIENT).ready().client("admin")
    expected = {}

    def pay_and_judge(numbers):
        for number in numbers:
            payment = {
                "id": f"T{number}",
                "time": time.time(),
                "amount": 100 + 200 * (number % 3),
                "note": "é",
            }
            expected[payment["id"]] = ["alert.created"] * shop.pay(payment)["alert"]
        console.has_indexed(len(expected))
        for id in (f"T{number}" for number in numbers[::2]):
            form = console.verdict_form([id], "fraud", note="Not for the shop")
            admin.post("/verdicts", data=form), admin.post("/verdicts/undo", data=form)
            admin.post("/verdicts", data=console.verdict_form([id], "legitimate"))
            expected[id] += ["verdict.given", "verdict.undone", "verdict.given"]

    def restart(patch=""):
        console.kill()
        console.start(IMPATIENT + patch)

    pay_and_judge(range(6))  # while the receiver is down
    console.until(lambda: "cannot be reached" in admin.get("/webhooks").text, "the failures to be shown")
    turns = cycle([(307, {"Location": elsewhere.url}), None, (500, {}), (200, {})])
    endpoint.answer = lambda: next(turns) or time.sleep(1.5) or (200, {})
    closing(endpoint)
    restart()
    console.ready()
    pay_and_judge(range(6, 12))
    console.until(lambda: len(endpoint.tried) > 8, "some tries")
    admin.post("/index/rebuild"), admin.post("/webhooks/send-again")
    endpoint.answer = lambda: (200, {})
    restart(DIES_AFTER_POSTING)
    assert console.process.wait(60) == -9
    restart()
    console.ready().until(lambda: "0 events are waiting" in admin.get("/webhooks").text, "all to arrive")

    events = list(endpoint.events().values())
    assert {id: [one["type"] for one in events if one["data"]["id"] == id] for id in expected} == expected
    assert len(endpoint.taken) > len(events) and not elsewhere.tried
    alerts = [one["data"] for one in events if one["type"] == "alert.created"]
    assert_fits_schema("alert", alerts)
    assert all(alert["fields"] == {"note": "é"} for alert in alerts) and "Not for" not in json.dumps(events)
    if isinstance(shop, OnKafka):
        assert {json.dumps(one) for one in alerts} == set(
            map(json.dumps, shop.site.messages(shop.site.topics.alerts))
        )


def test_payments_are_answered_while_a_receiver_hangs(one_machine, closing):
    endpoint, released = closing(Endpoint()), threading.Event()
    endpoint.answer = lambda: released.wait(60) and (200, {})
    shop = one_machine(base_rate=0.5, webhook_url=endpoint.url, webhook_secret=WEBHOOK_SECRET).start(
        "--deadline", "10s"
    )
    shop.pay({"id": "first", "time": time.time(), "amount": 500})
    shop.gateway.until(lambda: endpoint.tried, "the receiver to hang")
    assert not any(shop.pay({"id": n, "time": time.time(), "amount": 500})["fallback"] for n in range(1, 41))
    assert not endpoint.taken
    released.set()
    shop.gateway.until(lambda: len(endpoint.events()) == 41, "the alerts")
    shop.gateway.until(
        lambda: 'webhooks{state="waiting",worker="console"} 0' in shop.gateway.exposition(), "none"
    )


def send_all(sender):
    for _ in range(3):
        sender._time_to_collect._last = -math.inf
        while not sender.send():
            pass


@pytest.fixture
def sending(closing):
    def begin(console):
        endpoint = closing(Endpoint())
        return endpoint, Sender(console.database, console.source, Receiver(endpoint.url, WEBHOOK_SECRET))

    return begin


def test_the_past_is_not_sent_nor_a_day_twice_and_no_card_number_goes_out(console, shop, sending):
    endpoint, sender = sending(console)
    send_all(sender)
    assert not endpoint.tried
    decided = score(console.state, shop.tomorrow)
    send_all(sender)
    assert sorted(one["data"]["id"] for one in endpoint.events().values()) == sorted(
        decided.id[decided.alert == 1]
    )
    assert all(one["data"]["reasons"] for one in endpoint.events().values())
    sent = b"".join(body for *_, body in endpoint.taken)
    assert not any(text.encode() in sent for text in (*shop.tomorrow.card, *shop.tomorrow.email))

    StateFile(console.state).undo()
    send_all(sender)
    assert len(endpoint.tried) == decided.alert.sum() > 0


def test_what_is_given_up_holds_its_payment_back_until_it_is_sent_again(console, sending, monkeypatch):
    endpoint, sender = sending(console)
    admin = console.client("admin")
    endpoint.answer = lambda: (429, {"Retry-After": "7200"})
    form = console.verdict_form([HOSTILE_ID], "fraud")
    admin.post("/verdicts", data=form), admin.post("/verdicts/undo", data=form)

    def tries_after(duration):
        for module in (webhooks, its_module):
            monkeypatch.setattr(module, "wall_time", lambda: wall_time() + duration)
        send_all(sender)
        return len(endpoint.tried)

    assert [tries_after(duration) for duration in (0, HOUR, 3 * HOUR, 4 * DAY, 5 * DAY)] == [1, 1, 2, 3, 3]
    assert "Given up" in admin.get("/webhooks").text
    endpoint.answer = lambda: (410, {})
    admin.post("/webhooks/send-again")
    assert [tries_after(5 * DAY), tries_after(6 * DAY)] == [4, 4]
    endpoint.answer = lambda: (200, {})
    admin.post("/webhooks/send-again")
    tries_after(6 * DAY)
    assert [(one["type"], one["data"]) for one in endpoint.events().values()] == [
        ("verdict.given", {"id": HOSTILE_ID, "verdict": "fraud"}),
        ("verdict.undone", {"id": HOSTILE_ID, "verdict": "fraud", "standing": None}),
    ]


def test_an_attack_is_one_notice_and_two_events_and_other_notices_come_daily(
    tmp_path, closing, sending, monkeypatch
):
    state = first_state(tmp_path)
    console = closing(LocalConsole(state, hash_key=ORDERS_KEY)).catch_up()
    endpoint, sender = sending(console)
    working, failing = closing(Endpoint()), closing(Endpoint())
    failing.answer = lambda: (500, {})
    channels = channels_in(f"json://127.0.0.1:{failing.port}, json://127.0.0.1:{working.port}")
    for channel in channels:
        channel._service.request_rate_per_sec = 0
    teller = notices.Notices(console.database, console.source, channels, "https://fraud.example")

    def told(word):
        return [notice for *_, body in working.taken if word in (notice := json.loads(body))["title"]]

    for day in (12, 12.5, 13, 14):
        score_orders(state, between(day, day + 0.5 + 0.5 * (day > 12.5)))
        console.catch_up(), send_all(sender), teller.send()
    (attack,) = told("issuer")
    assert "Incident 1" in attack["message"] and attack["message"].endswith("https://fraud.example/incidents")
    assert len(told("queue is growing old")) == 1 and not told("Webhooks")

    endpoint.answer = lambda: (500, {})
    console.client("admin").post("/incidents/1/expected")
    send_all(sender)
    monkeypatch.setattr(notices, "wall_time", lambda: wall_time() + 2 * HOUR)
    teller.send(), teller.send()
    assert len(told("Webhooks keep failing")) == 1
    endpoint.answer = lambda: (200, {})
    console.client("admin").post("/webhooks/send-again")
    send_all(sender)
    of_incidents = [one for one in endpoint.events().values() if one["type"].startswith("incident")]
    assert [(one["type"], one["data"]["id"]) for one in of_incidents] == [
        ("incident.opened", 1),
        ("incident.closed", 1),
    ]

    last = between(15, 16)
    score_orders(state, last.assign(time=last.time + pd.Timedelta(days=5)))
    console.catch_up(), teller.send(), teller.send()
    weeks = told("The week from")
    assert len({one["title"] for one in weeks}) == len(weeks) > 0
    assert sum(int(one["message"].split()[0].replace(",", "")) for one in weeks) <= len(between(12, 16))


@pytest.mark.parametrize(
    "settings",
    [
        {"webhook_url": "https://shop.example/hunter2"},
        {"webhook_url": "ftp://hunter2", "webhook_secret": WEBHOOK_SECRET},
        {"webhook_url": "https://shop.example", "webhook_secret": "hunter2"},
    ],
)
def test_a_bad_setting_is_refused_without_being_shown(settings):
    with pytest.raises(InputError) as refusal:
        WorkerSettings.of(settings)
    assert "hunter2" not in str(refusal.value)
