"""Feeds past or simulated transactions to the topics, at a chosen rate."""

import time
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count

from streamcs.columns.units import NEVER, iso, micros
from streamcs.errors import InputError
from streamcs.intake.history import History
from streamcs.intake.label_file import LabelFile
from streamcs.progress import Progress
from streamcs.reading.files.source import Data
from streamcs.records.labels import Label
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema, source_of
from streamcs.settings import Settings

from ..kafka.cluster import Cluster
from ..messages.alerts import encode
from ..messages.keys import plain_keys

_SENDS_A_SECOND = 20


class Feeder:
    def __init__(self, cluster: Cluster, settings: Settings, rate: float, send_labels: str) -> None:
        self._cluster, self._topics = cluster, cluster.topics
        self._settings, self._schema = settings, Schema.of(settings)
        self._rate, self._mode = rate, send_labels
        if send_labels == "labelled" and self._schema.entities:
            raise InputError(
                "With entities, labels go through the labeller: use --send-labels all or frauds."
            )
        self._label_topic = self._topics.labelled if send_labels == "labelled" else self._topics.labels
        for topic in (self._topics.transactions, self._label_topic):
            cluster.partitions(topic)
        self._waiting: list[tuple[int, int, bytes, bytes]] = []  # a heap, by time and then by row
        self._started, self._count = 0.0, count()
        self.transactions = self.labels = 0

    def send(self, transactions: Transactions) -> None:
        """Their source holds the fields to send."""
        self._started = self._started or time.monotonic()
        for some in transactions.pieces(max(1, int(self._rate / _SENDS_A_SECOND)) if self._rate else 5_000):
            if self._rate:
                time.sleep(max(0, self._started + self.transactions / self._rate - time.monotonic()))
            messages = list(self._messages(some))
            self.send_labels(int(some.time[-1]))  # first, so that no transaction overtakes an earlier label
            self._cluster.send(messages)
            self.transactions += len(some)

    def send_labels(self, until: int = NEVER) -> None:
        due = []
        while self._waiting and self._waiting[0][0] <= until:
            due.append(heappop(self._waiting))
        self._cluster.send((self._label_topic, value, key) for *_, key, value in due)
        self.labels += len(due)

    def _messages(self, rows: Transactions) -> Iterator[tuple[str, bytes, bytes]]:
        schema, source = self._schema, rows.source
        columns = {field.name: source.field(field.name) for field in source.type}
        ids, keys = rows.id.to_pylist(), plain_keys(rows, schema)
        values = {name: column.to_pylist() for name, column in columns.items()} | {schema.id: ids}
        due = rows.label_due(micros(self._settings.label_delay)).tolist()
        for id, key, at, verdict, *row in zip(
            ids, keys, due, rows.label.tolist(), *values.values(), strict=True
        ):
            named = zip(values, row, strict=True)
            record = {name: value for name, value in named if value not in ("", None) and value == value}
            yield self._topics.transactions, encode(record), key
            if self._mode != "none" and verdict and (self._mode != "frauds" or verdict == Label.FRAUD):
                label = (
                    record.copy() if self._mode == "labelled" else {self._settings.label_id or schema.id: id}
                )
                label[schema.label] = label_value(verdict, self._settings)
                if self._settings.label_time:
                    label[self._settings.label_time] = iso(at)
                heappush(self._waiting, (at, next(self._count), id.encode(), encode(label)))


def label_value(verdict: int, settings: Settings) -> str:
    """A label that the workers read back as this verdict."""
    if verdict == Label.FRAUD:
        return settings.fraud_value[0] if settings.fraud_value else "fraud"
    return "legitimate" if verdict == Label.LEGITIMATE else "unknown"


def replay(
    cluster: Cluster, data: Data, labels: "Data | None", rate: float, send_labels: str, progress: Progress
) -> Feeder:
    if labels is not None and send_labels == "labelled":
        raise InputError("Labels from a file of their own go through the labeller: use --send-labels all.")
    with History(
        data, cluster.settings, progress, labelled=send_labels != "none" and labels is None
    ) as history:
        feeder = Feeder(cluster, history.settings, rate, send_labels)
        hindsight = (history.settings.label, history.settings.label_time)
        raw_fields, schema = (
            tuple(name for name in history.sample.fields if name not in hindsight),
            history.schema,
        )
        # Numbers go as JSON numbers, unless their spelling matters, as it does in a key.
        keys = (source_of(name)[0] for entity in schema.entities for name in entity)
        numeric = tuple({schema.amount, *schema.numbers}.difference(schema.ages, keys))
        history.load(raw_fields, numeric=numeric)
        label_file = None if labels is None else LabelFile.beside(history, labels, cluster.settings, progress)
        for batch in history:
            for piece in batch.pieces(max(1, int(rate)) if rate else len(batch)):
                feeder.send(label_file.applied_to(piece) if label_file else piece)
                progress.advance("Sending", feeder.transactions, len(history))
        feeder.send_labels()
        return feeder
