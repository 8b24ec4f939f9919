"""A bounded sample of earlier chunks, so that a new member does not forget old frauds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamcs.columns.batches import Examples, Features
from streamcs.columns.compiled import Array

MOST_FRAUDS = 10_000
MOST_LEGITIMATE = 60_000
LEGITIMATE_PER_MEMBER = 11_000
FADING = 0.92  # of a row's priority, per chunk
MONEY = 0.5  # the power of the amount in a row's weight
HORIZON = 48  # chunks
SUSPICION = 0.55  # the power of P in a legitimate row's priority


@dataclass(frozen=True)
class Memory(Features):
    """A priority sample that favours recent, large and suspect payments. It knows each row's chance."""

    fraud: Array
    importance: Array  # depends on the amount alone, so weighting by it leaves P a probability
    priority: Array
    age: Array  # in chunks
    draw: Array  # a row stays while its chance is above this
    chance: Array

    @classmethod
    def of_chunk(cls, chunk: Examples, probability: Array, random: np.random.Generator) -> Self:
        """`probability` is the current ensemble's: a legitimate row that it suspects has more to teach."""
        size = np.maximum(chunk.amount, 0)
        importance = (size + max(float(np.median(size)), 1e-6) / 4) ** MONEY
        suspicion = (probability / max(float(probability.mean()), 1e-12) + 0.1) ** SUSPICION
        priority, rows = importance * np.where(chunk.fraud, 1, suspicion), len(chunk)
        age, draw, chance = np.zeros(rows, np.int32), 1 - random.random(rows), np.ones(rows)
        return cls(chunk.numbers, chunk.categories, chunk.fraud, importance, priority, age, draw, chance)

    def followed_by(self, newer: Self) -> Self:
        return self.concat([self.having(age=self.age + 1), newer])

    def thinned(self) -> Self:
        return self._thinned_to(MOST_LEGITIMATE)

    def sample(self, random: np.random.Generator) -> Self:
        """One member's rows. Each member draws anew, so that averaging cancels the luck of the draw."""
        draw = self.chance * (1 - random.random(len(self)))
        return self.having(draw=draw)._thinned_to(LEGITIMATE_PER_MEMBER)

    def _thinned_to(self, legitimate: int) -> Self:
        priority, chance = self.priority * FADING**self.age, self.chance.copy()
        for rows, most in ((self.fraud, MOST_FRAUDS), (~self.fraud, legitimate)):
            if np.count_nonzero(rows) > most:
                bar = np.partition((priority / self.draw)[rows], -most - 1)[-most - 1]
                chance[rows] = np.minimum(chance[rows], priority[rows] / bar * (1 - 1e-12))
        return self.having(chance=chance)[(self.draw <= chance) & (self.age < HORIZON)]

    @property
    def weight(self) -> Array:
        """Undoes the sampling, and leans towards the money."""
        weight: Array = self.importance / self.chance
        return weight / float(weight.mean())
