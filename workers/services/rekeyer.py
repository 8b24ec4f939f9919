"""The rekeyer worker: copies a topic that has any key to one that is keyed by the first entity.

One reads every partition, or it could not keep a card's transactions in order. Others stand by.
"""

import time
from functools import partial

import numpy as np
import pyarrow.compute as pc

from streamcs import limits
from streamcs.errors import InputError
from streamcs.reading.files.sheet import Reject

from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.group import Position
from ..kafka.reader import Polled
from ..kafka.records import NO_RECORDS, Headers, Records
from ..messages.dead_letters import DeadLetters
from ..messages.intake import Intake
from ..messages.keys import hashed_key
from ..monitoring.health import Health
from ..monitoring.metrics import Metrics
from ..settings import WorkerSettings
from ..timing import Every
from .checkpoints import Checkpoint
from .loop import Loop, Partition
from .supervision import supervise
from .time_merge import TimeMerge

_MOST_WAITING, _MOST_BYTES_WAITING = 5_000, 4 << 20  # in a partition


class SourcePartition(Partition[Checkpoint]):
    """Its offset is how far it has been read. What is committed is how far it has been copied."""

    def __init__(self, offset: int, checkpoint: Checkpoint) -> None:
        super().__init__(offset, checkpoint)
        self.records, self.keys = NO_RECORDS, np.empty(0, np.uint64)
        self.goal: tuple[float, int] | None = None  # a moment, and where the partition ended then

    @property
    def position(self) -> Position:
        return Position(self.records.offset.item(0) if len(self.records) else self.offset)

    @property
    def is_full(self) -> bool:
        return len(self.records) > _MOST_WAITING or self.records.value.nbytes > _MOST_BYTES_WAITING


class RekeyerLoop(Loop[SourcePartition]):
    role, is_shared = "rekeyer", False

    def __init__(self, cluster: Cluster, health: Health, metrics: Metrics) -> None:
        features, source = FeatureSets(cluster), cluster.topics.incoming
        self._intake = Intake(features.schema, cluster.settings, health.pause)
        for topic in (source, cluster.topics.checkpoints, cluster.topics.dead_letters):
            cluster.partitions(topic)
        self._partitions = cluster.partitions(cluster.topics.transactions)
        super().__init__(cluster, source, features, health, metrics)
        self.metrics, self._time_to_look = metrics, Every(0.1)

    def restore(self, partition: int, committed: Position | None) -> SourcePartition:
        offset = committed.offset if committed else self.group.first_offset(partition)
        return SourcePartition(offset, Checkpoint(fingerprint=self.fingerprint))

    def on_ownership(self) -> None:
        self._merge = TimeMerge(list(self.owned))
        for number, partition in self.owned.items():  # what was waiting is read again
            self.owned[number] = self.restore(number, partition.position)
            self.group.start(number, partition.position.offset)

    def process(self, polled: Polled) -> set[int]:
        if not self.owned:
            return set()
        for number, (records, _) in polled.items():
            if len(records):
                partition, (keys, times) = self.owned[number], self._intake.keys_and_times(records)
                partition.records = Records.concat([partition.records, records])
                partition.keys = np.append(partition.keys, keys)
                self._merge.add(number, times, time.monotonic())
        self._note_how_far_read()
        if due := self._merge.take():
            self._copy(due)
        for number, partition in self.owned.items():
            self.group.hold(number, partition.is_full)
        return {*due, *(number for number in polled if not len(self.owned[number].records))}

    def _note_how_far_read(self) -> None:
        for number, partition in self.owned.items():
            if partition.goal and partition.offset >= partition.goal[1]:
                self._merge.note_read({number: partition.goal[0]})
                partition.goal = None
        if any(len(partition.records) for partition in self.owned.values()) and self._time_to_look():
            moment = time.monotonic()
            for number, lag in (self.group.lags(self.owned) or {}).items():
                partition = self.owned[number]
                partition.goal = partition.goal or (moment, partition.offset + lag)

    def _copy(self, due: dict[int, np.ndarray]) -> None:
        taken = [(self.owned[number], len(times)) for number, times in due.items()]
        order = np.argsort(np.concatenate([*due.values()]), kind="stable")
        records = Records.concat([partition.records[:count] for partition, count in taken])[order]
        keys = np.concatenate([partition.keys[:count] for partition, count in taken])[order]
        for partition, count in taken:
            partition.records, partition.keys = partition.records[count:], partition.keys[count:]
        # The scorer makes the dead letters, but for a record that might not fit in its topic.
        is_large = pc.binary_length(records.value).fill_null(0).to_numpy() > limits.RECORD_BYTES
        detail = f"the record is larger than {limits.RECORD_BYTES:,} bytes"
        large = DeadLetters(
            records, [Reject(row, "too_large", detail) for row in np.flatnonzero(is_large).tolist()]
        )
        for message in large.messages():
            self.outbox.send(self.topics.dead_letters, message)
        self.outbox.on_commit(partial(large.report, self.metrics))
        for record, key in zip(large.others, keys[~is_large].tolist(), strict=True):
            headers: Headers = [(name, value or b"") for name, value in record.headers]
            its_key, home = hashed_key(key, self._partitions)
            self.outbox.send(self.topics.transactions, record.value, its_key, headers, home)


def run_rekeyer(settings: WorkerSettings) -> int:
    if not settings.source_topic:
        raise InputError("The rekeyer copies the topic that source_topic names. Set it.")
    return supervise("rekeyer", settings, Metrics(), RekeyerLoop)
