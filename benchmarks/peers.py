"""The workers that the scorer is compared with, each a process: python -m benchmarks.peers NAME

It runs in a folder with streamcs.toml and job.json. All but the passthrough print their µs of CPU a record.
"""

import gc
import json
import sys
import time
from collections import defaultdict, deque
from datetime import datetime
from itertools import chain, count
from pathlib import Path

import confluent_kafka
import joblib
import msgspec
import numpy as np
import pandas as pd
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from streamcs_workers.kafka.cluster import FETCHING, Cluster, large_fetch
from streamcs_workers.kafka.group import GroupMember, Position
from streamcs_workers.kafka.outbox import Outbox
from streamcs_workers.memory import keep_freed_memory
from streamcs_workers.settings.loading import load_settings

WARM_UP = 0.25  # the share of each round's records that no worker is timed on, while its heap grows
_WINDOW_NAMES = [f"window_{at}" for at in range(100)]
WINDOWS = (86_400, 7 * 86_400, 30 * 86_400)


def bare(cluster, job):
    """kafka-python as it comes, only consuming, with the scorer's settings."""
    return _polls(cluster, job, lambda records: None)


def confluent(cluster, job):
    # The scorer needs these three of every record, and this client makes each on request.
    return _consumes(
        cluster, job, lambda some: [(one.value(), one.offset(), one.timestamp()) for one in some]
    )


