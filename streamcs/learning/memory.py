"""A bounded sample of earlier chunks, so that a new member does not forget old frauds."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.occurrences import are_among
from streamcs.columns.units import NEVER
from streamcs.learning.delay import Delays
from streamcs.records.actions import Action
from streamcs.records.examples import Examples
from streamcs.records.transactions import Features

MOST_FRAUDS = 10_000
MOST_LEGITIMATE = 60_000
LEGITIMATE_PER_MEMBER = 11_000
_LEGITIMATE_PER_FRAUD = 5  # more than this adds little, beyond the fewest
_FEWEST_LEGITIMATE = 6_000

MONEY = 0.6  # the power of the amount in a row's weight
SUSPICION = 0.55  # the power of P in a legitimate row's priority
FADING = 0.94  # of a row's priority, for each chunk of its age
HORIZON = 48  # the age in chunks at which a row leaves

_NOT_AGEING = -1  # the age of a row until most frauds of its time have been reported
# On a fast stream, ageing slows so that this many chunks of age pass while frauds are reported.
# Otherwise the only rows left would be those whose labels are yet to come.
_AGE_PER_DELAY = 8
_LEAST_COMPLETENESS = 0.01  # a younger row with no report says nothing


class LabelCounts(NamedTuple):
    """What some rows of the memory stand for."""

    frauds: float
    rows: float  # each counted by the chance that its label is known


@dataclass(frozen=True)
class Memory(Features):
    """A priority sample that favours recent, large and suspect payments."""

    STORED_NAMES = {"inclusion": "chance", "completeness": "reported", "action": "alert"}

    fraud: Array
    importance: Array  # depends on the amount alone, so weighting by it leaves P a probability
    priority: Array
    age: Array  # in chunks, since most frauds of its time were reported
    draw: Array  # a random number: the row stays while its inclusion is above this
    inclusion: Array  # the chance that a row like this one is in the sample
    id_hash: Array
    time: Array
    action: Array
    completeness: Array  # were it a fraud, the chance that it would have been reported by now
    probability: Array  # the P that it was given, or NaN if that is not on record

    @classmethod
    def of_chunk(cls, chunk: Examples, probability: Array, random: np.random.Generator) -> Self:
        """`probability` is the current ensemble's: a legitimate row that it suspects has more to teach."""
        rows = len(chunk)
        amount = np.maximum(chunk.amount, 0)
        usual = chunk.is_row if chunk.is_row.any() else slice(None)
        usual_amount = max(float(np.median(amount[usual])), 1e-6) if rows else 1.0
        importance = (amount + usual_amount / 4) ** MONEY
        usual_probability = max(float(probability[usual].mean()), 1e-12) if rows else 1.0
        suspicion = (probability / usual_probability + 0.1) ** SUSPICION
        return cls(
            numbers=chunk.numbers,
            categories=chunk.categories,
            fraud=chunk.fraud,
            importance=importance,
            priority=importance * np.where(chunk.fraud, 1, suspicion),
            age=np.full(rows, _NOT_AGEING, float),
            draw=chunk.chance * (1 - random.random(rows)),
            inclusion=chunk.chance,
            id_hash=chunk.id_hash,
            time=chunk.time,
            action=chunk.action,
            completeness=np.ones(rows),
            probability=chunk.probability,
        )

    @property
    def amount(self) -> Array:
        """It is the first feature. A refund counts as nothing."""
        return np.asarray(self.numbers[:, 0].clip(0))

    @property
    def weight(self) -> Array:
        """Undoes the sampling, and leans towards the money. The average fraud weighs 1."""
        weight = self.importance / self.inclusion
        return np.asarray(weight / float(weight[self.fraud].mean()))

    def joined(self, newer: Self, corrected_ids: Array, replacements: Self) -> Self:
        """These rows and the newer ones, without those of the corrected ids, and with the replacements.

        So a reported fraud joins whether or not its row was kept. It is as old as the row before it in time.
        """
        time, age = np.append(self.time, newer.time), np.append(self.age, newer.age)
        if len(time) and len(replacements):
            by_time = np.argsort(time, kind="stable")
            position = np.searchsorted(time[by_time], replacements.time, "right")
            neighbours = by_time[(position - 1).clip(0)]
            replacements = replacements.having(age=np.where(time[neighbours] == -NEVER, 0.0, age[neighbours]))
        kept = [
            part.subset(np.flatnonzero(~are_among(part.id_hash, corrected_ids))) for part in (self, newer)
        ]
        return self.concat([*kept, replacements])

    def aged(self, delays: Delays, elapsed: int) -> Self:
        """One chunk later, which took `elapsed` of the stream's time."""
        is_settled = self.time < delays.since
        wait = delays.mostly_reported_after
        step = 1 if is_settled.all() else np.clip(_AGE_PER_DELAY * (elapsed + 1) / (wait + 1), 1e-3, 1)
        is_mostly_reported = is_settled | (self.time <= delays.now - wait)
        first_age = np.where(is_mostly_reported, 0, _NOT_AGEING)
        aged = self.having(
            age=np.where(self.age == _NOT_AGEING, first_age, self.age + step),
            completeness=delays.completeness(self.time, self.action == Action.REVIEW),
        )
        if delays.is_young and is_settled.any():  # the settled rows show how much fraud is yet to come
            settled = aged.counts(is_settled)
            recent = aged.counts(~is_settled)
            expected_frauds = recent.rows * settled.frauds / settled.rows
            aged.completeness[~is_settled] *= min(1, (recent.frauds + 5) / (expected_frauds + 5))
        return aged

    def counts(self, rows: Array | slice = slice(None)) -> LabelCounts:
        return LabelCounts(
            frauds=float((self.fraud / self.inclusion)[rows].sum()),
            rows=float((self.completeness / self.inclusion)[rows].sum()),
        )

    def periods(self, count: int) -> Array:
        """The number of each row's stretch of time. The stretches have equal numbers of frauds."""
        oldest_first = np.lexsort((-self.age, self.time))
        periods = np.empty(len(self), np.int64)
        periods[oldest_first] = np.cumsum(self.fraud[oldest_first]) * count // (self.fraud.sum() + 1)
        return periods

    def thinned(self) -> Self:
        """Cut down to the memory's size."""
        return self._thinned_to(MOST_LEGITIMATE, self.priority)

    def sample(self, random: np.random.Generator) -> Self:
        """One member's rows. Each member draws anew, so that averaging cancels the luck of the draw."""
        drawn = self.having(draw=self.inclusion * (1 - random.random(len(self))))
        priority = drawn.priority * np.maximum(drawn.completeness, drawn.fraud)
        enough = max(_FEWEST_LEGITIMATE, _LEGITIMATE_PER_FRAUD * int(self.fraud.sum()))
        return drawn._thinned_to(
            min(enough, LEGITIMATE_PER_MEMBER), priority, self.completeness > _LEAST_COMPLETENESS
        )

    def _thinned_to(self, most_legitimate: int, priority: Array, may_stay: Array | bool = True) -> Self:
        """Priority sampling: keep the rows whose priority is highest against their draws.

        Of the legitimate rows, only those that `may_stay` take part.
        """
        is_legitimate = ~self.fraud & may_stay
        priority = priority * FADING ** self.age.clip(0)
        inclusion = self.inclusion.copy()
        for rows, most in ((self.fraud, MOST_FRAUDS), (is_legitimate, most_legitimate)):
            if np.count_nonzero(rows) > most:
                first_left_out = np.partition((priority / self.draw)[rows], -most - 1)[-most - 1]
                inclusion[rows] = np.minimum(inclusion[rows], priority[rows] / first_left_out * (1 - 1e-12))
        is_kept = (self.fraud | is_legitimate) & (self.draw <= inclusion) & (self.age < HORIZON)
        return self.having(inclusion=inclusion)[is_kept]
