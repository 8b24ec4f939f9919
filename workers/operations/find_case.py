"""Finds an id in the decision log without scanning it, by the cases that the labellers have stored.

A case says where its decision is. Only the two ends of the log have none to go by: the latest decisions,
which came after a labeller's last snapshot, and the oldest, whose cases have closed.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import micros
from streamcs.errors import FormatError
from streamcs.labelling.cases import CASE, Cases, is_blank
from streamcs.records.labels import Labels
from streamcs.records.standing_label import as_kept

from ..cases.archive import find_filed
from ..feature_sets import FeatureSets
from ..kafka.blobs import Blobs
from ..kafka.cluster import Cluster
from ..kafka.lookup import Lookup
from ..kafka.position_copies import PositionCopies
from ..kafka.reader import Reader
from ..kafka.records import Record
from ..messages.intake import TopicIntake
from ..services.labeller.partition import LabellerCheckpoint
from ..services.loop.checkpoints import SNAPSHOT, read_checkpoint
from ..services.loop.decision_log import DecisionReader
from ..timing import wall_time
from .latest_records import give_up


class FoundCase(NamedTuple):
    """The messages of the log that decide an id, and its case with the labels that have come since."""

    messages: list[Record]
    case: Array


class _Snapshot(NamedTuple):
    """What one partition's labeller had when it last stored its cases."""

    arrays: dict[str, Array]
    log_end: int
    label_ends: list[int]


class CaseFinder:
    """Finds one id's decisions and labels in a deployment."""

    def __init__(self, cluster: Cluster, features: FeatureSets) -> None:
        self._cluster = cluster
        self._features = features
        self._log = DecisionReader(cluster, features)
        self._blobs = Blobs(cluster, cluster.topics.state)
        self._positions = PositionCopies(cluster, "labeller", cluster.topics.decisions).read()

    def find(self, id_hash: int) -> FoundCase:
        """A later decision on the id is left out, unless it is recent or came before the one on the books."""
        starts = self._log.reader.starts()
        ends = self._log.reader.ends()
        snapshots = [self._snapshot(partition) for partition in range(len(ends))]
        cases = [_recent_case(snapshot, id_hash) for snapshot in snapshots]
        latest = [
            list(self._scan(partition, max(snapshot.log_end, starts[partition]), ends[partition], id_hash))
            for partition, snapshot in enumerate(snapshots)
        ]
        for partition in self._where_to_look(cases, latest):
            snapshot = snapshots[partition]
            case = cases[partition]
            if is_blank(case):
                case = find_filed(id_hash, snapshot.arrays, self._blobs, self._cluster.settings, partition)
            messages = [*self._messages_of(case, partition, snapshot.log_end, id_hash), *latest[partition]]
            if messages:
                return FoundCase(messages, self._with_later_labels(case, id_hash, snapshot.label_ends))
        oldest = [
            message
            for partition, snapshot in enumerate(snapshots)
            for message in self._scan_closed(partition, starts[partition], snapshot.log_end, id_hash)
        ]
        return FoundCase(oldest, np.zeros(1, CASE))

    @staticmethod
    def _where_to_look(cases: list[Array], latest: list[list[Record]]) -> list[int]:
        """The partitions, with those first that already show a sign of the id."""
        has_sign = [
            bool(its_latest or case["stage"].item()) for case, its_latest in zip(cases, latest, strict=True)
        ]
        return sorted(range(len(cases)), key=lambda partition: not has_sign[partition])

    def _snapshot(self, partition: int) -> _Snapshot:
        settings = self._cluster.settings
        checkpoint = read_checkpoint(
            self._positions.get(partition), LabellerCheckpoint, self._features, settings
        )
        if checkpoint and checkpoint.snapshot:
            with suppress(FormatError):  # it has just been replaced, and the log has it all
                _, arrays = SNAPSHOT.unpack(self._blobs.get(checkpoint.snapshot))
                if "inherited.id_hash" not in arrays:  # such cases have no offsets in the log
                    return _Snapshot(arrays, checkpoint.replay_from.recorded, checkpoint.replay_from.labels)
        return _Snapshot({}, log_end=0, label_ends=[])

    def _messages_of(self, case: Array, partition: int, end: int, id_hash: int) -> Iterator[Record]:
        """The message with its first decision and, if later ones took its place, those up to the last."""
        offset = case["log_offset"].item()
        if not case["stage"].item() or offset < 0:
            return
        (first,) = Lookup(self._cluster, self._log.reader.topic).at(partition, [offset])
        if not first:
            return
        yield first
        if case["is_booked"].item() and not self._holds_the_booked(first, id_hash, case):
            for message in self._scan(partition, offset + 1, end, id_hash):
                yield message
                if self._holds_the_booked(message, id_hash, case):
                    return

    def _holds_the_booked(self, message: Record, id_hash: int, case: Array) -> bool:
        decisions = self._log.unpack(message).decisions
        is_alike = (decisions.action == case["action"]) & (decisions.exposure == case["exposure"])
        return bool(is_alike[decisions.id_hash == id_hash].any())

    def _scan(self, partition: int, start: int, end: int, id_hash: int) -> Iterator[Record]:
        for records in self._log.reader.read(partition, start, end):
            yield from (record for record in records if _may_hold(record, id_hash))

    def _scan_closed(self, partition: int, start: int, end: int, id_hash: int) -> Iterator[Record]:
        closed_before = wall_time() - micros(self._cluster.settings.label_horizon)
        for records in self._log.reader.read(partition, start, end):
            if self._log.decisions_in(records[:1]).scored_at[0] > closed_before:
                return
            yield from (record for record in records if _may_hold(record, id_hash))

    def _with_later_labels(self, case: Array, id_hash: int, since: list[int]) -> Array:
        topic = Reader(self._cluster, self._cluster.topics.labels)
        intake = TopicIntake(self._features.schema, self._cluster.settings, give_up)
        batches = [Labels.none()]
        for partition, (start, end) in enumerate(zip(topic.starts(), topic.ends(), strict=True)):
            start = max([start, *since[partition : partition + 1]])
            for records in topic.read(partition, start, end):
                labels, _ = intake.labels(records)
                batches.append(labels[labels.id_hash == id_hash])
        later = Labels.concat(batches)
        results = later[later.are_step_up_results]
        labels = later[~later.are_step_up_results]
        case = case.copy()
        if len(results):
            case["step_up"] = results.label[-1]
        if len(labels):
            case["label"] = as_kept(labels, earlier=case["label"].repeat(len(labels))).label[-1]
        return case


def _recent_case(snapshot: _Snapshot, id_hash: int) -> Array:
    cases = Cases()
    if snapshot.arrays:
        cases.load(snapshot.arrays)
    return cases.get(np.array([id_hash], np.uint64))


def _may_hold(message: Record, id_hash: int) -> bool:
    """Far cheaper than unpacking it."""
    return bool(message.value and id_hash.to_bytes(8, "little") in message.value)
