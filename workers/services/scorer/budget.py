"""Shares one review budget through the budget topic, whose order settles who gets each slot.

A scorer writes its requests there before it decides, and then answers every request up to its own. Only a
batch that wants a review makes that trip.
"""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import Format
from streamcs.policy.budget import SlotRequests
from streamcs.policy.policy import Policy
from streamcs.policy.shared_budget import SharedBudget
from streamcs.settings.readers import Budget

from ...kafka.cluster import Cluster
from ..loop.loop import ROWS_PER_MESSAGE
from .shared_topic import SharedTopic

_REQUESTS_PER_MESSAGE = 10_000


class Asker(msgspec.Struct, frozen=True):
    """Who a message is from. One that `joins` holds the budget that the partition had until then."""

    partition: int
    turn: int = 0  # a number that grows with each commit of the partition
    slots: int = 0  # by the asker's settings, so that every reader gives the same answer
    joins: bool = False


SLOT_REQUESTS = Format("slot requests", 1, Asker)


class BudgetExchange:
    """Asks for slots through the budget topic, and answers every scorer's requests.

    `budget` has answered what `topic` has applied. `backlog` is the work since the last snapshot.
    """

    def __init__(self, cluster: Cluster, budget: Budget, beat: Callable[[], None]) -> None:
        self._slots = budget.alerts
        self._latest_bars: dict[int, Array] = {}  # by offset, for the messages that were read last
        self.topic = SharedTopic(cluster, cluster.topics.budget, self._answer, beat)
        self.budget = SharedBudget(budget)
        self.backlog = 0

    def poll(self) -> None:
        self.topic.poll()
        self._latest_bars.clear()

    def share_with(self, policy: Policy, partition: int, turn: Callable[[], int]) -> None:
        """Make a restored policy ask here for its slots. `turn` gives its partition's turn."""
        if policy.budget and not self.budget.has_joined(partition):
            self._send(SLOT_REQUESTS.pack(Asker(partition, joins=True), policy.budget.arrays()))
        policy.share_budget(_PartitionSlots(self, partition, turn))

    def bars(self, requests: SlotRequests, partition: int, turn: int) -> Array:
        asker = Asker(partition, turn, self._slots)
        bars = []
        for piece in requests.pieces(_REQUESTS_PER_MESSAGE):
            offset = self._send(SLOT_REQUESTS.pack(asker, piece.stored()))
            bars.append(self._latest_bars[offset])
            self._latest_bars.clear()
        return np.concatenate(bars)

    def _send(self, value: bytes) -> int:
        """Write a message, answer the topic up to it, and return its offset."""
        return self.topic.apply_through(self.topic.send([value]))

    def _answer(self, offset: int, value: bytes | None) -> None:
        asker, arrays = SLOT_REQUESTS.unpack(value)
        self.backlog += 5 * ROWS_PER_MESSAGE
        if asker.joins:
            self.budget.join(asker.partition, arrays)
        else:
            requests = SlotRequests.of(arrays)
            self._latest_bars[offset] = self.budget.answer(requests, asker.partition, asker.turn, asker.slots)


class _PartitionSlots(NamedTuple):
    exchange: BudgetExchange
    partition: int
    turn: Callable[[], int]

    def bars(self, requests: SlotRequests) -> Array:
        return self.exchange.bars(requests, self.partition, self.turn())
