"""The watcher stage: scored payments and labels in, incidents out."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import msgspec
import numpy as np

from streamcs.columns.container import nest, part
from streamcs.columns.units import NEVER
from streamcs.features.featuriser import layout_of
from streamcs.feeds.silence import Silence
from streamcs.records.decisions import Decisions
from streamcs.records.findings import Findings
from streamcs.records.incidents import Figures, Incident, IncidentKind
from streamcs.schema import Schema
from streamcs.scoring.bulletin import Notes
from streamcs.scoring.trait_keys import places_of
from streamcs.settings import Settings
from streamcs.watching.delivery import Delivery
from streamcs.watching.incident_book import IncidentBook
from streamcs.watching.lookout import Lookout
from streamcs.watching.news import News
from streamcs.watching.steps import in_order
from streamcs.watching.traits import ROWS_TO_CHOOSE, Traits
from streamcs.watching.walk import Walk, WordsOf


class Watcher:
    """Opens and closes incidents, and raises P in the segments whose reports call for it.

    What it makes of a payment depends only on the payments and the labels before it.
    """

    def __init__(self, schema: Schema, settings: Settings) -> None:
        self.book = IncidentBook()
        self._schema = schema
        self._settings = settings
        self._news = News.of(Findings.joined([]))
        self._first_rows = np.empty((0, layout_of(schema).fields), np.float32)
        traits = Traits.of(schema)
        self._lookout = Lookout(schema, settings, traits, self.book) if traits else None

    @property
    def rows(self) -> int:
        """How many payments it has followed."""
        return self._lookout.surges.payments.given if self._lookout else 0

    def watch(self, scored: Decisions, words_of: WordsOf) -> Decisions:
        """The decisions, each with its incident and with the P that the reports before it justify."""
        notes = Notes.blank(scored)
        start = 0 if self._lookout else self._choose_fields_by(scored)
        if self._lookout and start < len(scored):
            news, self._news = self._news.split_before(scored.scored_at.item(-1))
            rest = scored[start:] if start else scored
            Walk(self._lookout, rest, notes[start:], lambda row: words_of(start + row), news).run()
        return notes.applied_to(scored)

    def note_actions(self, decisions: Decisions) -> None:
        """What was done with the batch that was last watched."""
        if self._lookout:
            sample = self._lookout.surges.payments
            first_number = sample.given - len(decisions)
            rows = slice(sample.row_of(first_number), sample.size)
            sample.payments.is_alert[rows] = decisions.alert[sample.payments.number[rows] - first_number]

    def expect(self, findings: Findings) -> None:
        """Queue labels. Each is seen by the payments that are scored after its time."""
        if len(findings.labels):
            self._news = News.of(Findings.joined([Findings(self._news.labels, self._news.frauds), findings]))

    def hear(self, findings: Findings) -> None:
        """Take in labels that have just come, and weigh them at once."""
        self.expect(findings)
        news, self._news = self._news.split_before(NEVER)
        if len(news.labels) and self._lookout and self.rows:
            delivery = Delivery(self._lookout, news, np.empty(0, int), clock=np.array([self._lookout.now]))
            for step in in_order(delivery.steps()):
                step.take()
            delivery.deliver(0)
            self._lookout.surges.review(has_news=True)

    def note_time(self, now: int) -> None:
        """Every payment that was scored by now has been watched."""
        if self._lookout:
            feeds = self._lookout.feeds
            silence = feeds.silences[IncidentKind.NO_PAYMENTS]
            if now > silence.breaks_at:
                feeds.note_silence(IncidentKind.NO_PAYMENTS, silence.last, silence.breaks_at)

    def forget_silences(self) -> None:
        """For going live. The pause since the past is no outage, and real reports come at their own pace."""
        if self._lookout:
            silences = self._lookout.feeds.silences
            silences[IncidentKind.NO_PAYMENTS].last = -NEVER
            silences[IncidentKind.NO_LABELS] = Silence.of_reports()

    def take_as_expected(self, incident_id: int) -> None:
        """Close an incident on a person's word, and open no other for the same segment or change."""
        incident = self.book.get(incident_id)
        if not incident or not self._lookout:
            return
        incident.is_expected = True
        if incident.is_open:
            for field in incident.fields:
                self._lookout.feeds.fields.accept(field)
                self._lookout.surges.take_as_usual(field, incident.since)
            incident.figures = self.as_it_is(incident).figures
            self.book.close(incident, max(incident.opened, self._lookout.now))

    def incidents(self) -> list[Incident]:
        """Every incident that is remembered, with its figures as they are now."""
        return [self.as_it_is(incident) for incident in self.book]

    def as_it_is(self, incident: Incident) -> Incident:
        """A copy, which later payments do not change."""
        now = deepcopy(msgspec.structs.replace(incident, figures=Figures()))
        now.figures = (
            self._lookout.surges.figures(incident) if self._lookout and now.segment else incident.figures
        )
        return now

    def arrays(self) -> dict[str, Any]:
        """No labels may be queued."""
        lookout = self._lookout
        fields = [self._all_fields(), lookout.traits.fields if lookout else None]
        return {
            "book": self.book.as_array(),
            "fields": np.frombuffer(msgspec.json.encode(fields), np.uint8),
            "first_rows": self._first_rows,
            **nest("lookout", lookout.arrays() if lookout else {}),
        }

    def load(self, arrays: Mapping[str, Any]) -> None:
        """After a change of fields, the incidents are closed, and the usual is learned afresh."""
        if not arrays:
            return
        self.book.load(arrays["book"])
        all_fields, followed = msgspec.json.decode(arrays["fields"].tobytes())
        if all_fields != self._all_fields():
            self.book.close_all()
            return
        self._first_rows = arrays["first_rows"]
        if followed is not None:
            self._lookout = Lookout(self._schema, self._settings, Traits(self._schema, followed), self.book)
            self._lookout.load(part("lookout", arrays))

    def _all_fields(self) -> list[str]:
        return [*places_of(self._schema), *self._schema.titles, *sorted(self._schema.ages)]

    def _choose_fields_by(self, scored: Decisions) -> int:
        """On a wide schema the first rows only show which fields to follow. Returns how many of these did."""
        numbers = scored.numbers[: ROWS_TO_CHOOSE - len(self._first_rows), : self._first_rows.shape[1]]
        self._first_rows = np.vstack([self._first_rows, numbers])
        _, self._news = self._news.split_before(scored.scored_at.item(len(numbers) - 1))
        if len(self._first_rows) == ROWS_TO_CHOOSE:
            traits = Traits.chosen(self._schema, self._first_rows)
            self._lookout = Lookout(self._schema, self._settings, traits, self.book)
            self._first_rows = self._first_rows[:0]
        return len(numbers)
