"""Lets a few of the model's alerts through, so that something is known of the payments that it blocks."""

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.records.decisions import Decisions, Outcome
from streamcs.records.transactions import Mark
from streamcs.settings import Settings

U64 = np.uint64


class HoldOut:
    def __init__(self, settings: Settings) -> None:
        self._share, self._cap, self._seed = settings.hold_out, settings.hold_out_cap, settings.seed

    def drawn(self, decisions: Decisions, ruling: Array) -> Array:
        """By the id's keyed hash: a retry gets the same draw, and without the key no one can foresee it."""
        if not self._share:
            return np.zeros(len(decisions), bool)
        mixed = (decisions.id_hash ^ U64(self._seed * 0x9E3779B9)) * U64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> U64(32))) * U64(0xD6E8FEB86659FD93)
        return np.asarray(mixed / 2.0**64 < self._shares(decisions, ruling))

    def chances(self, decisions: Decisions, outcome: Array, ruling: Array) -> Array:
        """The chance that each payment had of going through, so that a chargeback could follow."""
        chance = ((decisions.marks & Mark.BLOCKED) == 0).astype(float)
        if self._share:
            is_chosen = (outcome == Outcome.ALERT) | (outcome == Outcome.HELD_OUT)
            chance[is_chosen] = self._shares(decisions, ruling)[is_chosen]
        return np.asarray(chance)

    def _shares(self, decisions: Decisions, ruling: Array) -> Array:
        may_go = (ruling == 0) & ((decisions.marks & Mark.BLOCKED) == 0)
        return np.asarray(self._share * (may_go & (decisions.amount <= (self._cap or np.inf))))
