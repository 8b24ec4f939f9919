"""Remembers recent alerts, so that a retried id or a card that is being investigated gets no second one."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.table import ABSENT, Table
from streamcs.columns.units import DAY, micros
from streamcs.intake.stream_time import StreamClock, capped
from streamcs.records.decisions import Decisions

DUPLICATE_WINDOW = 7 * DAY

# `lead` is how far the alert's own time was ahead of the stream's clock.
_ROW = np.dtype([("until", "<i8"), ("lead", "<i8")])


class Candidate(NamedTuple):
    """A transaction that is worth an alert."""

    row: int  # in its batch
    risk: float
    time: int  # its own, or the stream's if that is later
    now: int  # the stream's clock
    id_slot: int
    card_slot: int  # ABSENT if it has no card, or if repeats are not suppressed


class RecentAlerts:
    """One partition's alerts, by id and by card. A card is whatever the first entity is."""

    def __init__(self, suppress_repeats: timedelta | None) -> None:
        self._repeat_window = micros(suppress_repeats) if suppress_repeats else 0
        self._ids = Table(_ROW)
        self._cards = Table(_ROW)
        self._clock = StreamClock()

    def candidates(self, batch: Decisions, rows: Array) -> Iterator[Candidate]:
        """Advance the clock over the whole batch, and return these rows of it, ready to be checked."""
        start = self._clock.now
        time, clock = self._clock.advance(capped(batch.time, batch.scored_at))
        if not len(rows):
            return iter(())

        def is_recent(alerts: Array) -> Array:
            return np.asarray(alerts["until"] > start)

        cards = batch.entities[rows, 0] if self._repeat_window else np.zeros(len(rows), np.uint64)
        return map(
            Candidate,
            rows.tolist(),
            batch.risk[rows].tolist(),
            np.maximum(time, clock)[rows].clip(0).tolist(),
            clock[rows].clip(0).tolist(),
            self._ids.find_or_add(batch.id_hash[rows], is_recent).tolist(),
            self._cards.find_or_add(cards, is_recent).tolist(),
        )

    def is_duplicate(self, candidate: Candidate) -> bool:
        return bool(self._ids.rows["until"][candidate.id_slot] > candidate.time)

    def is_repeat(self, candidate: Candidate) -> bool:
        if candidate.card_slot == ABSENT:
            return False
        until, lead = self._cards.rows[candidate.card_slot].item()
        alerted_at = until - self._repeat_window
        if alerted_at > candidate.time:  # that alert was dated ahead, so the clock says when it really was
            until -= lead
        return bool(until > candidate.time)

    def add(self, alert: Candidate) -> None:
        self._ids.rows["until"][alert.id_slot] = alert.time + DUPLICATE_WINDOW
        if alert.card_slot != ABSENT:
            self._cards.rows[alert.card_slot] = (alert.time + self._repeat_window, alert.time - alert.now)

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
