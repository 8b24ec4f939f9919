"""The rekeyer worker: copies a topic that has any key to one that is keyed by the first entity.

One rekeyer reads every partition, or it could not keep a card's transactions in order. Others stand by.
"""

import time
from functools import partial

import numpy as np
import pyarrow.compute as pc

from streamcs import limits
from streamcs.columns.compiled import Array
from streamcs.errors import InputError
from streamcs.reading.files.sheet import Reject

from ...feature_sets import FeatureSets
from ...kafka.bulk import Bulk
from ...kafka.cluster import Cluster
from ...kafka.group import Position
from ...kafka.reader import Polled
from ...kafka.records import NO_RECORDS, Records
from ...messages.dead_letters import DeadLetters
from ...messages.intake import TopicIntake
from ...messages.keys import hashed_keys
from ...monitoring.health import Health
from ...monitoring.metrics import Metrics
from ...settings import WorkerSettings
from ..loop.checkpoints import Checkpoint
from ..loop.merging import MergedPartition, MergingLoop
from ..loop.supervision import Worker

_MOST_BYTES_WAITING = 4 << 20


class SourcePartition(MergedPartition[Checkpoint]):
    """One partition of the source topic, as the rekeyer holds it.

    Its offset is how far it has been read. What is committed is how far it has been copied.
    """

    def __init__(self, offset: int, checkpoint: Checkpoint) -> None:
        super().__init__(offset, checkpoint)
        self.waiting = NO_RECORDS
        self.keys = np.empty(0, np.uint64)  # the hash that each waiting record will be keyed by

    @property
    def position(self) -> Position:
        return Position(self.waiting.offset.item(0) if len(self.waiting) else self.offset)

    @property
    def rows_waiting(self) -> int:
        return len(self.waiting)

    @property
    def is_full(self) -> bool:
        return super().is_full or self.waiting.value.nbytes > _MOST_BYTES_WAITING

    def add(self, records: Records, keys: Array) -> None:
        self.waiting = Records.concat([self.waiting, records])
        self.keys = np.append(self.keys, keys)

    def take(self, count: int) -> tuple[Records, Array]:
        """Remove the first waiting records, and return them with their keys."""
        taken = self.waiting[:count], self.keys[:count]
        self.waiting = self.waiting[count:]
        self.keys = self.keys[count:]
        return taken


class RekeyerLoop(MergingLoop[SourcePartition]):
    """Copies the source topic's records, in time order, to the partitions of their first entities."""

    role = "rekeyer"

    def __init__(self, cluster: Cluster, health: Health, metrics: Metrics) -> None:
        topics = cluster.topics
        features = FeatureSets(cluster)
        cluster.require(topics.incoming, topics.dead_letters)
        self._intake = TopicIntake(features.schema, cluster.settings, health.pause)
        self._target_partitions = cluster.partitions(topics.transactions)
        self.metrics = metrics
        super().__init__(cluster, topics.incoming, features, health, metrics)

    def restore(self, partition: int, committed: Position | None) -> SourcePartition:
        offset = committed.offset if committed else self.group.first_offset(partition)
        return SourcePartition(offset, Checkpoint(fingerprint=self.fingerprint))

    def add(self, polled: Polled) -> None:
        for number, fetch in polled.items():
            if len(fetch.records):
                keys, times = self._intake.keys_and_times(fetch.records)
                self.owned[number].add(fetch.records, keys)
                self.merge.add(number, times, time.monotonic())

    def take_due(self, polled: Polled) -> set[int]:
        due = self.merge.take()
        if due:
            self._copy(due)
        only_markers = {number for number in polled if not self.owned[number].rows_waiting}
        return due.keys() | only_markers

    def _copy(self, due: dict[int, Array]) -> None:
        """Send the records that are due, in time order. `due` has their times, by partition."""
        taken = [self.owned[number].take(len(times)) for number, times in due.items()]
        order = np.argsort(np.concatenate(list(due.values())), kind="stable")
        records = Records.concat([records for records, _ in taken])[order]
        keys = np.concatenate([keys for _, keys in taken])[order]

        # The scorer makes the dead letters, but for a record that might not fit in its topic.
        is_large = pc.binary_length(records.value).fill_null(0).to_numpy() > limits.RECORD_BYTES
        detail = f"the record is larger than {limits.RECORD_BYTES:,} bytes"
        rejects = [Reject(row, "too_large", detail) for row in np.flatnonzero(is_large).tolist()]
        dead_letters = DeadLetters(records, rejects)
        for message in dead_letters.messages():
            self.outbox.send(self.topics.dead_letters, message)
        self.outbox.on_commit(partial(dead_letters.report, self.metrics))

        readable = dead_letters.others
        keys, partitions = hashed_keys(keys[~is_large], self._target_partitions)
        copies = Bulk(keys, readable.value, readable.headers)
        self.outbox.send_bulk(self.topics.transactions, copies, partitions)


def worker(settings: WorkerSettings) -> Worker:
    if not settings.source_topic:
        raise InputError("The rekeyer copies the topic that source_topic names. Set it.")
    metrics = Metrics()
    return Worker(metrics, partial(RekeyerLoop, metrics=metrics))