class Windows:
    """Each entity's count, and the amount against its mean, over three windows."""

    def __init__(self):
        self._history = defaultdict(lambda: [[deque(), 0.0] for _ in WINDOWS])

    def __call__(self, when, amount, keys):
        now, row = datetime.fromisoformat(when).timestamp() if isinstance(when, str) else when, []
        for key in enumerate(keys):
            for length, window in zip(WINDOWS, self._history[key], strict=True):
                seen = window[0]
                while seen and seen[0][0] < now - length:
                    window[1] -= seen.popleft()[1]
                seen.append((now, amount))
                window[1] += amount
                row += len(seen), amount * len(seen) / (window[1] or 1)
        return [now // 3600 % 24, now // 86_400 % 7, *row]


class TypedFeatures:
    """A column at a time: the fields, a code for each category, and perhaps the entities' windows."""

    def __init__(self, settings, has_history):
        self._settings, self._windows = settings, Windows() if has_history else None
        self._entities = [name.split("+") for name in settings.entity]
        self._names = [
            *{
                settings.time,
                settings.amount,
                *settings.numbers,
                *settings.categories,
                *chain(*self._entities),
            }
        ]
        slots = {f"f{at}": name for at, name in enumerate(self._names)}
        record = msgspec.defstruct(
            "Record", [(slot, float | str | None, None) for slot in slots], rename=slots, gc=False
        )
        self._decode = msgspec.json.Decoder(record).decode
        self._codes = {name: defaultdict(count().__next__) for name in settings.categories}

    def __call__(self, values):
        settings, records = self._settings, map(msgspec.structs.astuple, map(self._decode, values))
        fields = dict(zip(self._names, zip(*records, strict=True), strict=True))
        columns = [fields[name] for name in (settings.amount, *settings.numbers)]
        columns += ([*map(codes.__getitem__, fields[name])] for name, codes in self._codes.items())
        if not self._windows:
            return np.array(columns, float).T
        keys = zip(*(zip(*map(fields.get, entity), strict=True) for entity in self._entities), strict=True)
        history = [*map(self._windows, fields[settings.time], fields[settings.amount], keys)]
        return np.hstack([np.array(columns, float).T, history])


def confluent_worker(cluster, job, has_history=True):
    """confluent-kafka, msgspec and LightGBM, in batches. It has no log, reasons or transactions."""
    features, boosters = (
        TypedFeatures(cluster.settings, has_history),
        joblib.load("boosters.joblib")[has_history],
    )
    producer = confluent_kafka.Producer({"bootstrap.servers": cluster.settings.brokers[0]})

    def handle(records):
        matrix = features(values := [record.value() for record in records])
        probability = sum(booster.predict(matrix, num_threads=1) for booster in boosters) / len(boosters)
        for row in np.flatnonzero(probability * matrix[:, 0] > cluster.settings.cost):
            producer.produce(cluster.topics.alerts, values[row])
        producer.flush()

    return _consumes(cluster, job, handle)


def stateless(cluster, job):
    return confluent_worker(cluster, job, has_history=False)


def _consumes(cluster, job, handle):
    options = {
        "bootstrap.servers": cluster.settings.brokers[0],
        "group.id": "peer",
        "enable.auto.commit": False,
    }
    consumer = confluent_kafka.Consumer(
        options | {"fetch.queue.backoff.ms": 10, "max.partition.fetch.bytes": 4 << 20}
    )
    topic = cluster.topics.transactions
    consumer.assign([confluent_kafka.TopicPartition(topic, *start) for start in enumerate(job["starts"])])

    def drop_prefetched():  # or up to 100,000 of the timed records are fetched in the warm-up
        for place in consumer.position(consumer.assignment()):
            if place.offset < 0:
                place.offset = job["starts"][place.partition]
            consumer.seek(place)

    return _timed(job, lambda: consumer.consume(FETCHING["max_poll_records"], 0.05), handle, drop_prefetched)


class PlainFeatures:
    """A DataFrame, from a dictionary for each record."""

    def __init__(self, settings):
        self._settings, self._entities = settings, [name.split("+") for name in settings.entity]
        self._windows, self._codes = Windows(), defaultdict(dict)

    def __call__(self, records):
        return pd.DataFrame(map(self._row, records))

    def _row(self, record):
        settings = self._settings
        row = {"amount": record[settings.amount]}
        for name in settings.numbers:
            row[name] = record.get(name, float("nan"))
        for name in settings.categories:
            row[name] = self._codes[name].setdefault(record.get(name), len(self._codes[name]))
        keys = [tuple(map(record.get, entity)) for entity in self._entities]
        return row | dict(
            zip(_WINDOW_NAMES, self._windows(record[settings.time], row["amount"], keys), strict=False)
        )


def plain(cluster, job):
    """The worker that people write first. It keeps no log and has no transactions."""
    settings, features, members = (
        cluster.settings,
        PlainFeatures(cluster.settings),
        joblib.load("members.joblib"),
    )
    producer = KafkaProducer(bootstrap_servers=settings.brokers)

    def handle(records):
        parsed = [json.loads(record.value) for record in records]
        frame = features(parsed)
        probability = sum(member.predict_proba(frame)[:, 1] for member in members) / len(members)
        for row in (probability * frame["amount"].to_numpy() > settings.cost).nonzero()[0]:
            producer.send(cluster.topics.alerts, json.dumps(parsed[row]).encode())

    return _polls(cluster, job, handle)


def passthrough(cluster, job):
    """Forwards every tenth record to the alerts topic, unread, and commits as the scorer does."""
    group, current = GroupMember(cluster, "passthrough", cluster.topics.transactions), None
    outbox = Outbox(cluster, "passthrough", group)
    while True:
        polled, assignment = group.poll(0.05), group.assignment
        if assignment and assignment is not current:
            current = assignment
            outbox.take_over(assignment)
            for partition in assignment.partitions:
                group.start(partition, job["starts"][partition])
            print("ready", flush=True)
        elif polled:
            outbox.begin([(cluster.topics.alerts, 0)])
            for fetch in polled.values():
                for record in fetch.records[fetch.records.offset % 10 == 0]:
                    outbox.send(cluster.topics.alerts, record.value, record.headers[0][1])
            outbox.commit({at: Position(fetch.end) for at, fetch in polled.items()}, assignment)


def _polls(cluster, job, handle):
    consumer = KafkaConsumer(
        bootstrap_servers=cluster.settings.brokers,
        metrics_enabled=False,
        **FETCHING | large_fetch(len(job["starts"])),
    )
    places = [TopicPartition(cluster.topics.transactions, at) for at in range(len(job["starts"]))]
    consumer.assign(places)
    for place, start in zip(places, job["starts"], strict=True):
        consumer.seek(place, start)
    return _timed(job, lambda: [*chain.from_iterable(consumer.poll(50).values())], handle)


def _timed(job, poll, handle, when_warm=lambda: None):
    """µs of CPU a record, after the warm-up."""
    done, start = 0, None
    while done < job["records"]:
        if start is None and done >= job["records"] * WARM_UP:
            when_warm()
            start = done, time.process_time()
        if records := poll():
            handle(records)
            done += len(records)
    return (time.process_time() - start[1]) / (done - start[0]) * 1e6


if __name__ == "__main__":
    peer = {
        peer.__name__: peer for peer in (bare, confluent, confluent_worker, stateless, plain, passthrough)
    }[sys.argv[1]]
    gc.set_threshold(200_000, 20, 20), keep_freed_memory()  # as the scorer does
    given = json.loads(Path("job.json").read_text())
    with Cluster(load_settings({}, None)) as connected:
        print(peer(connected, given))
