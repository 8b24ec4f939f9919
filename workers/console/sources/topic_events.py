"""Reads a deployment's alerts, for webhooks, and the events that its gateways took from processors."""

import logging
from contextlib import suppress

import msgspec

from streamcs.columns.units import MINUTE
from streamcs.errors import FormatError

from ...kafka.cluster import Cluster
from ...kafka.reader import QUIET, Reader
from ...processors.events import ProcessorEvent
from ...timing import wall_time
from ..news import AlertNews

_log = logging.getLogger(__name__)
_HEAD_START = 5 * MINUTE  # that a scorer may have, when it is started with the first console
_MOST_AT_ONCE = 5_000


class _Position(msgspec.Struct, tag="topic"):
    topic_id: str  # a topic that was deleted and made again has another
    offsets: list[int]


class AlertReader:
    """Reads the alerts topic onwards."""

    def __init__(self, cluster: Cluster) -> None:
        self._reader = Reader(cluster, cluster.topics.alerts)
        self._topic_id = cluster.id_of(cluster.topics.alerts)

    def alerts(self, position: str) -> AlertNews:
        reader = self._reader
        ends = reader.ends()
        offsets = self._offsets_in(position, ends)
        alerts: list[tuple[bytes, int]] = []
        for partition, end in enumerate(ends):
            if offsets[partition] < end:
                start = max(offsets[partition], reader.starts()[partition])
                offsets[partition] = min(end, start + _MOST_AT_ONCE)
                for records in reader.read(partition, start, offsets[partition]):
                    times = (1_000 * records.timestamp).tolist()
                    alerts += zip(records.value.to_pylist(), times, strict=True)
        now_at = msgspec.json.encode(_Position(self._topic_id, offsets)).decode()
        return AlertNews(now_at, [alert for alert in alerts if alert[0]], is_behind=offsets != ends)

    def _offsets_in(self, position: str, ends: list[int]) -> list[int]:
        """A partition that has been added is read from its start."""
        with suppress(msgspec.DecodeError):
            stored = msgspec.json.decode(position, type=_Position)
            if stored.topic_id == self._topic_id:
                return list(map(min, [*stored.offsets, *[0] * len(ends)], ends))
        since = (wall_time() - _HEAD_START) // 1_000
        recent = [self._reader.offset_at(partition, since) for partition in range(len(ends))]
        return [end if offset is None else min(offset, end) for offset, end in zip(recent, ends, strict=True)]


class ProcessorEventReader:
    """Reads that topic from its start, and then onwards."""

    def __init__(self, cluster: Cluster) -> None:
        self._reader = Reader(cluster, cluster.topics.processor_events, **QUIET)
        self._offset = self._reader.starts()[0]

    def events(self) -> list[ProcessorEvent]:
        end = min(self._reader.ends()[0], self._offset + _MOST_AT_ONCE)
        events = []
        for records in self._reader.read(0, self._offset, end):
            for record in records:
                try:
                    events.append(ProcessorEvent.unpack(record.value or b""))
                except FormatError as error:
                    _log.error("Skipped %s. %s", record.location, error)
        self._offset = end
        return events
