"""What a server commits before it answers: its decisions and labels since the last save, and the answers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streamcs.records.labels import Label, Labels
from streamcs.store.database import Database
from streamcs.store.formats import STANDING, Entry, Standing, packed_labels

_FROM_OUTSIDE = (Label.LEGITIMATE, Label.FRAUD, Label.UNKNOWN)
_DELETED_AT_ONCE = 200


class Answer(NamedTuple):
    """What was decided on one request. It has no more of the request than a keyed digest."""

    id: int  # its hash, with a sign
    digest: bytes
    at: int  # when it was scored
    row: int  # its decision's `offset`
    action: int
    booked: int  # the action that its caller was last told, which may be a fallback's
    reply: bytes


class Journal:
    """Entries belong to whichever run is current when they are written."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def commit(
        self,
        entries: Sequence[Entry],
        last_number: int,
        answers: Sequence[Answer],
        events: Sequence[tuple[int, bytes]] = (),
    ) -> None:
        """The entries follow that of `last_number`. Doing this again after a failure changes nothing more."""
        database = self._database
        with database.writing():
            run = database.fact("current")
            for number, entry in enumerate(entries, last_number + 1):
                if isinstance(entry, Labels):
                    database.put("journal", [(number, run, 0, 0, packed_labels(entry))])
                    if outside := entry[np.isin(entry.label, _FROM_OUTSIDE)]:
                        database.put("labels", [(None, run, entry.at.item(0), packed_labels(outside))])
                else:
                    first = entry.period.first_decision
                    database.put("journal", [(number, run, first, len(entry.decisions), entry.packed())])
            database.put("answers", answers)
            database.put("processor_events", [(None, *event) for event in events])

    def events_after(self, number: int) -> list[tuple[int, bytes]]:
        """The processors' events that follow one, with their numbers. They belong to no run."""
        query = "SELECT number, data FROM processor_events WHERE number > ? ORDER BY number LIMIT 1000"
        return self._database.rows(query, number)

    def answers_to(self, id: int) -> list[Answer]:
        """An id has several only if a changed payment was given a fallback."""
        return [Answer(*row) for row in self._database.rows("SELECT * FROM answers WHERE id = ?", id)]

    def forget_answers(self, before: int, pause: Callable[[], None]) -> None:
        oldest = f"SELECT rowid FROM answers ORDER BY rowid LIMIT {_DELETED_AT_ONCE}"
        while True:
            with self._database.writing():
                deleting = f"DELETE FROM answers WHERE rowid IN ({oldest}) AND at < ?"
                if not self._database.changed(deleting, before):
                    return
            pause()

    def show(self, standing: Standing) -> None:
        with self._database.writing():
            self._database.put("standings", [(self._database.fact("current"), STANDING.pack(standing))])
