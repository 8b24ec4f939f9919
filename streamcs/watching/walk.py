"""Takes a batch of payments past a lookout as if they came one at a time.

The tallies and the clock say between which rows there is something to do. The stretches between those steps
are taken whole.
"""

from collections.abc import Callable, Mapping
from functools import partial

import msgspec
import numpy as np

from streamcs.columns.units import HOUR
from streamcs.feeds.fields import Turn
from streamcs.intake.stream_time import capped
from streamcs.records.decisions import Decisions
from streamcs.records.incidents import IncidentKind
from streamcs.scoring.bulletin import Bulletin, Notes
from streamcs.scoring.trait_keys import TraitKeys
from streamcs.watching.delivery import Delivery
from streamcs.watching.lookout import Lookout
from streamcs.watching.news import News
from streamcs.watching.sample import Payments
from streamcs.watching.steps import Order, Step, in_order
from streamcs.watching.surge_incidents import Anchor

WordsOf = Callable[[int], Mapping[str, str | None]]  # a payment's raw fields, masked, by its row

_ROWS_BETWEEN_REVIEWS = 4096  # at most. There is also one each hour


class Walk:
    """One batch on its way. It fills in the `notes`."""

    def __init__(
        self, lookout: Lookout, scored: Decisions, notes: Notes, words_of: WordsOf, news: News
    ) -> None:
        self._lookout = lookout
        self._scored = scored
        self._notes = notes
        self._words_of = words_of
        self._keys = TraitKeys(scored, lookout.schema)
        self._codes = lookout.traits.codes(self._keys)
        self._texts = lookout.feeds.texts_of(self._keys, scored.entities)
        self._clock = np.append(lookout.now, lookout.clock.read(capped(scored.time, scored.scored_at)))
        self._payments = Payments.about(scored, lookout.surges.payments.given, at=self._clock[1:])
        self._is_flood = lookout.feeds.floods.read(self._payments.at)
        self._delivery = Delivery(lookout, news, scored.scored_at, self._clock)
        self._rows_done = 0

    def run(self) -> None:
        steps = [*self._searches(), *self._reviews(), *self._silences(), *self._delivery.steps()]
        for step in in_order(steps):
            if step.order > Order.REVIEW:
                self._go_on_to(step.rows_before)
            step.take()
        self._go_on_to(len(self._scored))
        self._delivery.deliver(len(self._scored))

    def _searches(self) -> list[Step]:
        hints = self._lookout.tally.read(self._codes, self._payments.card)
        return [Step(hint.row + 1, Order.HINT, partial(self._search, *hint)) for hint in hints]

    def _reviews(self) -> list[Step]:
        is_due = (np.diff(self._clock // HOUR) > 0) | (self._payments.number % _ROWS_BETWEEN_REVIEWS == 0)
        is_new_day = np.diff(self._clock // (24 * HOUR)) > 0
        return [
            Step(row + 1, Order.REVIEW, partial(self._review, row, is_new_day.item(row)))
            for row in np.flatnonzero(is_due).tolist()
        ]

    def _silences(self) -> list[Step]:
        feeds = self._lookout.feeds
        kind = IncidentKind.NO_PAYMENTS
        steps = []
        for gap in feeds.silences[kind].read(self._scored.scored_at):
            steps.append(
                Step(gap.row, Order.SILENCE, partial(feeds.note_silence, kind, gap.start, gap.broke_at))
            )
            steps.append(Step(gap.row, Order.SILENCE, partial(feeds.note_arrival, kind, gap.end)))
        return steps

    def _search(self, row: int, lines: tuple[int, ...], surprise: float) -> None:
        """A field that is in doubt makes no surge, unless its odd values come on top of the usual traffic."""
        lookout = self._lookout
        self._go_on_to(row + 1)
        incident_id = self._notes.incident.item(row)
        codes = self._codes[:, row].copy()
        if not self._is_flood[row]:
            codes[lookout.traits.lines_of(lookout.feeds.fields.in_doubt())] = 0
        if (
            codes[list(lines)].any()
            and lookout.surges.is_worth_a_search(incident_id)
            and lookout.may_search(surprise)
        ):
            anchor = Anchor(self._keys, row, codes, partial(self._words_of, row))
            self._delivery.deliver(row)
            lookout.surges.search_for_surge(lines, anchor, incident_id)

    def _review(self, row: int, is_new_day: bool) -> None:
        if self._lookout.book.live or is_new_day:
            self._go_on_to(row + 1)
            self._delivery.deliver(row)
            self._lookout.surges.review()
        if is_new_day:
            self._lookout.surges.forget_the_oldest()

    def _go_on_to(self, end: int) -> None:
        """Take in the rows before this one."""
        if end > self._rows_done:
            stretch = slice(self._rows_done, end)
            self._rows_done = end
            self._note_incidents(stretch)
            self._add_to_the_sample(stretch)
            self._check_fields(stretch)

    def _note_incidents(self, stretch: slice) -> None:
        bulletin = Bulletin(self._lookout.book.live)
        for incident, rows in bulletin.fill_in(self._notes, self._scored, self._keys, stretch):
            if incident.is_open:
                incident.payments += len(rows)
            if not incident.pace.has_words:
                words = self._words_of(rows.item(0))
                incident.segment = tuple(
                    msgspec.structs.replace(trait, value=trait.value or words.get(trait.field))
                    for trait in incident.segment
                )
                incident.pace.has_words = True

    def _add_to_the_sample(self, stretch: slice) -> None:
        exposure = self._scored.exposure[stretch]
        payments = self._payments[stretch]
        payments.wanted[:] = self._lookout.prices.best_action(
            self._notes.probability[stretch] * exposure, exposure
        )
        self._lookout.surges.payments.add(payments, self._codes[:, stretch])

    def _check_fields(self, stretch: slice) -> None:
        lookout = self._lookout
        at = self._payments.at[stretch]
        is_skipped = self._is_flood[stretch] | (self._notes.incident[stretch] > 0)
        for change in lookout.feeds.fields.read(
            self._scored.numbers[stretch], self._texts[stretch], at, is_skipped
        ):
            lookout.feeds.note_change(change, at.item(change.row))
            if change.turn == Turn.ACCEPTED:
                rows_after = len(at) - 1 - change.row
                lookout.surges.take_as_usual(change.field, change.since, rows_after)
