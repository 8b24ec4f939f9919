"""The likelihood that members are fitted to: a row has been reported with the chance completeness × P.

So a row with no report counts as legitimate for as much as its age justifies (Chapelle, 2014).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array, compiled
from streamcs.learning.memory import Memory

_SHIFTS = np.linspace(-1, 2, 61)  # in log odds
_LONGEST_ODDS = math.exp(30)


def log_odds(probability: Array) -> Array:
    from scipy.special import logit  # which is slow to import

    return np.asarray(logit(probability.astype(float).clip(1e-6, 1 - 1e-6)))


def smoothed_rate(frauds: Array, known: Array) -> float:
    """The fraud rate. Half an example of each kind keeps it off 0 and 1, which no chunk can prove."""
    return float((frauds.sum() + 0.5) / (max(known.sum(), frauds.sum()) + 1))


def bias_of(memory: Memory) -> float:
    """The log odds of fraud, to which the trees' scores are added."""
    rate = smoothed_rate(memory.weight * memory.fraud, memory.weight * memory.completeness)
    return math.log(rate / (1 - rate))


class Outcomes(NamedTuple):
    """What the loss needs to know of each row."""

    fraud: Array
    weight: Array
    completeness: Array

    @classmethod
    def of(cls, memory: Memory) -> "Outcomes":
        return cls(memory.fraud.astype(float), memory.weight, np.where(memory.fraud, 1, memory.completeness))


def objective(memory: Memory) -> Callable[[Array], tuple[Array, Array]]:
    """The function from each row's score to the loss's gradient and Hessian."""
    outcomes = Outcomes.of(memory)
    bias = bias_of(memory)
    return lambda score: derivatives(np.exp(-(score + bias)), outcomes)


@compiled
def derivatives(odds_against: Array, outcomes: Outcomes) -> tuple[Array, Array]:
    """The loss's gradient and Hessian by the log odds, where these are each row's odds against fraud."""
    fraud, weight, completeness = outcomes
    gradient = np.empty(len(fraud), np.float32)
    hessian = np.empty(len(fraud), np.float32)
    for row in range(len(fraud)):
        p = 1 / (1 + min(max(odds_against[row], 1 / _LONGEST_ODDS), _LONGEST_ODDS))
        counts_for = weight[row] * completeness[row] * (1 - p) / (1 - completeness[row] * p)
        gradient[row] = counts_for * (p - fraud[row])
        hessian[row] = counts_for * p * (1 - p)
    return gradient, hessian


@compiled
def totals_by_shift(scores: Array, shifts: Array, weight: Array) -> Array:
    """For each shift of these log odds, the weighted sum of the probabilities."""
    factors = np.exp(-shifts)
    totals = np.zeros(len(shifts))
    for row in range(len(scores)):
        odds_against = math.exp(-scores[row])
        for at in range(len(shifts)):
            totals[at] += weight[row] / (1 + odds_against * factors[at])
    return totals


def best_shift(scores: Array, memory: Memory) -> float:
    """What to add to these scores so that they predict as much fraud as there was."""
    derivatives_at = objective(memory)

    def misfit(shift: float) -> float:
        gradient, _ = derivatives_at(scores + shift)
        return float(abs(gradient.sum(dtype=float) + shift))  # adding the shift is a prior that it is small

    return float(min(_SHIFTS, key=misfit))
