"""Which of the transactions that are worth an alert get one."""

from collections.abc import Mapping

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.columns.table import Table
from streamcs.columns.units import DAY, micros
from streamcs.features.stream_time import Clock, plausible
from streamcs.policy.budget import Allowance
from streamcs.policy.hold_out import HoldOut
from streamcs.records.decisions import Decisions, Outcome
from streamcs.settings import Settings

DUPLICATE_WINDOW = 7 * DAY
_ROW = np.dtype([("until", "<i8"), ("lead", "<i8")])  # the lead is how far the alert was ahead of the clock


class Policy:
    """One partition's memory of its alerts. It runs on the transactions' own times."""

    def __init__(self, settings: Settings, partition: int = 0, partitions: int = 1) -> None:
        self._cost = settings.cost
        self._repeat_window = micros(settings.suppress_repeats) if settings.suppress_repeats else 0
        self._alerted, self._investigated = Table(_ROW), Table(_ROW)
        self._clock, self._hold_out = Clock(), HoldOut(settings)
        self._allowance = None
        if budget := settings.budget:
            share = budget.alerts // partitions + (partition < budget.alerts % partitions)
            self._allowance = Allowance(share, micros(budget.period))

    def applied_to(
        self, decisions: Decisions, ruling: Array | None = None, logged: Array | None = None
    ) -> Decisions:
        time = plausible(decisions.time, decisions.scored_at)
        ruling = np.zeros(len(time), np.int8) if ruling is None else ruling
        facts, drawn = (
            (decisions.risk, time, decisions.id_hash, decisions.entities),
            self._hold_out.drawn(decisions, ruling),
        )
        outcome, threshold = self.decide(*facts, logged, ruling, drawn)
        chance = self._hold_out.chances(decisions, outcome, ruling)
        return decisions.having(outcome=outcome, threshold=threshold, chance=chance)

    def decide(
        self,
        risk: Array,
        time: Array,
        id_hash: Array,
        entities: Array,
        logged: Array | None = None,
        ruling: Array | None = None,
        drawn: Array | None = None,
    ) -> tuple[Array, Array]:
        """Each transaction's outcome, and the threshold that it faced. `logged` outcomes stand.

        A `ruling` to pass or to alert takes the place of the cost rule, and spends none of the budget.
        An alert that is `drawn` is held out.
        """
        ruling = np.zeros(len(risk), np.int8) if ruling is None else ruling
        is_candidate = np.where(ruling, ruling > 0, risk > self._cost)
        outcome, threshold = np.zeros(len(risk), np.uint8), np.full(len(risk), self._cost)
        start = self._clock.now
        time, clock = self._clock.advance(time)
        if not len(rows := np.flatnonzero(is_candidate if logged is None else logged)):
            return outcome, threshold
        cards = entities[rows, 0] if self._repeat_window else np.zeros(len(rows), np.uint64)
        id_slots = self._alerted.find_or_add(id_hash[rows], lambda entries: entries["until"] > start)
        card_slots = self._investigated.find_or_add(cards, lambda entries: entries["until"] > start)
        alerted, investigated = self._alerted.rows["until"], self._investigated.rows
        columns = rows, np.maximum(time, clock)[rows].clip(0), clock[rows].clip(0), id_slots, card_slots
        for row, at, now, id_slot, card in zip(*(column.tolist() for column in columns), strict=True):
            if logged is not None:
                result = logged[row]
            elif alerted[id_slot] > at:
                result = Outcome.DUPLICATE
            elif card >= 0 and self._is_repeat(card, at):
                result = Outcome.REPEAT
            elif ruling[row]:
                result = Outcome.ALERT
            else:
                threshold[row] = max(self._cost, self._allowance.bar(at, now) if self._allowance else 0)
                result = Outcome.ALERT if risk[row] > threshold[row] else Outcome.OVER_BUDGET
                if result == Outcome.ALERT and drawn is not None and drawn[row]:
                    result = Outcome.HELD_OUT
            outcome[row] = result
            if self._allowance and not ruling[row] and result in (Outcome.ALERT, Outcome.OVER_BUDGET):
                self._allowance.note(at, risk[row], result == Outcome.ALERT)
            if result == Outcome.ALERT:
                alerted[id_slot] = at + DUPLICATE_WINDOW
                if card >= 0:
                    investigated[card] = at + self._repeat_window, at - now
        return outcome, threshold

    def _is_repeat(self, card: int, at: int) -> bool:
        until, lead = self._investigated.rows[card].item()
        is_postdated = until - self._repeat_window > at  # then the clock tells when it really was
        return bool(until - lead * is_postdated > at)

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
