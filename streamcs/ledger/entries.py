"""Where each decision stands in the books. Every total that streamcs reports is a sum over these."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamcs.columns.batch import Columns
from streamcs.columns.compiled import Array
from streamcs.policy.prices import Prices
from streamcs.records.actions import Action
from streamcs.records.labels import Label


@dataclass(frozen=True)
class Entries(Columns):
    """A row for each decision. When a label changes one, its old entry gives way to the new."""

    is_booked: Array  # false for seeded history, which earns nothing
    is_mature: Array
    label: Array
    action: Array
    exposure: Array
    risk: Array
    cost: Array  # of a review, when the decision was made
    chance: Array  # that the payment would go through
    hides_label: Array  # having no label proves nothing, since the payment was stopped

    @classmethod
    def with_hindsight(cls, label: Array, action: Array, exposure: Array, risk: Array, cost: float) -> Self:
        """Entries for a backtest, whose file says what each transaction was, whatever was done with it."""
        rows = len(label)
        return cls(
            is_booked=np.ones(rows, bool),
            is_mature=np.ones(rows, bool),
            label=label,
            action=action,
            exposure=exposure,
            risk=risk,
            cost=np.full(rows, cost),
            chance=np.ones(rows),
            hides_label=np.zeros(rows, bool),
        )

    @property
    def prices(self) -> Prices:
        return Prices(self.cost)

    @property
    def alert(self) -> Array:
        return np.asarray(self.action != Action.APPROVE)

    @property
    def is_fraud(self) -> Array:
        return np.asarray(self.label == Label.FRAUD)

    @property
    def is_unknown(self) -> Array:
        """Those that can be taken neither as fraud nor as legitimate."""
        return np.asarray((self.label == Label.UNKNOWN) | (self.hides_label & (self.label == Label.NONE)))

    @property
    def loss(self) -> Array:
        """What approving lost, or would have: the exposure of a fraud, and nothing for the rest."""
        return np.asarray(self.exposure * self.is_fraud)

    @property
    def alert_gain(self) -> Array:
        """What an alert on each gained by its label, or would have."""
        return self.prices.gain(Action.REVIEW, self.loss)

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
