"""The incidents that a watcher has opened."""

from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.records.incidents import Incident, IncidentKind

MOST_KEPT = 500  # beyond those that are open, or were expected
MOST_OPEN = 32


class IncidentBook:
    """Numbers incidents from 1, and forgets the oldest closed ones."""

    def __init__(self) -> None:
        self._incidents: dict[int, Incident] = {}
        self._last_id = 0
        self.live: list[Incident] = []  # those that are open, or still raise P

    def __iter__(self) -> Iterator[Incident]:
        return iter(self._incidents.values())

    def get(self, id: int) -> Incident | None:
        return self._incidents.get(id)

    def open(self, kind: IncidentKind, since: int, now: int) -> Incident:
        self._last_id += 1
        incident = Incident(id=self._last_id, kind=kind, since=since, opened=now)
        self._incidents[incident.id] = incident
        done_with = [one.id for one in self if not (one.is_open or one.is_expected or one.reaction)]
        for id in done_with[:-MOST_KEPT]:
            del self._incidents[id]
        self.note_changes()
        return incident

    def number_after(self, earlier: Iterable[Incident]) -> None:
        """Give no later incident the id of one of these."""
        self._last_id = max([self._last_id, *(incident.id for incident in earlier)])

    def take_words_from(self, earlier: Iterable[Incident]) -> None:
        """The log has only hashes, so incidents that are found there again lack the words that they had."""
        known = {(trait.field, trait.key): trait for one in earlier for trait in one.segment if trait.value}
        for incident in self:
            incident.segment = tuple(known.get((one.field, one.key), one) for one in incident.segment)
        for incident in self.live:
            incident.pace.has_words = False  # its next payment gives any that are still missing

    def close(self, incident: Incident, now: int) -> None:
        incident.closed = now
        self.note_changes()

    def close_all(self) -> None:
        """For when the payments that they were found in are gone. Their figures stay as they are."""
        for incident in self:
            incident.closed = incident.closed or max(incident.opened, incident.pace.weighed_at)
            incident.reaction = None
            incident.pace.first_row = -1
        self.note_changes()

    def note_changes(self) -> None:
        self.live = [one for one in self if one.is_open or one.reaction]

    def open_of(self, kind: IncidentKind) -> list[Incident]:
        return [one for one in self.live if one.kind == kind and one.is_open]

    def as_array(self) -> Array:
        return np.frombuffer(msgspec.json.encode(list(self)), np.uint8)

    def load(self, stored: Array) -> None:
        self._incidents = {one.id: one for one in msgspec.json.decode(stored.tobytes(), type=list[Incident])}
        self.number_after(self)
        self.note_changes()
