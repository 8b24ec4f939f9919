"""Lets a few of the model's alerts through, so that something is known of the payments that it blocks."""

from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.records.decisions import Decisions
from streamcs.records.transactions import Mark
from streamcs.settings import Settings

U64 = np.uint64


class Draw(NamedTuple):
    """What the hold-out would do with each transaction, were it to get an alert."""

    chance: Array  # of being let through
    is_drawn: Array


class HoldOut:
    def __init__(self, settings: Settings) -> None:
        self._share = settings.hold_out
        self._largest_amount = settings.hold_out_cap or np.inf
        self._seed = settings.seed

    def chances_if_approved(self, scored: Decisions) -> Array:
        """An approved payment goes through, unless another system has blocked it."""
        return np.asarray(((scored.marks & Mark.BLOCKED) == 0).astype(float))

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
