"""A verdict counts once, whenever the console is killed and whenever the broker is."""

import json
import random
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress

import httpx2
import pytest
from playwright.sync_api import expect

from streamcs.records.examples import Examples, Kind
from streamcs_workers.console.storage import outbox, verdicts
from streamcs_workers.console.storage.keys import entities_named, id_hash_of, signed
from streamcs_workers.messages.stored_batches import EVIDENCE, EXAMPLES
from tests.harness.broker import Broker
from tests.harness.console import RunningConsole
from tests.harness.deployment import Deployment

pytestmark = pytest.mark.kafka
AMOUNTS = {f"T{number}": 1_000.0 + number for number in range(12)}  # each is on a card of its own
# Between Kafka's commit and the database's, which is where a verdict could be sent twice.
DIES_AFTER_SENDING = """
import os
from streamcs_workers.console.storage import outbox
outbox.remove = lambda *_: os.kill(os.getpid(), 9)
"""
DOES_NOT_LOOK_IN_THE_TOPIC = """
from streamcs_workers.console.sources.topic_delivery import Delivery
Delivery._tokens_in_topic = lambda *_: set()
"""
SHORT_LEASE = """
from streamcs_workers.console import jobs
jobs._LEASE_SECONDS = 1
"""


class Story:
    """A deployment and its console, with a record of what analysts did, from which all else must follow."""

    def __init__(self, brokers, folder, closing):
        # The id is nested, as a verdict's then is too.
        self.site = site = closing(
            Deployment(brokers, folder, id="payment.id", entity=["card"], base_rate=0.5)
        )
        scorer = site.start("scorer")
        self.labeller = site.start("labeller")
        self.console = closing(RunningConsole(site.folder, site.schema)).start(SHORT_LEASE)
        payments = [
            {"payment": {"id": id}, "time": time.time(), "amount": amount, "card": f"card of {id}"}
            for id, amount in AMOUNTS.items()
        ]
        site.send(site.topics.transactions, payments, "card")
        self.labeller.reaches(len(AMOUNTS), "ledger_transactions", kind="pending_alerts")
        scorer.stop()
        self.client = self.console.ready().has_indexed(len(AMOUNTS)).client("analyst", "ana")
        self.said = defaultdict(list)  # by id: what should reach the topic, in order
        self.chargebacks = set()
        self._standing = defaultdict(list)  # by id: the forms that have not been undone

    def give(self, id, verdict):
        form = self.console.verdict_form([id], verdict)
        self._post_until("/verdicts", form, lambda given: given)
        self._standing[id].append(form)
        self.said[id].append(verdict)

    def undo_or_give(self, id, draw):
        standing = self._standing[id]
        if not standing or draw.random() < 0.6:
            return self.give(id, draw.choice(["fraud", "fraud", "legitimate", "unsure"]))
        self._post_until("/verdicts/undo", standing.pop(), lambda given: given[0].undone_at)
        return self.said[id].append(standing[-1]["verdict"] if standing else "withdrawn")

    def charge_back(self, id):
        self.site.send(self.site.topics.labels, [{"payment": {"id": id}, "is_fraud": True}])
        self.chargebacks.add(id)

    def settle(self):
        def is_delivered():
            with self.console.database.reading() as connection:
                return not outbox.count(connection)

        self.console.until(is_delivered, "the outbox to empty")
        labels = len(self.site.read(self.site.topics.labels))
        self.labeller.reaches(2 * labels, "labels_read")  # by each of its two partitions

    def faults(self):
        site = self.site
        found = []
        in_topic = defaultdict(list)
        for label in map(json.loads, (record.value for record in site.read(site.topics.labels))):
            if "analyst_verdict" in label:
                in_topic[label["payment.id"]].append(label["analyst_verdict"])
                assert label["analyst"] == "ana"
        evidence = defaultdict(list)
        for _, batch in site.batches(site.topics.evidence, EVIDENCE):
            for card, change in zip(signed(batch.entities[:, 0]).tolist(), batch.fraud.tolist(), strict=True):
                evidence[card].append(change)
        examples = Examples.concat([batch for _, batch in site.batches(site.topics.labelled, EXAMPLES)])
        corrections = examples[examples.kind == Kind.CORRECTION]

        fraud_money = 0
        for id, amount in AMOUNTS.items():
            if in_topic[id] != self.said[id]:
                found.append(f"{id}: the topic has {in_topic[id]}, and not {self.said[id]}")
            of_card = evidence[entities_named(site.schema, f"card of {id}")[0].hash]
            is_its = signed(corrections.id_hash) == id_hash_of(site.schema, id)
            taught = [1 if is_fraud else -1 for is_fraud in corrections.fraud[is_its]]
            expected = _changes([word == "fraud" for word in self.said[id]])
            if id in self.chargebacks:  # which cuts the changes short, at a point that timing decides
                expected = _changes([turn % 2 == 0 for turn in range(len(of_card) | 1)])
            if not of_card == taught == expected:
                found.append(f"{id}: its card got {of_card} and the trainer {taught}, and not {expected}")
            fraud_money += amount * sum(expected)
        booked = self.labeller.metric("ledger_money", account="pending_recovered")
        if booked != fraud_money:
            found.append(f"the ledger has {booked}, and not {fraud_money}")
        return found

    def _post_until(self, path, form, is_done):
        """As someone does who got no answer: send the same form again."""
        deadline = time.monotonic() + 120
        while True:
            with suppress(httpx2.TransportError):
                assert self.client.post(path, data=form, follow_redirects=False).status_code == 303
                break
            assert time.monotonic() < deadline, self.console.log
            time.sleep(0.1)
        with self.console.database.reading() as connection:
            assert is_done(verdicts.of_submission(connection, form["token"]))


