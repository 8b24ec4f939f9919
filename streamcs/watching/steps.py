"""What the watcher does between two rows of a batch."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple


class Order(IntEnum):
    """Of the steps between the same two rows. The first two follow a row, and the others lead to one."""

    HINT = 0
    REVIEW = 1
    SILENCE = 2
    REPORT = 3


class Step(NamedTuple):
    rows_before: int
    order: Order
    take: Callable[[], None]


def in_order(steps: list[Step]) -> list[Step]:
    return sorted(steps, key=lambda step: (step.rows_before, step.order))
