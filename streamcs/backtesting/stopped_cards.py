"""With `stops_card`: the frauds that came after a confirmed alert had stopped their card."""

from datetime import timedelta

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER, micros
from streamcs.ledger.entries import Entries
from streamcs.ledger.money import MICRO, micro_sum
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Label


class StoppedCards:
    """Finds the frauds on cards that an earlier review would have stopped.

    Those that were missed would have been saved in life. That is an estimate, so it is kept apart.
    """

    def __init__(self, stops_card: timedelta, feedback_delay: timedelta | None) -> None:
        self._length = micros(stops_card)
        self._delay = micros(feedback_delay or timedelta(0))
        self._stops: dict[int, tuple[int, int]] = {}  # each card's latest, from when and until when
        self._frauds = 0
        self._money = 0

    def frauds_on_them(self, decisions: Decisions, label: Array) -> Array:
        """Which of these are frauds on a card that is stopped. A review of a fraud stops its card."""
        is_stopped = np.zeros(len(decisions), bool)
        is_alert = decisions.action == Action.REVIEW
        cards = decisions.entities[:, 0]
        for row in np.flatnonzero((label == Label.FRAUD) & (cards != 0)).tolist():
            card = cards.item(row)
            time = decisions.time.item(row)
            start, end = self._stops.get(card, (0, -NEVER))
            is_stopped[row] = start <= time < end
            if is_alert[row] and time >= end:
                self._stops[card] = (time + self._delay, time + self._delay + self._length)
        return is_stopped

    def post(self, entries: Entries, is_stopped: Array, sign: int) -> None:
        saved = entries.exposure[is_stopped & entries.is_fraud & ~entries.alert]
        self._frauds += sign * len(saved)
        self._money += sign * micro_sum(saved)

    def summary(self) -> dict[str, float]:
        return {"frauds_stopped": self._frauds, "stopped_estimate": round(self._money / MICRO, 2)}
