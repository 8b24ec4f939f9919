"""kafka-python's clients, mended to outlive a broker. This rests on 3.0's internals."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaConnectionError, KafkaTimeoutError, RetriableError
from kafka.net.compat import KafkaNetClient
from kafka.net.transport import KafkaTCPTransport
from kafka.protocol.frame import KafkaBytes

from .fetching import PartitionRecords

_PAUSE_SECONDS = 0.1


class _Connections(KafkaNetClient):  # type: ignore[misc]
    def await_ready(self, node_id: int, timeout_ms: int = 30_000) -> bool:
        """The sender retries a transactional request on False, but drops it on an exception."""
        try:
            return bool(super().await_ready(node_id, timeout_ms))
        except KafkaConnectionError:
            time.sleep(_PAUSE_SECONDS)
            return False


class Producer(KafkaProducer):  # type: ignore[misc]
    def __init__(self, **config: Any) -> None:
        super().__init__(**{"kafka_client": _Connections} | config)

    def send_offsets_to_transaction(self, offsets: Mapping[Any, Any], generation: Any) -> None:
        self._wait_for(self._transaction_manager.send_offsets_to_transaction(offsets, generation))

    def commit_transaction(self) -> None:
        """A commit that timed out may have landed. The group's offsets say whether it did."""
        self._wait_for(self._transaction_manager.begin_commit())

    def _wait_for(self, result: Any) -> None:
        """The client's own wait has no end."""
        self._sender.wakeup()
        if not result.wait(self.config["max_block_ms"]):
            raise KafkaTimeoutError("the transaction's coordinator did not answer")


class Consumer(KafkaConsumer):  # type: ignore[misc]
    def __init__(self, **config: Any) -> None:
        super().__init__(**config)
        ask, network = self._fetcher._send_list_offsets_requests, self._fetcher._manager

        async def ask_the_leaders(questions: Mapping[TopicPartition, int]) -> tuple[Any, set[TopicPartition]]:
            """The client asks a deposed leader again and again, and leaves out a partition that has none."""
            offsets, _ = await ask(questions)
            if unanswered := questions.keys() - offsets.keys():
                await network._net.sleep(_PAUSE_SECONDS)
                with suppress(RetriableError):
                    await network.cluster.request_update()
            return offsets, unanswered

        self._fetcher._send_list_offsets_requests = ask_the_leaders
        self._fetcher.PartitionRecords = PartitionRecords


def _receive(transport: Any, otherwise: Any = KafkaTCPTransport._sock_recv) -> Any:
    """The client reads 4 kB at a time, which costs more than all else that is done with a large message."""
    with suppress(OSError):
        if data := transport._sock.recv(1 << 18):
            return data, None
    return otherwise(transport)


def _read(frame: Any, size: int | None = None) -> bytes:
    """The client copies each part of a response twice."""
    start, frame._idx = frame._idx, len(frame) if size is None else min(frame._idx + size, len(frame))
    return bytes(memoryview(frame)[start : frame._idx])


KafkaTCPTransport._sock_recv, KafkaBytes.read = _receive, _read
