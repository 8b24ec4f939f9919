"""Corrects the level of each new member's P by how the earlier members' P turned out.

Trees know their own frauds better than the next ones, and fraud drifts, so members err in the same direction
for weeks on end. The P that each row was given is on record, and was a true forecast of its label.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY
from streamcs.ensemble.ensemble import Ensemble
from streamcs.learning.likelihood import log_odds, totals_by_shift
from streamcs.learning.memory import Memory
from streamcs.records.actions import Action
from streamcs.records.examples import Examples

_SHIFTS = np.linspace(-1.5, 1.5, 61)  # in log odds
# The standard deviation of its prior. Beyond `RECENT_FRAUDS` it narrows, since trees that know many frauds
# have little bias, and a correction would mostly add the luck of the last few days.
USUAL_SHIFT = 0.5
_DAILY_SWING = 0.7  # of the logarithm of a day's fraud money, as attacks come and go
RECENT_FRAUDS = 400  # a row counts for 1/e once this many later frauds are known
_MOST_PERIODS = 1000
_ROWS_COMPARED = 1000


@dataclass(frozen=True)
class Forecasts(Columns):
    """A row for each period between two trainings, about the ensemble that was in use."""

    until: Array = field(default_factory=lambda: np.empty(0, np.int64))
    shift: Array = field(default_factory=lambda: np.empty(0))  # of the recorded P, from that of its trees
    frauds: Array = field(default_factory=lambda: np.empty(0, np.int64))  # the most that a member had seen

    def adding(self, chunk: Examples, ensemble: Ensemble, now: int) -> Self:
        """With the period that ends now, whose rows are the newest of the chunk."""
        start = self.until.max(initial=np.iinfo(np.int64).min)
        rows = np.flatnonzero((chunk.time > start) & np.isfinite(chunk.probability))
        if now <= start or not len(rows):
            return self
        headers = [member.header for member in ensemble.members.values()]
        shift = 0.0
        if headers:
            sample = chunk[rows[:: max(1, len(rows) // _ROWS_COMPARED)]]
            shift = float(np.mean([header.shift for header in headers])) + _lead_of_record(sample, ensemble)
        frauds = max((header.frauds for header in headers), default=0)
        period = type(self)(np.array([now]), np.array([shift]), np.array([frauds]))
        return self.concat([self, period])[-_MOST_PERIODS:]

    def were_learned(self, time: Array) -> Array:
        """Which of these times had a P from members that had seen a fraud. Before that, P is only a guess."""
        if not len(self):
            return np.zeros(len(time), bool)
        return np.asarray(self.frauds.take(np.searchsorted(self.until, time), mode="clip") > 0)

    def next_shift(self, memory: Memory) -> float:
        """What to add to the log odds of a member that is trained on this memory.

        It goes towards the shift with which the trees' forecasts would have predicted the fraud money
        that has been reported since, as far as chance cannot explain the difference.
        """
        period = np.searchsorted(self.until, memory.time)
        rows = np.flatnonzero((period < len(self)) & np.isfinite(memory.probability))
        if not memory.fraud[rows].any():
            return 0.0
        rows = rows[np.argsort(-memory.time[rows], kind="stable")]  # the newest first
        period = period[rows]
        fraud = memory.fraud[rows]
        inclusion = memory.inclusion[rows]

        recency = np.exp(-np.cumsum(fraud / inclusion) / RECENT_FRAUDS)
        # A member that had seen far fewer frauds says little of how the next one will err.
        likeness = np.minimum(1, self.frauds[period] / memory.fraud.sum())
        amount = memory.amount[rows]
        amount = amount.clip(max=np.quantile(amount[fraud], 0.95))  # or one large fraud would decide
        money = recency * likeness * amount / inclusion

        of_trees = log_odds(memory.probability[rows]) - self.shift[period]
        predicted = totals_by_shift(of_trees, _SHIFTS, money * memory.completeness[rows])
        reported = money @ fraud
        if not reported:
            return 0.0
        _, day = np.unique(memory.time[rows] // DAY, return_inverse=True)
        by_day = np.bincount(day, money * fraud)
        # This is the variance of the logarithm of what is reported.
        chance_variation = (money**2 @ fraud + _DAILY_SWING**2 * by_day @ by_day) / reported**2
        usual_shift = USUAL_SHIFT * min(1, np.sqrt(RECENT_FRAUDS / memory.fraud.sum()))
        misfit = np.log(predicted / reported + 1e-9) ** 2 / chance_variation + (_SHIFTS / usual_shift) ** 2
        # The reports speak only of what went through, and say nothing of the P of what was stopped.
        risk = money * memory.probability[rows]
        was_stopped = memory.action[rows] > Action.REVIEW
        share_stopped = risk[was_stopped] @ (1 - memory.completeness[rows][was_stopped]) / risk.sum()
        return float(_SHIFTS[np.argmin(misfit)] * (1 - share_stopped))


def _lead_of_record(rows: Examples, ensemble: Ensemble) -> float:
    """How far the recorded P is above this ensemble's own, as a logarithm.

    It is zero unless the scorers used another ensemble, as when this is a challenger or they are pinned.
    """
    amount = rows.amount.clip(0)
    return float(np.log((amount @ rows.probability + 1e-9) / (amount @ ensemble.probability(rows) + 1e-9)))
