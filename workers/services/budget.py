"""Shares one review budget through the budget topic, whose order settles who gets each slot.

A scorer writes its requests there before it decides, and so outside its Kafka transaction. It then answers
every request up to its own. Only a batch that wants a review makes that trip.
"""

import logging
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from streamcs.columns.compiled import Array
from streamcs.columns.container import Format
from streamcs.errors import FormatError
from streamcs.policy.budget import SlotRequests
from streamcs.policy.policy import Policy
from streamcs.policy.shared_budget import SharedBudget
from streamcs.settings.readers import Budget

from ..kafka.cluster import Cluster, Message
from ..kafka.reader import QUIET, Reader
from ..kafka.records import Fetch
from .loop import ROWS_PER_MESSAGE

_log = logging.getLogger(__name__)
_REQUESTS_PER_MESSAGE = 10_000


class Asker(msgspec.Struct, frozen=True):
    """Who a message is from. One that `joins` holds the budget that the partition had until then."""

    partition: int
    turn: int = 0  # a number that grows with each commit of the partition
    slots: int = 0  # by the asker's settings, so that every reader gives the same answer
    joins: bool = False


SLOT_REQUESTS = Format("slot requests", 1, Asker)


class BudgetExchange:
    """`budget` has answered the topic up to `offset`. `backlog` is the work since the last snapshot."""

    def __init__(self, cluster: Cluster, budget: Budget, beat: Callable[[], None]) -> None:
        self._cluster = cluster
        self._slots = budget.alerts
        self._reader = Reader(cluster, cluster.topics.budget, beat, **QUIET)
        self._latest_bars: dict[int, Array] = {}  # by offset, for the messages that were read last
        self.budget = SharedBudget(budget)
        self.offset = 0
        self.backlog = 0

    def catch_up(self, start: int | None) -> None:
        """Answer the topic to its end, from `start` or else from its beginning."""
        self.offset = self._reader.starts()[0] if start is None else start
        end = self._reader.ends()[0]
        self._reader.follow({0: self.offset})
        self._read_until(end)

    def poll(self) -> None:
        for fetch in self._reader.poll().values():
            self._answer(fetch)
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
        (offset,) = self._cluster.send([Message(self._reader.topic, value, partition=0)])
        if offset == self.offset:  # no one wrote in between, so there is nothing to wait for
            self._answer_message(offset, value)
            self.offset += 1
        self._read_until(offset + 1)
        return offset

    def _read_until(self, end: int) -> None:
        if self.offset < end:
            for fetch in self._reader.poll_until(0, end):
                self._answer(fetch)

    def _answer(self, fetch: Fetch) -> None:
        """This scorer's own messages may have been answered already."""
        first_new = fetch.records.offset.searchsorted(self.offset)
        for record in fetch.records[first_new:]:
            try:
                self._answer_message(record.offset, record.value)
            except FormatError as error:
                _log.error("Skipped %s: %s.", record.location, error)
        self.offset = max(self.offset, fetch.end)

    def _answer_message(self, offset: int, value: bytes | None) -> None:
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
