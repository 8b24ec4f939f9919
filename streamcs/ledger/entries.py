"""Where each decision stands in the books. Every total that streamcs reports is a sum over these."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.ledger.day_books import UNDATED
from streamcs.policy.prices import Effect, Prices, share_of
from streamcs.records.actions import Action
from streamcs.records.labels import Label, StepUp


@dataclass(frozen=True)
class Entries(Columns):
    """A row for each decision. When a label changes one, its old entry gives way to the new."""

    is_booked: Array  # false for seeded history, which earns nothing
    is_mature: Array
    label: Array
    step_up: Array  # its result, if one has come
    action: Array
    exposure: Array
    risk: Array
    own_prices: Array  # a row of the `Prices` that held when the decision was made
    chance: Array  # that the payment would go through
    is_blocked: Array  # by the settings or by another system's word, so that no chargeback can come
    has_hindsight: Array  # its label is the truth, whatever was done with it
    day: Array  # of the payment, in the books by day

    @classmethod
    def with_hindsight(
        cls, label: Array, action: Array, exposure: Array, risk: Array, prices: Prices
    ) -> Self:
        """Entries for a backtest, whose file says what each transaction was."""
        rows = len(label)
        return cls(
            is_booked=np.ones(rows, bool),
            is_mature=np.ones(rows, bool),
            label=label,
            step_up=np.zeros(rows, np.int8),
            action=action,
            exposure=exposure,
            risk=risk,
            own_prices=np.tile(prices.as_numbers(), (rows, 1)),
            chance=np.ones(rows),
            is_blocked=np.zeros(rows, bool),
            has_hindsight=np.ones(rows, bool),
            day=np.zeros(rows, np.int64),
        )

    @property
    def prices(self) -> Prices:
        return Prices(*self.own_prices.T)

    @property
    def alert(self) -> Array:
        return np.asarray(self.action != Action.APPROVE)

    @property
    def is_fraud(self) -> Array:
        return np.asarray(self.label == Label.FRAUD)

    @property
    def has_result(self) -> Array:
        """The step-ups that are known to have been passed, failed or abandoned."""
        return np.asarray((self.action == Action.STEP_UP) & (self.step_up != StepUp.NONE))

    @property
    def has_passed(self) -> Array:
        return np.asarray((self.action == Action.STEP_UP) & (self.step_up == StepUp.PASSED))

    @property
    def is_unteachable(self) -> Array:
        """Those that the trainer must leave out. It weighs the silence of the other alerts itself."""
        return np.asarray((self.label == Label.UNKNOWN) | (self.is_blocked & (self.label == Label.NONE)))

    @property
    def is_unknown(self) -> Array:
        """Those that can be taken neither as fraud nor as legitimate."""
        may_be_stopped = (self.action > Action.REVIEW) & ~self.has_passed & ~self.has_hindsight
        return np.asarray(self.is_unteachable | (may_be_stopped & (self.label == Label.NONE)))

    @property
    def is_moot(self) -> Array:
        """The reviews whose label says that they can come to nothing, as when another system blocked them.

        Those from before the books by day were posted as if they could, and so must be taken back alike.
        """
        is_a_review = self.action == Action.REVIEW
        return np.asarray(is_a_review & (self.label == Label.UNKNOWN) & (self.day != UNDATED))

    @property
    def loss(self) -> Array:
        """What approving lost, or would have: the exposure of a fraud, and nothing for the rest."""
        return np.asarray(self.exposure * self.is_fraud)

    @property
    def expected_loss(self) -> Array:
        """The risk, brought up to date by Bayes's rule where a step-up has a result."""
        if not self.has_result.any():
            return self.risk
        prices = self.prices
        probability = share_of(self.exposure, self.risk)
        if_fraud = np.where(self.has_passed, 1 - prices.step_up_stops, prices.step_up_stops)
        if_honest = np.where(self.has_passed, 1 - prices.step_up_abandons, prices.step_up_abandons)
        of_result = probability * if_fraud + (1 - probability) * if_honest
        updated = self.risk * if_fraud / np.maximum(of_result, 1e-12)
        return np.where(self.has_result, updated, self.risk)

    @property
    def alert_action(self) -> Array:
        """Its action or, for a payment that was held out, that of the alerts which it stands for."""
        is_held_out = self.was_in_the_draw & ~self.alert
        if not is_held_out.any():
            return self.action
        wanted = self.prices.best_action(self.risk, self.exposure)
        return np.where(is_held_out, np.maximum(wanted, Action.REVIEW), self.action)

    @property
    def effect(self) -> Effect:
        """That of its `alert_action`. Once a step-up has a result, the rates no longer matter."""
        fee, stops, turns_away = self.prices.effect(self.alert_action)
        has_result = self.has_result
        was_stopped = ~self.has_passed
        return Effect(
            fee, np.where(has_result, was_stopped, stops), np.where(has_result, was_stopped, turns_away)
        )

    def seen_with_hindsight(self) -> Self:
        """The same entries, were each label the truth."""
        rows = len(self)
        return self.having(
            chance=np.ones(rows), is_blocked=np.zeros(rows, bool), has_hindsight=np.ones(rows, bool)
        )

    def only_their_fees(self) -> Self:
        """Final entries for alerts whose money has gone to a later decision on the same id."""
        rows = len(self)
        return self.having(
            is_mature=np.ones(rows, bool),
            label=np.full(rows, Label.LEGITIMATE, np.int8),
            step_up=np.zeros(rows, np.int8),
            exposure=np.zeros(rows),
            risk=np.zeros(rows),
            chance=np.ones(rows),
        )

    def gain_of(self, action: Array | Action) -> Array:
        """What this action would have gained on each, by its label."""
        return self.prices.gain(action, self.loss, self.exposure)

    @property
    def best_gain(self) -> Array:
        """What the best of the allowed actions gains, for one who knows the label."""
        return self.gain_of(self.prices.best_action(self.loss, self.exposure))

    @property
    def was_in_the_draw(self) -> Array:
        """The alerts from which the hold-out drew, whether or not it let them through."""
        return np.asarray((self.chance > 0) & (self.chance < 1))

    @property
    def is_represented(self) -> Array:
        """The blocked payments that the held-out ones stand for. Their own labels are not used."""
        return np.asarray(self.alert & self.was_in_the_draw)

    @property
    def is_unpriced(self) -> Array:
        """Those that are unknown, with no held-out payment to stand for them."""
        return np.asarray(self.is_unknown & ~self.is_represented)

    @property
    def weight(self) -> Array:
        """How many payments each label stands for: one as a rule, and 1 / chance if it was held out."""
        return np.asarray(~self.is_represented / np.where(self.chance > 0, self.chance, 1))

    @property
    def alerts_stood_for(self) -> Array:
        """How many of those payments got an alert. Were it a fraud, so many frauds were caught."""
        return np.asarray(self.weight - ~self.alert)
