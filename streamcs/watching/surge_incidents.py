"""Opens, follows and closes the incidents of segments, so that one attack is one incident."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.occurrences import first_of_each
from streamcs.columns.units import DAY, HOUR
from streamcs.policy.hidden_labels import HiddenLabels
from streamcs.records.incidents import Figures, Incident, IncidentKind, Pace, Reaction
from streamcs.records.labels import Label
from streamcs.scoring.trait_keys import TraitKeys
from streamcs.settings import Settings
from streamcs.watching import reactions, surges
from streamcs.watching.figures import figures_of
from streamcs.watching.incident_book import MOST_OPEN, IncidentBook
from streamcs.watching.reactions import Outbreak, Reports
from streamcs.watching.sample import KEPT_FOR, Payments, Sample
from streamcs.watching.search import first_of_their_cards
from streamcs.watching.surges import Surge
from streamcs.watching.traits import Segment, Traits, shared_by
from streamcs.watching.wording import reason_for

WHOLE_PAYMENTS = 16_384
WHOLE_REPORTS = 2_048
_TO_CHECK = 10  # payments at first, and as many again each day, up to
_MOST_TO_CHECK = 30
_GROWTH = 1.5  # of an incident, before its segment is sought again
_LONGEST_SURGE = 14 * DAY  # after which it is the new usual
_QUIET_PAYMENTS = 8  # it closes after a time in which its pace would have brought this many
_HOLDS_FOR = 7 * DAY
_WEIGHED_EVERY = 6 * HOUR
_RESTLESS_FOR = 28 * DAY
_CLEARER = 5  # in surprise
_LATEST_ATTACKS = 8


class Anchor(NamedTuple):
    """The payment from which a search starts."""

    keys: TraitKeys
    row: int
    codes: Array
    words: Callable[[], Mapping[str, str | None]]


class SurgeIncidents:
    """Holds the samples of payments and of reports, and the incidents that are found in them."""

    def __init__(self, traits: Traits, settings: Settings, book: IncidentBook) -> None:
        self.payments = Sample(WHOLE_PAYMENTS, len(traits.fields))
        self.reports = Sample(WHOLE_REPORTS, len(traits.fields))
        self._traits = traits
        self._book = book
        self._evidence = Reports(
            self.payments, self.reports, HiddenLabels.of(settings), self._latest_segments
        )
        self._reacts = settings.recipe.is_boosted

    @property
    def now(self) -> int:
        return int(self.payments.payments.at[self.payments.size - 1])

    def is_worth_a_search(self, incident_id: int) -> bool:
        """For a payment in this incident, or in none."""
        incident = self._book.get(incident_id)
        return not incident or incident.payments >= _GROWTH * incident.pace.payments_at_search

    def search_for_surge(self, lines: tuple[int, ...], anchor: Anchor, incident_id: int) -> None:
        """The anchor is the latest payment."""
        if incident := self._book.get(incident_id):
            incident.pace.payments_at_search = incident.payments
            self._settle(incident)
        surge = surges.surge_near(self.payments, lines, anchor.codes)
        if not surge or not surge.exceeds(surges.SURPRISING):
            return
        explained = {one.id: self._holds(one, self.payments, surge.rows) for one in self._recent(surge.rows)}
        is_explained = np.logical_or.reduce([np.zeros(len(surge.rows), bool), *explained.values()])
        if not surges.without_explained(surge, is_explained).exceeds(surges.SURPRISING):
            known = self._book.get(max(explained, key=lambda id: explained[id].sum()))
            if known and surge.segment == self._segment(known):
                known.pace.surprise = max(known.pace.surprise, surge.surprise)
            elif known and known.is_open and self._is_clearer(surge, known):
                self._follow(known, surge, anchor)
        elif not self._widens_an_incident(surge, anchor) and surge.exceeds(self._bar_for(surge.segment)):
            self._follow(self._open(), surge, anchor)

    def search_for_outbreak(self, lines: tuple[int, ...], anchor: Anchor, time: int) -> None:
        """The anchor is a reported payment, of this time."""
        outbreak = self._evidence.outbreak_near(lines, anchor.codes, time) if self._reacts else None
        justified = outbreak and self._evidence.justified(outbreak, outbreak.usual_share)
        if not outbreak or not justified or justified.is_learned:
            return
        for known in self._recent(np.array([outbreak.first_row])):
            if self._holds(known, self.reports, outbreak.reported).mean() >= 0.5:
                self._weigh_reports(known)
                is_in_a_part = not outbreak.segment.items() <= self._segment(known).items()
                if known.is_open and is_in_a_part and not known.reaction:
                    self._follow_reports(known, outbreak, anchor)
                if not known.is_expected or known.reaction:
                    return
        self._follow_reports(self._open(), outbreak, anchor)

    def review(self, *, has_news: bool = False) -> None:
        """Close the surges that are over, and weigh the reports of the rest."""
        for incident in self._book.live:
            if not incident.segment:
                continue
            if incident.is_open and self._is_over(incident):
                incident.figures = self.figures(incident)
                self._book.close(incident, self.now)
            self._settle(incident)
            pace = incident.pace
            reports = len(self._evidence.frauds_in(self._segment(incident), incident.since))
            is_stale = incident.reaction or self.now > pace.weighed_at + _WEIGHED_EVERY
            if has_news or reports != pace.reports_weighed or is_stale:
                pace.reports_weighed = reports
                self._weigh_reports(incident)

    def forget_the_oldest(self) -> None:
        """An incident's figures are final once its payments are about to leave the samples."""
        horizon = self.now - KEPT_FOR
        if self.payments.payments.at[0] < horizon - 7 * DAY:
            for incident in self._book:
                if incident.segment and incident.since < horizon:
                    incident.figures = self.figures(incident)
            self.payments.forget_before(horizon)
            self.reports.forget_before(horizon)

    def figures(self, incident: Incident) -> Figures:
        if not self.payments.size or incident.pace.first_row < self.payments.payments.number[0]:
            return incident.figures
        segment = self._segment(incident)
        reported = self._evidence.frauds_in(segment, incident.since)
        return figures_of(incident, segment, self.payments, self.reports, reported)

    def add_reports(self, reported: Payments, codes: Array) -> None:
        """A fraud that is reported again, after its report was taken back, still has one row."""
        is_first = np.zeros(len(reported), bool)
        is_first[first_of_each(reported.id_hash, ~self.reports.has(reported.id_hash))] = True
        self.reports.add(reported.having(weight=is_first.astype(np.float32)), codes)

    def take_as_usual(self, field: str, since: int, rows_after: int = 0) -> None:
        """Give a field's past the values that it has had since a lasting change, so that none is a surge."""
        for line in self._traits.lines_of([field]):
            codes = self.payments.codes[line, : self.payments.row_of(self.payments.given - rows_after)]
            start = self.payments.row_at(since)
            codes[:start] = np.resize(codes[start:], start)

    def _segment(self, incident: Incident) -> Segment:
        return self._traits.segment_of(incident.segment)

    def _latest_segments(self) -> list[Segment]:
        return list(map(self._segment, [one for one in self._book if one.segment][-_LATEST_ATTACKS:]))

    def _recent(self, rows: Array) -> list[Incident]:
        """The incidents that may account for some of these payments."""
        start = self.payments.payments.at[min(rows[0], self.payments.size - 1)]
        surging = (one for one in self._book if one.segment)
        return [one for one in surging if one.is_expected or one.closed is None or one.closed >= start]

    def _holds(self, incident: Incident, sample: Sample, rows: Array) -> Array:
        is_held = sample.hold(self._segment(incident), rows)
        if (
            incident.closed is None
            or incident.is_expected
            or incident.closed > incident.opened + _LONGEST_SURGE
        ):
            return is_held
        return np.asarray(is_held & (sample.payments.time[rows] <= incident.closed))

    def _is_clearer(self, surge: Surge, incident: Incident) -> bool:
        """Whether another segment says more of the same attack."""
        present = self._segment(incident)
        as_it_is = surges.surge_of(self.payments, present)
        if not as_it_is:
            return False
        adds_values = surge.segment.items() > present.items() and surge.counted >= 0.9 * as_it_is.counted
        holds_more = surge.excess > 1.05 * as_it_is.excess + 2 * np.sqrt(surge.expected)
        return adds_values or holds_more or surge.surprise > as_it_is.surprise + _CLEARER

    def _widens_an_incident(self, surge: Surge, anchor: Anchor) -> bool:
        """Two surges are one attack if the values that they share surge too, and hold little else."""
        for incident in self._book.open_of(IncidentKind.SURGE):
            wider = surges.surge_of(self.payments, shared_by(surge.segment, self._segment(incident)))
            if wider and wider.exceeds(surges.SURPRISING) and wider.surprise >= surge.surprise:
                self._follow(incident, wider, anchor)
                return True
        return False

    def _bar_for(self, segment: Segment) -> float:
        """A field that has lately led three surges with no fraud in them needs a far larger one."""
        field = self._traits.fields[next(iter(segment))]
        recent = (one for one in self._book if one.segment and one.opened > self.now - _RESTLESS_FOR)
        idle = [
            one.pace.surprise for one in recent if one.segment[0].field == field and not one.pace.has_reacted
        ]
        return max(surges.SURPRISING, 4 * sorted([0.0, 0.0, 0.0, *idle])[-3])

    def _open(self) -> Incident:
        """If too many are open, the least surprising gives way."""
        surging = self._book.open_of(IncidentKind.SURGE)
        if len(surging) >= MOST_OPEN:
            self._book.close(min(surging, key=lambda one: one.pace.surprise), self.now)
        return self._book.open(IncidentKind.SURGE, since=self.now, now=self.now)

    def _follow(self, incident: Incident, surge: Surge, anchor: Anchor) -> None:
        self._set_segment(incident, surge.segment, anchor, surge.rows.item(0), surge.usual_share)
        incident.pace.surprise = max(incident.pace.surprise, surge.surprise)
        self._weigh_reports(incident)

    def _follow_reports(self, incident: Incident, outbreak: Outbreak, anchor: Anchor) -> None:
        self._set_segment(incident, outbreak.segment, anchor, outbreak.first_row, outbreak.usual_share)
        self._weigh_reports(incident)

    def _set_segment(
        self, incident: Incident, segment: Segment, anchor: Anchor, first_row: int, usual_share: float
    ) -> None:
        payments = self.payments.payments
        if incident.segment:
            first_row = min(first_row, self.payments.row_of(incident.pace.first_row))
        rows = self.payments.rows_in(segment, first_row)
        words = anchor.words()
        incident.segment = self._traits.described(segment, anchor.keys, anchor.row, words)
        incident.since = payments.at.item(first_row)
        incident.payments = round(float(payments.weight[rows].sum()))
        incident.pace = Pace(
            first_row=payments.number.item(first_row),
            usual_share=usual_share,
            surprise=incident.pace.surprise,
            payments_at_search=incident.payments,
            checked_at=self.now,
            checked_row=self.payments.given,
            checked_payments=incident.payments,
            has_reacted=incident.pace.has_reacted,
            has_words=bool(words),
        )
        self._settle(incident)

    def _settle(self, incident: Incident) -> None:
        """Bring up to date what scorers and analysts are told."""
        incident.holds_until = (self.now // DAY) * DAY + _HOLDS_FOR
        due = min(_MOST_TO_CHECK, _TO_CHECK * (1 + (self.now - incident.opened) // DAY))
        if incident.is_open and not incident.reaction and len(incident.to_check) < due:
            payments = self.payments.payments
            rows = self.payments.rows_in(
                self._segment(incident), self.payments.row_of(incident.pace.first_row)
            )
            rows = rows[(payments.label[rows] == Label.NONE) & ~payments.is_pinned[rows]]
            rows = rows[first_of_their_cards(payments.card[rows])][len(incident.to_check) - due :]
            payments.is_pinned[rows] = True
            incident.to_check = [*incident.to_check, *payments.id_hash[rows].tolist()]

    def _is_over(self, incident: Incident) -> bool:
        pace = incident.pace
        usual_gap = (pace.checked_at - incident.since) / max(1, pace.checked_payments)
        if self.now < pace.checked_at + np.clip(_QUIET_PAYMENTS * usual_gap, DAY, 7 * DAY):
            return False
        lately = incident.payments - pace.checked_payments
        usual = pace.usual_share * (self.payments.given - pace.checked_row - lately)
        pace.checked_at = self.now
        pace.checked_row = self.payments.given
        pace.checked_payments = incident.payments
        return lately <= 2 * usual + 2 or self.now > incident.opened + _LONGEST_SURGE

    def _weigh_reports(self, incident: Incident) -> None:
        incident.pace.weighed_at = self.now
        outbreak = (
            self._evidence.outbreak_of(self._segment(incident), incident.since) if self._reacts else None
        )
        is_raised = incident.reaction is not None
        justified = None
        if outbreak and (is_raised or outbreak.surprise > reactions.SURPRISING_IN_AN_INCIDENT):
            usual_share = incident.pace.usual_share
            justified = self._evidence.justified(outbreak, usual_share, has_ended=not incident.is_open)
        # Young members may unlearn an attack again, so while the surge lasts the reaction stays beneath them.
        if justified and justified.is_learned and not (is_raised and incident.is_open):
            justified = None
        incident.reaction = None
        if justified:
            reason = reason_for(incident.segment, justified.reports, justified.payments)
            incident.reaction = Reaction(justified.probability, justified.largest_amount, reason)
            incident.pace.has_reacted = True
        self._book.note_changes()
