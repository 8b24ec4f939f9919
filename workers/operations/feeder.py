"""Sends past or simulated transactions to their topic at a chosen rate, and their labels after them."""

import time
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count
from typing import Any, NamedTuple

from streamcs.columns.units import NEVER, iso, micros
from streamcs.errors import InputError
from streamcs.records.labels import Label
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema
from streamcs.settings import Settings

from ..kafka.cluster import Cluster
from ..messages.alerts import encode
from ..messages.keys import routings

_SENDS_A_SECOND = 20
_ROWS_AT_FULL_SPEED = 5_000


class _WaitingLabel(NamedTuple):
    due: int
    number: int  # which keeps labels of the same moment in order
    key: bytes
    value: bytes


class Feeder:
    """Sends transactions and their labels to the topics, each when it is due.

    `transactions` and `labels` count what has been sent.
    """

    def __init__(self, cluster: Cluster, settings: Settings, rate: float, send_labels: str) -> None:
        """`rate` is transactions a second, or 0. `send_labels` is "all", "frauds", "labelled" or "none"."""
        self.transactions = 0
        self.labels = 0
        self._cluster = cluster
        self._settings = settings
        self._schema = Schema.of(settings)
        self._rate = rate
        self._mode = send_labels
        if send_labels == "labelled" and self._schema.entities:
            raise InputError(
                "With entities, labels go through the labeller: use --send-labels all or frauds."
            )
        self._label_topic = cluster.topics.labelled if send_labels == "labelled" else cluster.topics.labels
        self._partitions = cluster.partitions(cluster.topics.transactions)
        cluster.partitions(self._label_topic)  # which fails now if the topic is missing
        self._waiting: list[_WaitingLabel] = []  # a heap
        self._label_numbers = count()
        self._started = 0.0

    def send(self, transactions: Transactions) -> None:
        """Their source holds the fields to send."""
        self._started = self._started or time.monotonic()
        rows_at_once = max(1, int(self._rate / _SENDS_A_SECOND)) if self._rate else _ROWS_AT_FULL_SPEED
        for rows in transactions.pieces(rows_at_once):
            if self._rate:
                due = self._started + self.transactions / self._rate
                time.sleep(max(0, due - time.monotonic()))
            records = list(self._records(rows))
            self._queue_labels(rows, records)
            self.send_labels(
                until=int(rows.time[-1])
            )  # first, so that no transaction overtakes an earlier label
            self._send_records(rows, records)

    def queue_label(self, id: str, label: int, due: int, record: dict[str, Any] | None = None) -> None:
        """Send a label with the first transactions at or after `due`. One that has no time goes first."""
        if self._mode == "none" or label == Label.NONE or (self._mode == "frauds" and label != Label.FRAUD):
            return
        settings = self._settings
        message = (
            dict(record or {}) if self._mode == "labelled" else {settings.label_id or self._schema.id: id}
        )
        message[self._schema.label] = label_value(label, settings)
        if settings.label_time and due != NEVER:
            message[settings.label_time] = iso(due)
        send_at = -NEVER if due == NEVER else due
        heappush(
            self._waiting, _WaitingLabel(send_at, next(self._label_numbers), id.encode(), encode(message))
        )

    def send_labels(self, until: int = NEVER) -> None:
        due = []
        while self._waiting and self._waiting[0].due <= until:
            due.append(heappop(self._waiting))
        self._cluster.send((self._label_topic, label.value, label.key) for label in due)
        self.labels += len(due)

    def _records(self, rows: Transactions) -> Iterator[dict[str, Any]]:
        """Each row's fields but for the blanks."""
        columns = {field.name: rows.source.field(field.name).to_pylist() for field in rows.source.type}
        columns[self._schema.id] = rows.id.to_pylist()
        for values in zip(*columns.values(), strict=True):
            fields = zip(columns, values, strict=True)
            yield {name: value for name, value in fields if value not in ("", None) and value == value}

    def _queue_labels(self, rows: Transactions, records: list[dict[str, Any]]) -> None:
        due_times = rows.label_due(micros(self._settings.label_delay))
        for record, label, due in zip(records, rows.label.tolist(), due_times.tolist(), strict=True):
            self.queue_label(record[self._schema.id], label, due, record)

    def _send_records(self, rows: Transactions, records: list[dict[str, Any]]) -> None:
        topics = self._cluster.topics
        routes = routings(rows, self._schema, self._partitions, has_rekeyer=bool(topics.source))
        self._cluster.send(
            (topics.transactions, encode(record), route.key, None, route.partition)
            for record, route in zip(records, routes, strict=True)
        )
        self.transactions += len(rows)


def label_value(label: int, settings: Settings) -> str:
    """A word that the workers read back as this label."""
    if label == Label.FRAUD:
        return settings.fraud_value[0] if settings.fraud_value else "fraud"
    return "legitimate" if label == Label.LEGITIMATE else "unknown"
