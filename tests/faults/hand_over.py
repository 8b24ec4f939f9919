"""How long a transaction waits for its decision while scorers are restarted in turn, and after a kill -9.

The workers and the broker have their default timeouts, unlike those of the scenario.
"""

import json
import threading
import time
from collections import Counter

from kafka import KafkaConsumer, TopicPartition

from streamcs.simulator import COLUMNS, simulate
from tests.harness.broker import Broker
from tests.harness.deployment import Deployment
from tests.harness.processes import wait_for
from tests.samples import records_of

PARTITIONS = 6
RATE = 200
HISTORY = 100_000  # transactions that are scored first, so that there is some state to hand over
ROUNDS = 3


class Checkout(threading.Thread):
    """Sends transactions at an even pace, and notes when a read_committed consumer sees each one's score."""

    def __init__(self, site, records):
        super().__init__(daemon=True)
        self._site = site
        self._records = records
        self.is_sending = True
        self.sent_at = {}
        self.scored_at = {}
        self.scores = Counter()

    def run(self):
        site = self._site
        options = {"isolation_level": "read_committed", "fetch_max_wait_ms": 50}
        with KafkaConsumer(bootstrap_servers=site.settings.brokers, **options) as consumer:
            partitions = [TopicPartition(site.topics.scores, number) for number in range(PARTITIONS)]
            consumer.assign(partitions)
            for partition, end in consumer.end_offsets(partitions).items():
                consumer.seek(partition, end)
            started = time.monotonic()
            while self.is_sending or len(self.scored_at) < len(self.sent_at):
                while self.is_sending and len(self.sent_at) < (time.monotonic() - started) * RATE:
                    self._send(self._records[len(self.sent_at)])
                for records in consumer.poll(20).values():
                    for record in records:
                        self.scores[record.key.decode()] += 1
                        self.scored_at.setdefault(record.key.decode(), time.monotonic())

    def longest_wait(self, start, end):
        """Of the transactions that were sent between two moments."""
        return max(self.scored_at[id] - sent for id, sent in self.sent_at.items() if start <= sent < end)

    def _send(self, record):
        self.sent_at[record["id"]] = time.monotonic()
        value = json.dumps(record).encode()
        self._site.producer.send(self._site.topics.transactions, value, record["card"].encode())


def measure(folder):
    """The longest wait of each round, by what was done, and how many scores were lost or doubled."""
    records = records_of(simulate(days=40, per_day=5000).drop(columns="is_fraud"))
    settings = COLUMNS | {"base_rate": 0.05, "scores_topic": "scores", "session_timeout": None}
    (folder / "default-broker").mkdir()
    with (
        Broker(folder / "default-broker", {"group.initial.rebalance.delay.ms": 3000}).format() as broker,
        Deployment(broker.address, folder, PARTITIONS, **settings) as site,
    ):
        site.send(site.topics.transactions, records[:HISTORY], "card")
        scorers = [site.start("scorer").reaches(HISTORY, "transactions_total"), _join(site)]
        checkout = Checkout(site, records[HISTORY:])
        checkout.start()
        spans = []

        def replace_oldest(how):
            getattr(scorers.pop(0), how)()
            scorers[0].until(lambda: _owned(scorers[0]) == PARTITIONS, "it to take over")
            scorers.append(_join(site))
            time.sleep(1)

        for _ in range(ROUNDS):
            for name, steps in (("in a rolling restart", ["stop", "stop"]), ("after a kill -9", ["kill"])):
                started = time.monotonic()
                time.sleep(1)
                for how in steps:
                    replace_oldest(how)
                spans.append((name, started, time.monotonic()))
        checkout.is_sending = False
        wait_for(lambda: not checkout.is_alive(), "the last scores")
    waits = {}
    for name, start, end in spans:
        waits.setdefault(name, []).append(checkout.longest_wait(start, end))
    return waits, sum(checkout.scores[id] != 1 for id in checkout.sent_at)


def _join(site):
    scorer = site.start("scorer")
    return scorer.until(lambda: _owned(scorer) == PARTITIONS // 2, "its share")


def _owned(scorer):
    return scorer.exposition().count('transactions"} ')
