"""From a record's planned send time until a read_committed consumer sees its alert."""

import threading
import time
from collections import defaultdict
from contextlib import contextmanager

import confluent_kafka
import msgspec
import numpy as np

from benchmarks.live import PARTITIONS, Live, deployed
from benchmarks.measuring import ratio, show, spread
from streamcs_workers.kafka.reader import Reader
from tests.harness.processes import spawn, wait_for

RATE, SECONDS, WARM_UP_SECONDS, ROUNDS = 2_000, 22, 2, 3
ALERT_RATE = 0.1  # high, so that the tail has samples
QUANTILES = (0.5, 0.99, 0.999)


def latency(dataset):
    with deployed(dataset) as site:
        live, millis = Live(dataset, site), defaultdict(list)
        cost, scored = live.cost_for(ALERT_RATE), site.topics.transactions
        forwarded = f"{site.settings.prefix}.peer"
        site.cluster.admin.create_topics(
            {forwarded: {"num_partitions": PARTITIONS, "replication_factor": 1}}, wait_for_metadata=True
        )
        for _ in range(ROUNDS):
            with _passthrough(live, forwarded):
                millis["Passthrough"].append(_measure(live, forwarded))
            scorer = site.start("scorer", "--cost", cost).ready()
            millis["The scorer"].append(_measure(live, scored))
            with _swapping(live):
                millis["The scorer, with a new member each second"].append(_measure(live, scored))
            assert scorer.log.count("Scoring with") > SECONDS / 2
            scorer.stop()
    rows = [
        (name, *(spread(column, 0) for column in zip(*runs, strict=True))) for name, runs in millis.items()
    ]
    show(f"Milliseconds on {dataset.name}, at {RATE:,} a second", ("Worker", "p50", "p99", "p99.9"), rows)
    peer, steady, swapping = ([run[1] for run in runs] for runs in millis.values())
    print(f"The ratio of the p99s, by round: {spread(np.divide(steady, peer))}")
    return {
        "p99_vs_passthrough": ratio(steady, peer),
        "p99_swapping_vs_passthrough": ratio(swapping, peer),
    }


def _measure(live, topic):
    site, count = live.site, min(RATE * (SECONDS + WARM_UP_SECONDS), live.left)
    consumer = confluent_kafka.Consumer(
        {"bootstrap.servers": site.settings.brokers[0], "group.id": "watcher", "fetch.wait.max.ms": 100}
    )
    consumer.assign(
        [
            confluent_kafka.TopicPartition(
                site.topics.alerts, 0, *Reader(site.cluster, site.topics.alerts).ends()
            )
        ]
    )
    (rows, messages), is_scorer = live.take(count), topic == site.topics.transactions
    if not is_scorer:
        live.sent = rows.start  # the passthrough keeps no state, so its rows can be used again
    start, sent, seen = time.monotonic() + 0.5, 0, {}
    planned = {id: start + at / RATE for at, (id, _, _) in enumerate(messages)}
    while (now := time.monotonic()) < start + count / RATE + 2:
        while sent < min(count, (now - start) * RATE):
            id, key, value = messages[sent]
            live.producer.produce(topic, value, key, headers=[("id", id)])
            if not (sent := sent + 1) % 200 and is_scorer:
                live.send_evidence(slice(rows.start + sent - 200, rows.start + sent))
        for alert in consumer.consume(1000, 0.001):
            seen[alert.key().decode()] = time.monotonic()
    consumer.close()
    delays = [at - planned[id] for id, at in seen.items() if planned.get(id, 0) > start + WARM_UP_SECONDS]
    assert len(delays) > 100 and (
        live.is_scored() if is_scorer else abs(len(seen) - count * ALERT_RATE) <= PARTITIONS
    )
    return np.quantile(delays, QUANTILES) * 1000


@contextmanager
def _swapping(live):
    site, done = live.site, threading.Event()

    def publish():
        while not done.wait(1):
            latest = site.manifests()[-1]
            members = site.store.members(latest)
            version = f"local-{int(latest.version.rpartition('-')[2]) + 1}"
            members[version] = members.pop(next(iter(members)))
            site.store.publish(msgspec.structs.replace(latest, version=version), members)

    thread = threading.Thread(target=publish)
    thread.start()
    yield
    done.set()
    thread.join()


@contextmanager
def _passthrough(live, topic):
    command, options = live.peer("passthrough", Reader(live.site.cluster, topic).ends(), 0)
    options["env"]["STREAMCS_TRANSACTIONS_TOPIC"] = topic
    (log := live.site.folder / "passthrough.log").write_text("")
    process = spawn(command, log, **options)
    wait_for(lambda: "ready" in log.read_text(), "the passthrough to start")
    yield
    process.kill()
    process.wait()
