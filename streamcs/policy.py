"""The rule that turns a probability into an alert: P(fraud) × amount > cost."""

from dataclasses import dataclass

import numpy as np

from streamcs.compiled import Array


@dataclass(frozen=True)
class Policy:
    cost: float = 90.0
    fraud_fee: float = 0.0

    def stake(self, amount: Array) -> Array:
        """What stopping a fraud would save. A refund or a zero amount puts nothing at stake."""
        return np.where(amount > 0, amount + self.fraud_fee, 0.0)

    def is_worth_it(self, risk: Array) -> Array:
        return risk > self.cost
