"""A fraud that is stopped brings no chargeback, so our own actions hide labels. A hold-out uncovers some."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Mark
from streamcs.settings import Settings

_STEP_UP_SEED = 2**31  # no setting's seed is as large, so this draw has nothing to do with the hold-out's


U64 = np.uint64


@dataclass(frozen=True)
class HiddenLabels:
    """Says which of our actions keep a chargeback from coming."""

    reviews_block: bool  # a review is known to stop its payment
    trusts_silence: bool  # a review that never gets a label may be taken as legitimate
    step_up_stops: float

    @classmethod
    def of(cls, settings: Settings, alerts_block: bool = False) -> Self:
        return cls(
            reviews_block=alerts_block or settings.hold_out > 0,  # a hold-out is of use only where they do
            trusts_silence=settings.unverified_alerts == "legitimate",
            step_up_stops=settings.step_up_stops or 0.0,
        )

    def would_stop(self, decisions: Decisions) -> Array:
        """Which of these payments would not go through, were they frauds. A step-up's luck is drawn."""
        action = decisions.action
        is_stopped = (action == Action.DECLINE) | ((action == Action.REVIEW) & self.reviews_block)
        if self.step_up_stops:
            fails = uniform_from(decisions.id_hash, _STEP_UP_SEED) < self.step_up_stops
            is_stopped |= (action == Action.STEP_UP) & fails
        return np.asarray(is_stopped)

    def is_known_to_be_blocked(self, action: Array, chance: Array) -> Array:
        """Where the settings, or another system, say that no chargeback can come.

        `chance` is each decision's own, so a later change to the hold-out does not rewrite the past.
        """
        is_unverified = (action == Action.REVIEW) & (not self.trusts_silence)
        was_not_held_out = (action != Action.APPROVE) & (chance < 1)
        return np.asarray(is_unverified | was_not_held_out | (chance == 0))


class Draw(NamedTuple):
    """What the hold-out would do with each transaction, were it to get an alert."""

    chance: Array  # of being let through
    is_drawn: Array


class HoldOut:
    """Lets a few of the model's alerts through, so that something is known of the payments that it blocks."""

    def __init__(self, settings: Settings) -> None:
        self._share = settings.hold_out
        self._largest_amount = settings.hold_out_cap or np.inf
        self._seed = settings.seed

    def chances_if_approved(self, scored: Decisions) -> Array:
        """An approved payment goes through, unless another system has blocked it."""
        return np.asarray(((scored.marks & Mark.BLOCKED) == 0).astype(float))

    def chances_outside_the_draw(self, scored: Decisions, action: Array) -> Array:
        """For actions that no draw came before. With a hold-out, such an alert is known to block."""
        is_blocked = (action != Action.APPROVE) & (self._share > 0)
        return np.asarray(self.chances_if_approved(scored) * ~is_blocked)

    def draw(self, scored: Decisions, is_by_rule: Array) -> Draw | None:
        """None if there is no hold-out."""
        if not self._share:
            return None
        may_go_through = ~is_by_rule & (scored.amount <= self._largest_amount)
        chance = self._share * may_go_through * self.chances_if_approved(scored)
        return Draw(chance, is_drawn=uniform_from(scored.id_hash, self._seed) < chance)


def uniform_from(id_hash: Array, seed: int) -> Array:
    """A draw from each id's keyed hash. A retry gets the same, and no one without the key can foresee it."""
    mixed = (id_hash ^ U64(seed * 0x9E3779B9)) * U64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> U64(32))) * U64(0xD6E8FEB86659FD93)
    return np.asarray(mixed / 2.0**64)
