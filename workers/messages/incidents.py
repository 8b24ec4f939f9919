"""The incidents topic, in which the watcher keeps the latest form of each incident under its id."""

import logging
from collections.abc import Callable

import msgspec

from streamcs.records.incidents import VERSION, Incident

from ..kafka.cluster import Cluster, Message
from ..kafka.reader import QUIET, Reader
from ..kafka.records import Records

_log = logging.getLogger(__name__)


def message_for(topic: str, id: int, incident: Incident | None) -> Message:
    """With no incident, the message deletes it."""
    value = msgspec.json.encode(incident) if incident else None
    return Message(topic, value, str(id).encode(), partition=0)


class IncidentReader:
    """Holds every incident of the topic, by its id."""

    def __init__(self, cluster: Cluster, beat: Callable[[], None] = lambda: None) -> None:
        self.incidents: dict[int, Incident] = {}
        self._reader = Reader(cluster, cluster.topics.incidents, beat, **QUIET)
        self._offset = 0

    def read_all(self) -> list[Incident]:
        """Read to the topic's end, and from then on follow it. Returns them all, oldest first."""
        end = self._reader.ends()[0]
        if end > self._offset:
            for records in self._reader.read(0, max(self._offset, self._reader.starts()[0]), end):
                self._take_in(records)
        self._offset = end
        self._reader.follow({0: end})
        return [self.incidents[id] for id in sorted(self.incidents)]

    def poll(self) -> bool:
        """Take in what is at hand. Returns whether there was anything."""
        polled = self._reader.poll()
        for fetch in polled.values():
            self._take_in(fetch.records)
            self._offset = fetch.end
        return bool(polled)

    def _take_in(self, records: Records) -> None:
        for record in records:
            try:
                if record.value is None:
                    self.incidents.pop(int(record.key or b""), None)
                elif (incident := msgspec.json.decode(record.value, type=Incident)).version <= VERSION:
                    self.incidents[incident.id] = incident
            except ValueError:
                _log.error("Skipped %s: it is not an incident.", record.location)
