"""Opens and closes the incidents of broken feeds."""

from collections.abc import Mapping

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.units import HOUR
from streamcs.features.featuriser import layout_of
from streamcs.feeds.fields import Change, FieldWatch, Turn
from streamcs.feeds.floods import Floods
from streamcs.feeds.silence import Silence
from streamcs.records.incidents import IncidentKind
from streamcs.schema import Schema
from streamcs.scoring.trait_keys import TraitKeys, places_of
from streamcs.watching.incident_book import IncidentBook

_TOGETHER = 6 * HOUR  # fields that break within this of each other are one incident


class FeedIncidents:
    """Follows every field of the payments, and the times at which payments and reports come."""

    def __init__(self, schema: Schema, book: IncidentBook) -> None:
        layout = layout_of(schema)
        texts = [name for name, place in places_of(schema).items() if place.form == "text"]
        self._texts = [*texts, *(title for title in schema.titles if title not in texts)]
        self._titles = schema.titles
        self._amount = schema.amount
        self._book = book
        self.floods = Floods()
        self.fields = FieldWatch(layout.numbers[: layout.fields], self._texts)
        self.silences = {
            IncidentKind.NO_PAYMENTS: Silence.of_payments(),
            IncidentKind.NO_LABELS: Silence.of_reports(),
        }

    def texts_of(self, keys: TraitKeys, entities: Array) -> Array:
        """A column of hashes for each text, and for each entity that is made of several fields."""
        columns = [
            entities[:, self._titles.index(name)] if name in self._titles else keys[name]
            for name in self._texts
        ]
        return np.column_stack(columns) if columns else np.empty((len(entities), 0), np.uint64)

    def note_change(self, change: Change, now: int) -> None:
        if change.turn == Turn.BROKE:
            alike = [
                one for one in self._book.open_of(change.kind) if abs(one.since - change.since) <= _TOGETHER
            ]
            incident = alike[0] if alike else self._book.open(change.kind, change.since, now)
            incident.fields = list(dict.fromkeys([*incident.fields, change.field]))
            incident.fields_still_broken.append(change.field)
            incident.is_about_amounts |= change.field == self._amount
            return
        for incident in self._book.open_of(change.kind):
            if change.field in incident.fields_still_broken:
                incident.fields_still_broken.remove(change.field)
                if not incident.fields_still_broken:
                    self._book.close(incident, now)

    def note_silence(self, kind: IncidentKind, since: int, now: int) -> None:
        """Nothing has come for too long."""
        if not any(one.kind == kind and one.since == since for one in self._book):
            self._book.open(kind, since, now)

    def note_arrival(self, kind: IncidentKind, now: int) -> None:
        for incident in self._book.open_of(kind):
            self._book.close(incident, now)

    def arrays(self) -> dict[str, Array]:
        silences = {kind.value: silence.as_array() for kind, silence in self.silences.items()}
        return nest("fields", self.fields.arrays()) | silences | {"floods": self.floods.as_array()}

    def load(self, arrays: Mapping[str, Array]) -> None:
        self.fields.load(part("fields", arrays))
        self.floods.load(arrays["floods"])
        for kind, silence in self.silences.items():
            silence.load(arrays[kind.value])
