"""The cost rule: what each action gains over approving, and so which action is best."""

from typing import Any, NamedTuple, Self

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.records.actions import ALERTS, Action
from streamcs.settings import Settings


class Effect(NamedTuple):
    """What an action does to a payment."""

    fee: Array  # which is paid whatever the payment is
    stops: Array  # the share of frauds that it stops
    turns_away: Array  # the share of honest customers that it loses


class Prices(NamedTuple):
    """An action saves the frauds that it stops. It costs its fee, and the sales that it turns away.

    So a review pays when P times the exposure, which is the risk, is above its cost.

    >>> exposure = np.array([400.0, 400.0, 20.0])
    >>> risk = np.array([0.2, 0.3, 0.3]) * exposure
    >>> [Action(action).word for action in Prices(cost=90).best_action(risk, exposure)]
    ['approve', 'review', 'approve']

    A decline has no fee, so it pays on a small payment too. On a large one, a lost sale costs more.

    >>> prices = Prices(cost=90, margin=0.4, may_decline=True)
    >>> [Action(action).word for action in prices.best_action(risk, exposure)]
    ['approve', 'review', 'decline']

    The ledger gives each past decision the prices of its own time, so a field may be an array. The order
    of the fields is a stored format.
    """

    cost: float | Array  # of a review
    fraud_fee: float | Array = 0.0
    margin: float | Array = 0.0
    step_up_fee: float | Array = 0.0
    step_up_stops: float | Array = 0.0
    step_up_abandons: float | Array = 0.0
    may_review: float | Array = True
    may_step_up: float | Array = False
    may_decline: float | Array = False

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(
            cost=settings.cost,
            fraud_fee=settings.fraud_fee,
            margin=settings.margin or 0.0,
            step_up_fee=settings.step_up_fee or 0.0,
            step_up_stops=settings.step_up_stops or 0.0,
            step_up_abandons=settings.step_up_abandons or 0.0,
            may_review="review" in settings.actions,
            may_step_up="step_up" in settings.actions,
            may_decline="decline" in settings.actions,
        )

    def as_numbers(self) -> tuple[float, ...]:
        """The form in which one set of prices is stored. `Prices(*numbers)` makes it again."""
        return tuple(map(float, self))

    def without_review(self) -> Self:
        return self._replace(may_review=False)

    def exposure(self, amount: Array) -> Array:
        """What each payment loses if it is a fraud. A refund or a zero amount can lose nothing."""
        return np.where(amount > 0, amount + self.fraud_fee, 0.0)

    def sale(self, exposure: Array) -> Array:
        """What it costs to turn each payment away, if it is honest."""
        return np.asarray(self.margin * np.maximum(exposure - self.fraud_fee, 0))

    def effect(self, action: Array | Action) -> Effect:
        """Each list has an item for approve, review, step up and decline."""
        return Effect(
            fee=_chosen(action, [0.0, self.cost, self.step_up_fee, 0.0]),
            stops=_chosen(action, [0.0, 1.0, self.step_up_stops, 1.0]),
            turns_away=_chosen(action, [0.0, 0.0, self.step_up_abandons, 1.0]),
        )

    def gain(self, action: Array | Action, loss: Array, exposure: Array) -> Array:
        """What each action gains over approving, where approving would lose `loss`.

        Given the risk as the loss, this is the gain to expect. Given the exposure of each fraud and
        zero for the rest, it is the gain that there was.
        """
        effect = self.effect(action)
        gain = effect.stops * loss - effect.fee
        if effect.turns_away.any():
            gain = gain - effect.turns_away * (1 - share_of(exposure, loss)) * self.sale(exposure)
        return np.asarray(gain)

    def best_action(self, loss: Array, exposure: Array) -> Array:
        """The allowed action with the highest gain. A tie goes to the earlier action."""
        best = np.full(len(loss), Action.APPROVE, np.uint8)
        highest = np.zeros(len(loss))
        for action, is_allowed in self._allowed():
            gain = self.gain(action, loss, exposure)
            is_better = (gain > highest) & is_allowed
            best[is_better] = action
            highest[is_better] = gain[is_better]
        return best

    def threshold(self, exposure: Array) -> Array:
        """The risk above which some allowed action gains more than approving."""
        lowest = np.full(len(exposure), np.inf)
        for action, _ in self._allowed():
            fee, stops, turns_away = self.effect(action)
            lost_sale = turns_away * self.sale(exposure)
            lowest = np.minimum(lowest, (fee + lost_sale) / (stops + share_of(exposure, lost_sale)))
        return lowest

    def _allowed(self) -> list[tuple[Action, Array]]:
        """Each alert that is allowed at all, and where it is."""
        permissions = (self.may_review, self.may_step_up, self.may_decline)
        masks = [np.asarray(permission, bool) for permission in permissions]
        return [(action, mask) for action, mask in zip(ALERTS, masks, strict=True) if mask.any()]


def _chosen(action: Array | Action, by_action: list[Any]) -> Array:
    if isinstance(action, Action):
        return np.asarray(by_action[action], float)
    return np.asarray(np.choose(action, by_action))


def share_of(exposure: Array, part: Array) -> Array:
    """Each part as a share of its exposure, or zero where nothing is exposed. Of the risk, that is P."""
    return np.asarray(np.divide(part, exposure, out=np.zeros(len(exposure)), where=exposure > 0))
