"""A fraud that is stopped brings no chargeback, so our own actions hide some labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.policy.hold_out import uniform_from
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions
from streamcs.settings import Settings

_STEP_UP_SEED = 2**31  # no setting's seed is as large, so this draw has nothing to do with the hold-out's


@dataclass(frozen=True)
class HiddenLabels:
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
