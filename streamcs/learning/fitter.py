"""Makes a boosted member from the memory, allowing for labels that alerts hide and for past errors of P."""

from collections.abc import Mapping

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.ensemble.ensemble import Ensemble
from streamcs.ensemble.member import Member
from streamcs.learning import boosting
from streamcs.learning.delay import Delays
from streamcs.learning.filling import filled
from streamcs.learning.level import Forecasts
from streamcs.learning.memory import Memory
from streamcs.learning.report_rate import AlertReports, practices_by_action, with_report_rates
from streamcs.records.actions import ALERTS, Action
from streamcs.schema import Layout

# A second opinion on alerts costs one more member, so it is had only while the frauds are this few.
_FEWEST_FOR_OPINION = 20
_MOST_FOR_OPINION = 1000


class Fitter:
    """Makes a boosted member from the memory, allowing for hidden labels and for earlier errors."""

    def __init__(self, layout: Layout, fewest_labels: float, step_up_stops: float | None) -> None:
        """There is no member until the labels of more than `fewest_labels` rows can be known."""
        self.forecasts = Forecasts()
        self.alert_reports = {Action.REVIEW: AlertReports()}  # and for each other action, once it is taken
        self._practices = practices_by_action(step_up_stops)
        self._layout = layout
        self._fewest_labels = fewest_labels

    def with_hidden_labels(self, memory: Memory, delays: Delays, seed: int) -> Memory:
        """The memory, in which an alert's silence counts only as far as its fraud would be reported."""

        def second_opinion(alerts: Memory) -> Array | None:
            return self._p_from_approved(memory, alerts, seed)

        is_forecast = self.forecasts.were_learned(memory.time)
        memory = memory.having(probability=np.where(is_forecast, memory.probability, np.nan))
        by_maturity = float(delays.curve(np.array(delays.maturity)))
        for action in ALERTS:
            if (memory.action == action).any():
                practices = self._practices[action]
                before = self.alert_reports.get(action, practices.first_belief)
                memory, self.alert_reports[action] = with_report_rates(
                    memory, action, practices, before, second_opinion, by_maturity
                )
        return memory

    def member(self, memory: Memory, random: np.random.Generator, seed: int) -> Member | None:
        return self._fit(memory, random, seed, self.forecasts.next_shift(memory))

    def arrays(self) -> dict[str, Array]:
        beliefs = {action.word: np.array(belief) for action, belief in self.alert_reports.items()}
        return nest("forecasts", self.forecasts.stored()) | nest("alert_reports", beliefs)

    def load(self, arrays: Mapping[str, Array]) -> None:
        self.forecasts = Forecasts.of(part("forecasts", arrays))
        for word, belief in part("alert_reports", arrays).items():
            self.alert_reports[Action[word.upper()]] = AlertReports(*belief.tolist())

    def _p_from_approved(self, memory: Memory, alerts: Memory, seed: int) -> Array | None:
        approved = memory[memory.action == Action.APPROVE]
        if approved.fraud.sum() < _FEWEST_FOR_OPINION or memory.fraud.sum() >= _MOST_FOR_OPINION:
            return None
        member = self._fit(approved, np.random.default_rng(seed), seed, shift=0.0)
        return Ensemble({"": member}, self._layout, "").probability(alerts) if member else None

    def _fit(self, memory: Memory, random: np.random.Generator, seed: int, shift: float) -> Member | None:
        sample = memory.sample(random)
        if sample.counts().rows <= self._fewest_labels:
            return None
        rows = filled(sample, 1 / sample.inclusion, random)
        return boosting.train_boosted(rows, self._layout, seed, shift)
