"""One budget across partitions. Scorers put their requests in one order, and each scorer answers them all.

So a request's bar depends only on the requests before it, whichever scorer works it out.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import nest, part
from streamcs.policy.budget import ReviewBudget, SlotRequests
from streamcs.settings.readers import Budget

_Request = tuple[int, int]  # the hash of its id, and its offset
_ANSWER = np.dtype(
    [("partition", "<i8"), ("turn", "<i8"), ("id_hash", "<u8"), ("offset", "<i8"), ("bar", "<f8")]
)


class _Answer(NamedTuple):
    turn: int  # in which it was given
    bar: float


class SharedBudget:
    """Answers every partition's requests for slots from one budget.

    It keeps each answer until its transaction is committed, so that a second try takes no second slot.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = ReviewBudget(budget)
        self._answers: dict[int, dict[_Request, _Answer]] = {}  # by partition
        self._joined: set[int] = set()

    def answer(self, requests: SlotRequests, partition: int, turn: int, slots: int) -> Array:
        """The bar for each request, under a budget of `slots`. The `turn` grows with each commit."""
        answers = self._uncommitted(partition, turn, first_offset=requests.offset.item(0))
        asked = list(zip(requests.id_hash.tolist(), requests.offset.tolist(), strict=True))
        new = [row for row, request in enumerate(asked) if request not in answers]
        self._budget.slots = slots
        for row, bar in zip(new, self._budget.bars(requests[np.array(new, int)]).tolist(), strict=True):
            answers[asked[row]] = _Answer(turn, bar)
        self._answers[partition] = answers
        return np.array([answers[request].bar for request in asked], float)

    def has_joined(self, partition: int) -> bool:
        return partition in self._joined

    def join(self, partition: int, own_budget: Mapping[str, Array]) -> None:
        """Count, once, what a partition spent while it had a budget of its own."""
        if partition not in self._joined:
            self._joined.add(partition)
            self._budget.load(own_budget)

    def arrays(self) -> dict[str, Array]:
        rows = [
            (partition, answer.turn, *request, answer.bar)
            for partition, answers in self._answers.items()
            for request, answer in answers.items()
        ]
        answers = np.array(rows, _ANSWER)
        return {
            **nest("slots", self._budget.arrays()),
            **nest("answers", {name: answers[name] for name in _ANSWER.names or ()}),
            "joined": np.array(sorted(self._joined), np.int64),
        }

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._budget.load(part("slots", arrays))
        self._joined = set(arrays["joined"].tolist())
        columns = [arrays[f"answers.{name}"].tolist() for name in _ANSWER.names or ()]
        for partition, turn, id_hash, offset, bar in zip(*columns, strict=True):
            self._answers.setdefault(partition, {})[id_hash, offset] = _Answer(turn, bar)

    def _uncommitted(self, partition: int, turn: int, first_offset: int) -> dict[_Request, _Answer]:
        """The answers of this turn, and those of earlier turns to offsets that are yet to be committed."""
        return {
            (id_hash, offset): answer
            for (id_hash, offset), answer in self._answers.get(partition, {}).items()
            if answer.turn >= turn or offset >= first_offset
        }
