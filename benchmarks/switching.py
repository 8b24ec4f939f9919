"""What a team needs in order to switch: the incumbent's price, a challenger, a hold-out, and the gateway."""

import asyncio
import json
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager

import confluent_kafka
import msgspec
import numpy as np

from benchmarks.callers import at_a_rate
from benchmarks.live import Live, deployed
from benchmarks.measuring import ratio, show, spread
from benchmarks.throughput import MOST_PER_ROUND, ROUNDS, score_backlog
from streamcs_workers.kafka.reader import Reader
from streamcs_workers.messages import heartbeats
from streamcs_workers.messages.answers import HEADER
from streamcs_workers.models.catalog import Challenge

RATE, SECONDS, WARM_UP_SECONDS, GATEWAY_ROUNDS = 200, 32, 2, 3


def cost_of_a_challenger(dataset):
    """The challenger has the same members, so it is of the same size."""
    with deployed(dataset) as site:
        live, micros, latest = Live(dataset, site), defaultdict(list), site.manifests()[-1]
        copy = msgspec.structs.replace(
            latest, site="new", version="new-1", epoch=site.store.start_epoch("new")
        )
        site.store.publish(copy, site.store.members(latest))
        count = min(live.left // (2 * ROUNDS), MOST_PER_ROUND)
        for _ in range(ROUNDS):
            for challenger in (None, "new"):
                site.store.set_challenge("local", Challenge("local", challenger))
                micros[challenger].append(score_backlog(live, count, ())[0])
        assert site.logged()[-1][2].comparison[0].as_py() == "new against local"
    show(
        f"{dataset.name}: {ROUNDS} rounds of {count:,} records",
        ("Challenger", "µs of CPU a record"),
        [(name, spread(times)) for name, times in micros.items()],
    )
    return {"throughput_with_challenger": ratio(*micros.values())}


def gateway(dataset):
    """The scorer's own time is from a record's planned send until its answer is read from the topic."""
    with deployed(dataset, session_timeout="6s") as site:
        live, millis = Live(dataset, site), defaultdict(list)
        scorer, front = site.start("scorer").ready(), site.start("gateway").ready()
        for _ in range(GATEWAY_ROUNDS):
            millis["The scorer's own"].append(_quantiles(_through_topics(live)))
            replies = asyncio.run(_through_gateway(live, front))
            assert not any(reply["fallback"] for _, reply, _ in replies)
            millis["Through the gateway"].append(_quantiles([seconds for *_, seconds in replies]))
        with _killed(scorer):
            replies = asyncio.run(_through_gateway(live, front))
        site.start("scorer").until(live.is_scored, "the backlog")
        logged = site.decisions()
    decided = Counter(logged[~logged.is_correction].id.to_pylist())
    rows = [
        (name, *(spread(column, 0) for column in zip(*runs, strict=True))) for name, runs in millis.items()
    ]
    show(f"Milliseconds on {dataset.name}, at {RATE} a second", ("", "p50", "p99"), rows)
    late = [reply for _, reply, _ in replies if reply["fallback"]]
    print(f"Scorer killed: {len(late):,} fallbacks, {sum(one['accepted'] for one in late):,} accepted.")
    print(f"The log has {logged.is_correction.sum():,} corrections, to what the callers were told.")
    own, fronted = ([run[1] for run in runs] for runs in millis.values())
    print(f"The ratio of the p99s, by round: {spread(np.divide(fronted, own))}")
    return {
        "gateway_p99_vs_scorer": ratio(fronted, own),
        "gateway_slowest_reply_ms": 1000 * max(seconds for *_, seconds in replies),
        "gateway_requests_not_decided_once": sum(decided[id] != 1 for id, *_ in replies),
    }


@contextmanager
def _killed(scorer):
    timer = threading.Timer(SECONDS / 2, scorer.kill)
    timer.start()
    yield
    timer.join()


def _quantiles(seconds):
    return np.quantile(seconds[RATE * WARM_UP_SECONDS :], (0.5, 0.99)) * 1000


def _through_topics(live):
    site, (_, messages) = live.site, live.take(RATE * SECONDS)
    producer = live.fast_producer(site, **{"linger.ms": 0, "partitioner": "murmur2_random"})
    consumer = confluent_kafka.Consumer(
        {"bootstrap.servers": site.settings.brokers[0], "group.id": "watcher"}
    )
    consumer.assign(
        [
            confluent_kafka.TopicPartition(
                site.topics.answers, 0, *Reader(site.cluster, site.topics.answers).ends()
            )
        ]
    )
    start, sent, seen = time.monotonic() + 1, 0, {}
    while len(seen) < len(messages):
        while sent < min(len(messages), (time.monotonic() - start) * RATE):
            producer.produce(site.topics.transactions, messages[sent][2], messages[sent][1], headers=[HEADER])
            sent += 1
        for answer in consumer.consume(100, 0.001):
            if answer.key() != heartbeats.KEY:
                seen[json.loads(answer.value())["id"]] = time.monotonic()
    consumer.close()
    return [seen[id] - start - at / RATE for at, (id, *_) in enumerate(messages)]


async def _through_gateway(live, front):
    return await at_a_rate(front.gateway_port, live.take(RATE * SECONDS)[1], RATE)
