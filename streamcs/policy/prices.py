"""The cost rule: what each action gains over approving, and so which action is best."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.records.actions import Action
from streamcs.settings import Settings


@dataclass(frozen=True)
class Prices:
    """A review costs the same whatever it finds, and saves the exposure if it finds a fraud.

    So it pays when P times the exposure, which is the risk, is above the cost.

    >>> prices = Prices(cost=90)
    >>> [Action(action).name for action in prices.best_action(risk=np.array([90.0, 90.01]))]
    ['APPROVE', 'REVIEW']
    >>> prices.gain(Action.REVIEW, loss=np.array([400.0, 0.0])).tolist()
    [310.0, -90.0]
    """

    cost: float | Array  # of a review. The ledger gives each past decision the cost of its own time
    fraud_fee: float = 0.0
    alerts_block: bool = False  # an alert is known to stop its payment
    trusts_silence: bool = True  # an alert that never gets a label may be taken as legitimate

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(
            cost=settings.cost,
            fraud_fee=settings.fraud_fee,
            alerts_block=settings.hold_out > 0,  # a hold-out is of use only where they do
            trusts_silence=settings.unverified_alerts == "legitimate",
        )

    def exposure(self, amount: Array) -> Array:
        """What each payment loses if it is a fraud. A refund or a zero amount can lose nothing."""
        return np.where(amount > 0, amount + self.fraud_fee, 0.0)

    def cost_of(self, action: Array | Action) -> Array:
        return np.where(action == Action.REVIEW, self.cost, 0.0)

    def gain(self, action: Array | Action, loss: Array) -> Array:
        """What each action gains over approving, where approving would lose `loss`.

        Given the risk as the loss, this is the gain to expect. Given the exposure of each fraud and
        zero for the rest, it is the gain that there was.
        """
        saved = np.where(action == Action.APPROVE, 0.0, loss)
        return np.asarray(saved - self.cost_of(action))

    def best_action(self, risk: Array) -> Array:
        """The action with the highest expected gain. A tie is approved."""
        is_worth_a_review = self.gain(Action.REVIEW, risk) > 0
        return np.where(is_worth_a_review, np.uint8(Action.REVIEW), np.uint8(Action.APPROVE))

    def stops_payment(self, action: Array) -> Array:
        return np.asarray((action != Action.APPROVE) & self.alerts_block)

    def hides_label(self, action: Array, chance: Array) -> Array:
        """Where having no label proves nothing, because a fraud that is stopped brings no chargeback.

        `chance` is each decision's own, so a later change to the hold-out does not rewrite the past.
        """
        was_stopped = (action != Action.APPROVE) & ((chance < 1) | (not self.trusts_silence))
        return np.asarray(was_stopped | (chance == 0))
