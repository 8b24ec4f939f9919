"""kafka-python's clients, mended to outlive a broker or a session. This rests on its version 3.0."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaConnectionError, RetriableError, SaslAuthenticationFailedError
from kafka.net.compat import KafkaNetClient
from kafka.net.connection import SaslReauthenticator

from .fetching import PartitionRecords
from .long_fetches import LongFetches
from .socket_reads import use_large_reads

_PAUSE_SECONDS = 0.1
# Before Kafka 3.8, a broker gives up a read from tiered storage when the fetch's own wait is over.
TIERED_WAIT_MS = 5_000
_reauthenticate = SaslReauthenticator._do_reauth


async def _reauthenticate_or_disconnect(reauthenticator: Any) -> None:
    """Make a refused re-authentication a lost connection, so that its requests go again on a new one.

    The client would fail them with the refusal itself, after which an idempotent producer never sends again.
    """
    try:
        await _reauthenticate(reauthenticator)
    except SaslAuthenticationFailedError as refusal:
        raise KafkaConnectionError(refusal) from None


SaslReauthenticator._do_reauth = _reauthenticate_or_disconnect
use_large_reads()


async def refresh_leaders(network: Any) -> None:
    """Pause, and then ask the cluster which broker leads each partition now."""
    await network._net.sleep(_PAUSE_SECONDS)
    with suppress(RetriableError):
        await network.cluster.request_update()


class Connections(KafkaNetClient):  # type: ignore[misc]
    """A producer's connections."""

    def connection_delay(self, node_id: int) -> float:
        """How many milliseconds the sender waits for a busy connection.

        The client's own would spin while a request is in flight, though the answer wakes it.
        """
        if self.connected(node_id) and self.in_flight_request_count(node_id):
            return 1000 * _PAUSE_SECONDS
        return float(super().connection_delay(node_id))

    def await_ready(self, node_id: int, timeout_ms: int = 30_000) -> bool:
        """Wait for a connection, and say whether it came.

        The sender retries a transactional request on False, but drops it on an exception.
        """
        try:
            return bool(super().await_ready(node_id, timeout_ms))
        except KafkaConnectionError:
            time.sleep(_PAUSE_SECONDS)
            return False


class Consumer(KafkaConsumer):  # type: ignore[misc]
    """A consumer that returns columns, follows a change of leader, and waits for tiered storage."""

    def __init__(self, **config: Any) -> None:
        super().__init__(**config)
        self._fetcher.PartitionRecords = PartitionRecords
        _ask_new_leaders_for_offsets(self._fetcher)
        _wait_for_tiered_storage(self._fetcher)
        self.long_fetches = LongFetches(self._fetcher)


def _ask_new_leaders_for_offsets(fetcher: Any) -> None:
    """Refresh the leaders when a question about offsets goes unanswered.

    The client asks a deposed leader again and again, and leaves out a partition that has no leader.
    A question by time has no offset for its answer if no record is that new.
    """
    ask = fetcher._send_list_offsets_requests

    async def ask_and_refresh(questions: Mapping[TopicPartition, int]) -> tuple[Any, set[TopicPartition]]:
        leader_of = fetcher._manager.cluster.leader_for_partition
        leaderless = {partition for partition in questions if leader_of(partition) in (None, -1)}
        offsets, refused = await ask(questions)
        unanswered = (refused | leaderless) - offsets.keys()
        if unanswered:
            await refresh_leaders(fetcher._manager)
        return offsets, unanswered

    fetcher._send_list_offsets_requests = ask_and_refresh


def _wait_for_tiered_storage(fetcher: Any) -> None:
    """When a fetch comes back empty although there are records, make it again with a long wait.

    The usual wait stays short, because other requests queue behind a fetch. The long one costs nothing on
    a local disk, since the records are there.
    """
    create_requests = fetcher._create_fetch_requests
    handle_response = fetcher._handle_fetch_response
    came_empty: dict[TopicPartition, int] = {}  # the offset that was asked for

    def create_patient_requests() -> Any:
        requests = create_requests()
        for request, offsets in requests.values():
            if offsets.items() & came_empty.items():
                request.max_wait_ms = TIERED_WAIT_MS
        return requests

    def note_empty_answers(
        node: int, offsets: Mapping[TopicPartition, int], sent: float, response: Any
    ) -> None:
        for topic in response.responses:
            for answer in topic.partitions:
                partition = TopicPartition(topic.topic, answer.partition_index)
                offset = offsets.get(partition)
                if not answer.records and offset is not None and offset < answer.last_stable_offset:
                    came_empty[partition] = offset
        handle_response(node, offsets, sent, response)
        response.responses = []  # it is in a cycle of references, which would keep its megabytes

    fetcher._create_fetch_requests = create_patient_requests
    fetcher._handle_fetch_response = note_empty_answers
