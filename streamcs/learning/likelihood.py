"""What members are fitted to: a row has been reported with the chance `reported` × P.

So a row with no report is a legitimate one that counts for as much as its age justifies.
"""

import math
from collections.abc import Callable

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.learning.memory import Memory

_SHIFTS = np.linspace(-1, 2, 61)


def smoothed_rate(frauds: Array, known: Array) -> float:
    """Half an example of each kind keeps P off 0 and 1, which no chunk can prove."""
    return float((frauds.sum() + 0.5) / (max(known.sum(), frauds.sum()) + 1))


def bias_of(memory: Memory) -> float:
    """The log odds that scores are added to."""
    rate = smoothed_rate(memory.weight * memory.fraud, memory.weight * memory.reported)
    return math.log(rate / (1 - rate))


def objective(memory: Memory) -> Callable[..., tuple[Array, Array]]:
    """Given each row's score, it returns the loss's slope and curvature."""
    weight, bias = memory.weight, bias_of(memory)
    fraud, reported = memory.fraud.astype(float), np.where(memory.fraud, 1, memory.reported)

    def slopes(score: Array, _: object = None) -> tuple[Array, Array]:
        p = 1 / (1 + np.exp(-(score + bias).clip(-30, 30)))
        counts = weight * reported * (1 - p) / (1 - reported * p)
        return counts * (p - fraud), counts * p * (1 - p)

    return slopes


def best_shift(scores: Array, memory: Memory) -> float:
    """What to add to these scores so that they predict as much fraud as there was."""
    slopes = objective(memory)
    return float(min(_SHIFTS, key=lambda shift: abs(slopes(scores + shift)[0].sum() + shift)))
