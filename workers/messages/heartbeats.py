"""Scorers' heartbeats, by which the gateway and `doctor` know that every partition is being scored.

A scorer's own loop sends them, and they travel in the answers topic. So they stop for whatever stops the
answers: a scorer that is dead or stuck, or a Kafka transaction that a dead one left open.
"""

import time
from collections.abc import Iterable
from typing import Any

import msgspec

from ..kafka.cluster import Cluster
from ..kafka.errors import is_fatal
from ..kafka.records import Records
from ..timing import Every

KEY = b"heartbeat"  # the value lists the partitions that the scorer owns
SECONDS_BETWEEN = 2  # at most
SILENT_AFTER_SECONDS = 5


class HeartbeatSender:
    """Tells the gateways now and then which partitions this scorer is answering for."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._last_send: Any = None  # a future
        self._last_partitions: list[int] = []
        self._time_to_send = Every(0, when_quiet=SECONDS_BETWEEN - 0.5)  # it is asked once a second

    def send(self, partitions: Iterable[int]) -> None:
        """This never waits for the broker. While the last heartbeat is on its way, it sends no other."""
        if self._last_send is not None:
            if not self._last_send.is_done:
                return
            if self._last_send.failed() and is_fatal(self._last_send.exception):
                raise self._last_send.exception
        owned = sorted(partitions)
        if not self._time_to_send(is_quiet=owned == self._last_partitions):
            return
        self._last_partitions = owned
        value = msgspec.json.encode(owned)
        self._last_send = self._cluster.producer.send(self._cluster.topics.answers, value, KEY, partition=0)


class HeartbeatWatch:
    """Notes when each partition of the transactions topic was last heard of."""

    def __init__(self, partitions: int) -> None:
        self._heard_at = dict.fromkeys(range(partitions), -float("inf"))

    def hear(self, answers: Records) -> None:
        """Take in new records of the answers topic."""
        for key, value in zip(answers.key.to_pylist(), answers.value.to_pylist(), strict=True):
            if key == KEY:
                self._heard_at |= dict.fromkeys(msgspec.json.decode(value), time.monotonic())

    def silent_partitions(self) -> list[int]:
        horizon = time.monotonic() - SILENT_AFTER_SECONDS
        return [partition for partition, moment in self._heard_at.items() if moment < horizon]
