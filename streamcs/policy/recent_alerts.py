"""Remembers recent alerts, so that a retried id or a card that is being investigated gets no second one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.table import ABSENT, Table
from streamcs.columns.units import DAY, micros
from streamcs.intake.stream_time import StreamClock, capped
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions

DUPLICATE_WINDOW = 7 * DAY

_ID_ROW = np.dtype([("until", "<i8"), ("action", "u1"), ("terms", "<u8")])  # zero, if they are not on record
# `lead` is how far a review was dated ahead of the clock.
_CARD_ROW = np.dtype([("until", "<i8"), ("lead", "<i8")])


@dataclass(frozen=True)
class Candidates(Columns):
    """Transactions that are worth an alert."""

    row: Array  # in their batch
    terms: Array  # a hash of its amount and its entities
    time: Array  # its own, or the stream's if that is later
    now: Array  # the stream's clock
    id_slot: Array
    card_slot: Array  # ABSENT if it has no card, or if repeats are not suppressed

    def in_unrelated_runs(self) -> Iterator["Candidates"]:
        """In order, cut wherever an id or a card comes again. Within a run, no alert bears on another."""
        start = 0
        ids: set[int] = set()
        cards: set[int] = set()
        for at, (id, card) in enumerate(zip(self.id_slot.tolist(), self.card_slot.tolist(), strict=True)):
            if id in ids or (card in cards and card != ABSENT):
                yield self[start:at]
                start = at
                ids.clear()
                cards.clear()
            ids.add(id)
            cards.add(card)
        yield self[start:]


class EarlierAlerts(NamedTuple):
    """The recent alert on each of some candidates' ids."""

    action: Array  # APPROVE where there was none
    had_other_terms: Array


class RecentAlerts:
    """One partition's alerts by id, and its reviews by card. A card is whatever the first entity is."""

    def __init__(self, suppress_repeats: timedelta | None) -> None:
        self._repeat_window = micros(suppress_repeats) if suppress_repeats else 0
        self._ids = Table(_ID_ROW)
        self._cards = Table(_CARD_ROW)
        self._clock = StreamClock()

    def candidates(self, batch: Decisions, rows: Array) -> Candidates | None:
        """Advance the clock over the whole batch, and return these rows of it, if there are any."""
        start = self._clock.now
        time, clock = self._clock.advance(capped(batch.time, batch.scored_at))
        if not len(rows):
            return None

        def is_recent(alerts: Array) -> Array:
            return np.asarray(alerts["until"] > start)

        cards = batch.entities[rows, 0] if self._repeat_window else np.zeros(len(rows), np.uint64)
        return Candidates(
            row=rows,
            terms=_terms(batch.amount[rows], batch.entities[rows]),
            time=np.maximum(time[rows], clock[rows]).clip(0),
            now=clock[rows].clip(0),
            id_slot=self._ids.find_or_add(batch.id_hash[rows], is_recent),
            card_slot=self._cards.find_or_add(cards, is_recent),
        )

    def earlier_alerts(self, candidates: Candidates) -> EarlierAlerts:
        alerts = self._ids.rows[candidates.id_slot]
        return EarlierAlerts(
            action=alerts["action"] * (alerts["until"] > candidates.time),
            had_other_terms=(alerts["terms"] != candidates.terms) & (alerts["terms"] != 0),
        )

    def is_repeat(self, candidates: Candidates) -> Array:
        reviews = self._cards.rows[candidates.card_slot]
        was_dated_ahead = reviews["until"] - self._repeat_window > candidates.time
        until = reviews["until"] - reviews["lead"] * was_dated_ahead  # the clock says when it really was
        return np.asarray((candidates.card_slot != ABSENT) & (until > candidates.time))

    def add(self, alerts: Candidates, action: Array) -> None:
        is_review = action == Action.REVIEW
        self._ids.rows["until"][alerts.id_slot] = alerts.time + DUPLICATE_WINDOW
        self._ids.rows["action"][alerts.id_slot] = action
        self._ids.rows["terms"][alerts.id_slot] = alerts.terms
        if self._repeat_window:
            reviews = alerts[is_review & (alerts.card_slot != ABSENT)]
            self._cards.rows["until"][reviews.card_slot] = reviews.time + self._repeat_window
            self._cards.rows["lead"][reviews.card_slot] = reviews.time - reviews.now

    def arrays(self) -> dict[str, Array]:
        return {
            "clock": self._clock.state,
            **nest("alerted", self._ids.arrays()),
            **nest("investigated", self._cards.arrays()),
        }

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._clock.state = arrays["clock"].copy()
        self._ids.load(part("alerted", arrays))
        self._cards.load(part("investigated", arrays))


def _terms(amount: Array, entities: Array) -> Array:
    """The entities are hashes already, so a sum tells payments apart. It is never zero."""
    return np.asarray((amount.view(np.uint64) + entities.sum(axis=1, dtype=np.uint64)) | np.uint64(1))