def _changes(is_fraud):
    """1 for each turn to fraud, and -1 for each turn back."""
    steps = zip([False, *is_fraud], is_fraud, strict=False)
    return [int(after) - int(before) for before, after in steps if after != before]


def test_a_verdict_counts_once_through_kills_and_an_outage(tmp_path, closing, open_page):
    broker = closing(Broker(tmp_path).format())
    story = Story(broker.address, tmp_path, closing)
    console = story.console
    draw = random.Random(1)

    def restart():
        console.kill()
        console.start(SHORT_LEASE).ready()

    def wreck(draw):
        for _ in range(4):
            time.sleep(draw.uniform(0.5, 2.5))
            restart()
        time.sleep(draw.uniform(1.5, 2.5))
        broker.kill()

    wrecker = threading.Thread(target=wreck, args=(random.Random(2),))
    story.give("T0", "legitimate")
    story.charge_back("T0")
    story.charge_back("T1")
    wrecker.start()
    while wrecker.is_alive():
        story.undo_or_give(draw.choice(list(AMOUNTS)[:-1]), draw)
        time.sleep(draw.uniform(0, 0.1))

    page = open_page(console, "analyst", "ana")
    page.goto("/")
    expect(page.locator("#status")).to_contain_text("Kafka")
    page.goto(console.path_of("T11"))
    page.get_by_role("button", name="Fraud").click()
    expect(page.locator("#notice")).to_contain_text("Marked 1 payment as fraud")
    story.said["T11"].append("fraud")
    story.give("T2", "legitimate")  # it will reach the topic after the chargeback, or just before it
    restart()
    broker.start()
    story.charge_back("T2")

    story.settle()
    assert story.faults() == []
    assert Counter(word for words in story.said.values() for word in words)["withdrawn"] > 1
    page.goto("/")
    expect(page.locator("#status")).to_be_empty()


def test_a_console_that_dies_after_sending_sends_no_more_or_the_checker_tells(brokers, tmp_path, closing):
    story = Story(brokers, tmp_path, closing)
    console = story.console
    for id, patch in (("T0", ""), ("T1", DOES_NOT_LOOK_IN_THE_TOPIC)):
        assert story.faults() == []
        console.kill()
        console.start(SHORT_LEASE + DIES_AFTER_SENDING).ready()
        story.give(id, "fraud")
        assert console.process.wait(60) == -9
        console.start(SHORT_LEASE + patch).ready()
        story.settle()
    assert story.faults() == ["T1: the topic has ['fraud', 'fraud'], and not ['fraud']"]

    story.said["T2"].append("fraud")  # as if one were lost
    assert [fault.split()[1] for fault in story.faults()[1:]] == ["the", "its", "ledger"]
