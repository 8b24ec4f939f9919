"""Ends the Kafka transactions that other workers left open. This rests on kafka-python 3.0's internals."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from kafka.errors import RetriableError
from kafka.protocol.metadata import CoordinatorType, FindCoordinatorRequest
from kafka.protocol.producer import InitProducerIdRequest

from .cluster import Cluster

_TIMEOUT_MS = 2_000


def fence(cluster: Cluster, transactional_ids: Iterable[str]) -> None:
    """Abort whatever is open under these ids. It only saves time, since a transaction times out."""
    network = cluster.admin._manager
    with suppress(RetriableError):
        for transactional_id in transactional_ids:
            network.run(_start_new_epoch, network, transactional_id)


async def _start_new_epoch(network: Any, transactional_id: str) -> None:
    """This is what a new producer with that id would do first."""
    kind = CoordinatorType.TRANSACTION
    find = FindCoordinatorRequest(key=transactional_id, key_type=kind, coordinator_keys=[transactional_id])
    response = await network.wait_for(network.send(find), _TIMEOUT_MS)
    found = response.coordinators[0] if response.coordinators else response
    if found.error_code:
        return
    coordinator = network.cluster.add_coordinator(found, kind, transactional_id)
    start = InitProducerIdRequest(
        transactional_id=transactional_id,
        transaction_timeout_ms=_TIMEOUT_MS,
        producer_id=-1,
        producer_epoch=-1,
        max_version=4,
    )
    await network.wait_for(network.send(start, coordinator), _TIMEOUT_MS)
