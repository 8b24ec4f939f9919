"""Which of the transactions that are worth an alert get one."""

from collections.abc import Mapping

import numpy as np

from streamcs.batches import Outcome
from streamcs.budget import Allowance
from streamcs.compiled import Array
from streamcs.features.clock import Clock
from streamcs.features.table import Table
from streamcs.packing import nest, part
from streamcs.policy import Policy
from streamcs.settings import Settings
from streamcs.units import DAY, micros

DUPLICATE_WINDOW = 7 * DAY
_ROW = np.dtype([("until", "<i8")])


class Triage:
    """One partition's memory of its alerts. It runs on the transactions' own times."""

    def __init__(self, settings: Settings, partition: int = 0, partitions: int = 1) -> None:
        self._policy = Policy(settings.cost, settings.fraud_fee)
        self._repeat_window = micros(settings.suppress_repeats) if settings.suppress_repeats else 0
        self._alerted, self._investigated = Table(_ROW), Table(_ROW)
        self._clock = Clock()
        self._allowance = None
        if budget := settings.budget:
            share = budget.alerts // partitions + (partition < budget.alerts % partitions)
            self._allowance = Allowance(share, micros(budget.period))

    def decide(self, risk: Array, time: Array, id_hash: Array, entities: Array) -> tuple[Array, Array]:
        """Each transaction's outcome, and the threshold that its risk faced."""
        outcome, threshold = np.zeros(len(risk), np.uint8), np.full(len(risk), self._policy.cost)
        start = self._clock.now
        time, clock = self._clock.advance(time)
        rows = np.flatnonzero(self._policy.is_worth_it(risk))
        if not len(rows):
            return outcome, threshold

        def is_live(entries: Array) -> Array:
            live: Array = entries["until"] > start
            return live

        cards = entities[rows, 0] if self._repeat_window else np.zeros(len(rows), np.uint64)
        slots = self._alerted.claim(id_hash[rows], is_live), self._investigated.claim(cards, is_live)
        alerted, investigated = self._alerted.rows["until"], self._investigated.rows["until"]
        now = np.maximum(time[rows], clock[rows]).clip(0)
        for row, at, id_slot, card in zip(*(array.tolist() for array in (rows, now, *slots)), strict=True):
            if alerted[id_slot] > at:
                outcome[row] = Outcome.DUPLICATE
            elif card >= 0 and investigated[card] > at:
                outcome[row] = Outcome.REPEAT
            else:
                granted, bar = self._allowance.ask(at, risk[row]) if self._allowance else (True, 0)
                outcome[row] = Outcome.ALERT if granted else Outcome.OVER_BUDGET
                threshold[row] = max(bar, self._policy.cost)
                if granted:
                    alerted[id_slot] = at + DUPLICATE_WINDOW
                if granted and card >= 0:
                    investigated[card] = at + self._repeat_window
        return outcome, threshold

    def arrays(self) -> dict[str, Array]:
        return {
            "clock": self._clock.state,
            **nest("alerted", self._alerted.arrays()),
            **nest("investigated", self._investigated.arrays()),
            **nest("allowance", self._allowance.arrays() if self._allowance else {}),
        }

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._clock.state = arrays["clock"].copy()
        self._alerted.load(part("alerted", arrays))
        self._investigated.load(part("investigated", arrays))
        if self._allowance and (allowance := part("allowance", arrays)):
            self._allowance.load(allowance)
