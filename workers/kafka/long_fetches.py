"""Lets a consumer with nothing to read rest. This rests on the internals of kafka-python's version 3.0.

A broker answers a fetch as soon as it has a record, so a long wait delays none. But it serves one request of
a connection at a time. So a long fetch has a connection of its own, and is dropped if it is in the way.
"""

import math
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from kafka import TopicPartition
from kafka.protocol.consumer import FetchRequest
from kafka.protocol.metadata import MetadataResponse

_LONG_WAIT_MS = 10_000
_SECONDS_TO_SETTLE = 3  # after a record, in which a loop finishes what that has started
Offsets = Mapping[TopicPartition, int]


class LongFetches:
    """When a fetch brings nothing, this makes the next one for the same offsets a long one."""

    def __init__(self, fetcher: Any) -> None:
        self.on_waking: Callable[[], None] = lambda: None  # it is called as a long fetch ends
        self.records_came_at = -math.inf
        self.polled_at = -math.inf
        self._fetcher = fetcher
        self._network = fetcher._manager
        self._wait_ms = min(_LONG_WAIT_MS, self._network.config["request_timeout_ms"] // 2)
        self._came_empty: dict[int, Offsets] = {}  # by broker
        self._waiting: dict[int, Offsets] = {}  # likewise, of the long fetches that are on their way
        self._one_has_ended = threading.Event()
        self._create_requests = fetcher._create_fetch_requests
        self._handle_response = fetcher._handle_fetch_response
        self._end_fetch = fetcher._clear_pending_fetch_request
        self._send_as_usual = self._network.send
        fetcher._create_fetch_requests = self._create_long_requests
        fetcher._handle_fetch_response = self._note_if_empty
        fetcher._clear_pending_fetch_request = self._note_the_end
        self._network.send = self._send

    @property
    def is_quiet(self) -> bool:
        """Whether each partition that is not paused has a long fetch on its way."""
        return not self._brokers_to_ask()

    @property
    def is_in_the_way(self) -> bool:
        """Whether a partition must wait for a long fetch that does not ask for it, as after a seek."""
        return bool(self._waiting) and not self._brokers_to_ask().isdisjoint(list(self._waiting))

    def needs_attention(self, since: float) -> bool:
        """Whether records have come since then, or it has been polled since then and is not quiet."""
        return self.records_came_at > since or (self.polled_at > since and not self.is_quiet)

    def stays_quiet_for(self, seconds: float) -> bool:
        """Wait while it is quiet, which takes no trip to the client's network thread."""
        self._one_has_ended.clear()
        return self.is_quiet and not (seconds and self._one_has_ended.wait(seconds))

    def _brokers_to_ask(self) -> set[int | None]:
        """The brokers of the partitions that no long fetch asks for."""
        brokers = set()
        for partition, state in list(self._fetcher._subscriptions.assignment.items()):
            if state.paused:
                continue
            broker = state.preferred_read_replica()
            if broker is None:
                broker = self._network.cluster.leader_for_partition(partition)
            position = state.position
            if not position or self._waiting.get(broker, {}).get(partition) != position.offset:
                brokers.add(broker)
        return brokers

    # The rest run on the client's network thread.

    def _create_long_requests(self) -> Any:
        if self._waiting:
            for broker in self._brokers_to_ask().intersection(self._waiting):
                self._network.close(_second_name(broker))
        requests = self._create_requests()
        for broker, (request, offsets) in requests.items():
            came_empty = self._came_empty.pop(broker, None)
            if came_empty == offsets and self._network.cluster.broker_metadata(broker):
                request.max_wait_ms = max(request.max_wait_ms, self._wait_ms)
                self._waiting[broker] = offsets
        return requests

    def _note_if_empty(self, broker: int, offsets: Offsets, sent: float, response: Any) -> None:
        answers = [answer for topic in response.responses for answer in topic.partitions]
        has_failed = getattr(response, "error_code", 0) or any(answer.error_code for answer in answers)
        if any(answer.records for answer in answers):
            self.records_came_at = time.monotonic()
        elif not has_failed:
            self._came_empty[broker] = offsets
        self._handle_response(broker, offsets, sent, response)

    def _send(self, request: Any, node_id: Any = None, **options: Any) -> Any:
        if not isinstance(request, FetchRequest) or node_id not in self._waiting:
            return self._send_as_usual(request, node_id, **options)
        self._give_second_name(node_id)
        return self._send_as_usual(request, _second_name(node_id), **options)

    def _give_second_name(self, broker: int) -> None:
        """The client keeps a connection for each name. It gives a group's coordinator one in this way."""
        cluster = self._network.cluster
        found = cluster.broker_metadata(broker)
        name = _second_name(broker)
        cluster._coordinator_brokers[name] = MetadataResponse.MetadataResponseBroker(
            name, found.host, found.port, None
        )

    def _note_the_end(self, broker: int, outcome: object) -> None:
        """This is the client's last step for a fetch, so a poll that it wakes finds the records at hand."""
        self._end_fetch(broker, outcome)
        if self._waiting.pop(broker, None):
            self._one_has_ended.set()
            self.on_waking()


class Rest:
    """Lets a loop that reads several topics sleep until any of them has news."""

    def __init__(self) -> None:
        self._consumers: list[LongFetches] = []
        self._woken = threading.Event()

    def add(self, consumer: LongFetches) -> None:
        self._consumers.append(consumer)
        consumer.on_waking = self.wake

    def wake(self) -> None:
        self._woken.set()

    def take(self, seconds: float) -> bool:
        """Sleep for at most this long, if every topic has been quiet for a while. Returns whether it did."""
        self._woken.clear()
        lately = time.monotonic() - _SECONDS_TO_SETTLE
        if any(consumer.needs_attention(since=lately) for consumer in self._consumers):
            return False
        self._woken.wait(seconds)
        return True


def _second_name(broker: object) -> str:
    return f"long-fetch-{broker}"
