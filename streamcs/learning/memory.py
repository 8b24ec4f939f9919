"""A bounded sample of earlier chunks, so that a new member does not forget old frauds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER
from streamcs.labelling.delay import Delays
from streamcs.records.examples import Examples
from streamcs.records.transactions import Features

MOST_FRAUDS = 10_000
MOST_LEGITIMATE = 60_000
LEGITIMATE_PER_MEMBER = 11_000
FADING = 0.94  # of a row's priority, per chunk since it was ripe
MONEY = 0.6  # the power of the amount in a row's weight
HORIZON = 48  # chunks
SUSPICION = 0.55  # the power of P in a legitimate row's priority
_UNRIPE = -1
_TELLS_NOTHING = 0.01
_CHUNKS_TO_RIPEN = 8  # on a fast stream, rows age no faster than this, or only unripe ones would be left


@dataclass(frozen=True)
class Memory(Features):
    """A priority sample that favours recent, large and suspect payments. It knows each row's chance."""

    fraud: Array
    importance: Array  # depends on the amount alone, so weighting by it leaves P a probability
    priority: Array
    age: Array  # in chunks
    draw: Array  # a row stays while its chance is above this
    chance: Array
    id_hash: Array
    time: Array
    alert: Array
    reported: Array  # were it a fraud, the chance that this would be known by now

    @classmethod
    def of_chunk(cls, chunk: Examples, probability: Array, random: np.random.Generator) -> Self:
        """`probability` is the current ensemble's: a legitimate row that it suspects has more to teach."""
        size, rows = np.maximum(chunk.amount, 0), len(chunk)
        importance = (size + max(float(np.median(size[chunk.is_row])), 1e-6) / 4) ** MONEY
        suspicion = (probability / max(float(probability[chunk.is_row].mean()), 1e-12) + 0.1) ** SUSPICION
        priority = importance * np.where(chunk.fraud, 1, suspicion)
        draw = chunk.chance * (1 - random.random(rows))
        sampling = importance, priority, np.full(rows, _UNRIPE, float), draw, chunk.chance
        facts = chunk.id_hash, chunk.time, chunk.alert, np.ones(rows)
        return cls(chunk.numbers, chunk.categories, chunk.fraud, *sampling, *facts)

    @classmethod
    def of(cls, arrays: Mapping[str, Any]) -> Self:
        """Version 1 held only settled rows."""
        rows = len(arrays["age"])
        settled = {"id_hash": np.zeros(rows, np.uint64), "time": np.full(rows, -NEVER)}
        return cls(**settled | {"alert": np.zeros(rows, bool), "reported": np.ones(rows), **arrays})

    def corrected(self, ids: Array, replacements: Self) -> Self:
        """A reported fraud joins whether or not its row was kept, and is as old as the rows around it."""
        if not len(ids):
            return self
        order = np.argsort(self.time, kind="stable")
        neighbours = order[(np.searchsorted(self.time[order], replacements.time, "right") - 1).clip(0)]
        age = np.where(self.time[neighbours] == -NEVER, 0.0, self.age[neighbours])
        return self.concat([self[~np.isin(self.id_hash, ids)], replacements.having(age=age)])

    def aged(self, delays: Delays, elapsed: int) -> Self:
        """A row starts to age only when it is ripe: when most frauds of its time are known."""
        is_settled = self.time < delays.since
        step = np.clip(_CHUNKS_TO_RIPEN * (elapsed + 1) / (delays.ripe + 1), 1e-3, 1)
        ripens = is_settled | (self.time <= delays.now - delays.ripe)
        age = np.where(self.age == _UNRIPE, ripens - 1, self.age + (1 if is_settled.all() else step))
        aged = self.having(age=age, reported=delays.reported(self.time, self.alert))
        if delays.is_young and is_settled.any():  # the settled rows show how much fraud is yet to come
            (frauds, rows), (so_far, known) = aged.counts(is_settled), aged.counts(~is_settled)
            aged.reported[~is_settled] *= min(1, (so_far + 5) / (known * frauds / rows + 5))
        return aged

    def counts(self, rows: Array | slice = slice(None)) -> tuple[float, float]:
        """The frauds, and the transactions whose labels are known, that these rows stand for."""
        return float((self.fraud / self.chance)[rows].sum()), float((self.reported / self.chance)[rows].sum())

    def periods(self, count: int) -> Array:
        """Each row's stretch of time. The stretches have equal numbers of frauds."""
        order, periods = np.lexsort((-self.age, self.time)), np.empty(len(self), np.int64)
        periods[order] = np.cumsum(self.fraud[order]) * count // (self.fraud.sum() + 1)
        return periods

    def thinned(self) -> Self:
        return self._thinned_to(MOST_LEGITIMATE, self.priority)

    def sample(self, random: np.random.Generator) -> Self:
        """One member's rows. Each member draws anew, so that averaging cancels the luck of the draw."""
        drawn = self.having(draw=self.chance * (1 - random.random(len(self))))
        drawn = drawn[self.fraud | (self.reported > _TELLS_NOTHING)]
        return drawn._thinned_to(
            LEGITIMATE_PER_MEMBER, drawn.priority * np.maximum(drawn.reported, drawn.fraud)
        )

    def _thinned_to(self, legitimate: int, priority: Array) -> Self:
        priority, chance = priority * FADING ** self.age.clip(0), self.chance.copy()
        for rows, most in ((self.fraud, MOST_FRAUDS), (~self.fraud, legitimate)):
            if np.count_nonzero(rows) > most:
                bar = np.partition((priority / self.draw)[rows], -most - 1)[-most - 1]
                chance[rows] = np.minimum(chance[rows], priority[rows] / bar * (1 - 1e-12))
        return self.having(chance=chance)[(self.draw <= chance) & (self.age < HORIZON)]

    @property
    def weight(self) -> Array:
        """Undoes the sampling, and leans towards the money. The usual fraud weighs 1."""
        weight: Array = self.importance / self.chance
        return weight / float(weight[self.fraud].mean())
