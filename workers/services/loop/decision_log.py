"""Reads the decision log, with each batch in the columns of today's features."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from streamcs.errors import FormatError
from streamcs.records.decisions import Decisions

from ...errors import Failure
from ...feature_sets import FeatureSets
from ...kafka.cluster import Cluster
from ...kafka.reader import Reader
from ...kafka.records import Record, Records
from ...messages.stored_batches import DECISIONS, Stamp


class LogMessage(NamedTuple):
    """One message of the log."""

    offset: int
    stamp: Stamp
    decisions: Decisions


class DecisionReader:
    """Reads the decisions topic. A message that cannot be read is a `Failure`."""

    def __init__(
        self, cluster: Cluster, features: FeatureSets, beat: Callable[[], None] = lambda: None, **options: Any
    ) -> None:
        self.reader = Reader(cluster, cluster.topics.decisions, beat, **options)
        self._features = features

    def unpack(self, record: Record) -> LogMessage:
        try:
            stamp, decisions = DECISIONS.unpack(record.value, self._features.schema, self._features.find)
        except FormatError as error:
            raise Failure(f"{record.location}: {error}.") from None
        return LogMessage(record.offset, stamp, decisions)

    def decisions_in(self, records: Records) -> Decisions:
        return Decisions.concat([self.unpack(record).decisions for record in records])

    def read(self, partition: int, start: int, end: int) -> Iterator[Decisions]:
        """The decisions between two offsets, a poll at a time."""
        return map(self.decisions_in, self.reader.read(partition, start, end))
