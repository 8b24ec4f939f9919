"""How long decisions wait when one of three brokers goes, beside a plain producer's writes."""

import json
import threading
import time

import numpy as np
from confluent_kafka import Producer

from benchmarks.measuring import show
from streamcs.simulator import COLUMNS, simulate
from tests.faults import audit
from tests.harness.broker import ThreeBrokers
from tests.harness.deployment import Deployment
from tests.samples import records_of

RATE = 200
SECONDS_DOWN, SECONDS_TO_WATCH = 3, 20


class Steady(threading.Thread):
    """Sends at an even pace, and notes when each write is acknowledged and the scorer has committed it."""

    def __init__(self, site, scorer):
        super().__init__(daemon=True)
        self._site, self._scorer, self.is_done = site, scorer, False
        self.records = records_of(simulate(days=50, per_day=5000).drop(columns="is_fraud"))
        self.sent, self.written, self.decided = [], {}, []

    def run(self):
        producer = Producer(
            {
                "bootstrap.servers": ",".join(self._site.settings.brokers),
                "enable.idempotence": True,
                "log_level": 0,
            }
        )
        started = time.monotonic()
        while not self.is_done or len(producer) or len(self.decided) < len(self.sent):
            while not self.is_done and (at := len(self.sent)) < (time.monotonic() - started) * RATE:
                record = self.records[at]
                self.sent.append(time.monotonic())
                producer.produce(
                    self._site.topics.transactions,
                    json.dumps(record),
                    record["card"],
                    on_delivery=lambda *_, at=at: self.written.setdefault(at, time.monotonic()),
                )
            time.sleep(0.1)
            producer.poll(0)
            self.decided += [time.monotonic()] * (
                int(self._scorer.metric("transactions_total")) - len(self.decided)
            )

    def longest_waits(self, start, end):
        rows = np.flatnonzero((np.array(self.sent) >= start) & (np.array(self.sent) < end))
        return [max(seen[at] - self.sent[at] for at in rows) for seen in (self.written, self.decided)]


def failover(scratch):
    settings = COLUMNS | {"base_rate": 0.2, "session_timeout": None}
    with ThreeBrokers(scratch, {}) as brokers, Deployment(brokers.address, scratch, 6, **settings) as site:
        workers = [site.start(role).ready() for role in ("scorer", "labeller", "trainer")]
        (steady := Steady(site, workers[0])).start()
        spans = []
        for fault in ("kill", "stop"):
            for number, broker in enumerate(brokers.nodes, 1):
                time.sleep(5)
                started = time.monotonic()
                getattr(broker, fault)()
                time.sleep(SECONDS_DOWN)
                broker.start()
                brokers.wait_until_in_sync()
                time.sleep(max(0, started + SECONDS_TO_WATCH - time.monotonic()))
                spans.append((f"{fault} {number}", started - 1, time.monotonic()))
        steady.is_done = True
        steady.join(180)
        faults = audit.lost_and_doubled(site, [record["id"] for record in steady.records[: len(steady.sent)]])
        exits = sum(worker.process.poll() is not None for worker in workers)
    waits = np.array([steady.longest_waits(*span) for _, *span in spans])
    rows = [(name, *(f"{wait:.1f}" for wait in pair)) for (name, *_), pair in zip(spans, waits, strict=True)]
    show("The longest waits, in seconds", ("Broker", "A plain producer's write", "A decision"), rows)
    return {
        "seconds_behind_producer_after_kill": float(np.diff(waits[:3]).max()),
        "seconds_waited_in_rolling_restart": float(waits[3:, 1].max()),
        "failover_faults": sum(faults.values()) + exits,
    }
