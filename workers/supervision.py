"""Keeps one worker running: connects it, steps it, and reconnects it after trouble."""

import gc
import logging
from collections.abc import Callable
from typing import Protocol

from kafka import errors

from streamcs.errors import FormatError, InputError
from workers.errors import Failure, Unreachable
from workers.health import Health, Stopped, serve
from workers.kafka.cluster import Cluster
from workers.logs import start_logging
from workers.metrics import Metrics
from workers.settings import WorkerSettings
from workers.timing import Every

_log = logging.getLogger(__name__)
PORTS = {"scorer": 9108, "labeller": 9109, "trainer": 9110}
_FATAL = (
    "AuthorizationFailed",
    "AuthenticationFailed",
    "InvalidSessionTimeout",
    "InvalidTransactionTimeout",
    "IncompatibleBrokerVersion",
    "UnsupportedVersion",
    "MessageSizeTooLarge",
    "OffsetMetadataTooLarge",
)


class Steps(Protocol):
    def step(self) -> None: ...


def is_fatal(error: errors.KafkaError) -> bool:
    """By name, because the producer wraps the cause in a plain KafkaError's text."""
    return any(name in f"{type(error).__name__} {error}" for name in _FATAL)


def supervise(
    role: str, settings: WorkerSettings, metrics: Metrics, connect: Callable[[Cluster, Health], Steps]
) -> int:
    """Run until a signal or a failure, and return the exit status."""
    start_logging(role, settings.log_format)
    health, has_run = Health(settings.stall_timeout.total_seconds()), False
    health.watch(metrics.registry)
    # A poll makes thousands of short-lived objects, so collecting by their count is wasted work. But the
    # client's few cycles hold whole responses, so it is done by the clock, between steps.
    gc.set_threshold(200_000, 20, 20)
    time_to_collect = Every(2)
    try:
        port = PORTS[role] if settings.metrics_port is None else settings.metrics_port
        address = serve(settings.metrics_host, port, metrics.registry, health)
        while not health.stopping.is_set():
            try:
                with Cluster(settings) as cluster:
                    worker = connect(cluster, health)
                    if not has_run:
                        _log.info("Started. Metrics are at %s/metrics.", address)
                        gc.freeze()
                    has_run = True
                    while not health.stopping.is_set():
                        worker.step()
                        if time_to_collect():
                            gc.collect()
            except (errors.KafkaError, Unreachable) as error:
                if not has_run or (isinstance(error, errors.KafkaError) and is_fatal(error)):
                    raise
                _log.warning("Connecting again: %s", error)
                health.is_ready = False
                metrics.recoveries.inc()
                health.pause(1)
    except Stopped:
        pass
    except (Failure, FormatError, InputError, errors.KafkaError) as error:
        _log.error("%s", error)
        return 2 if isinstance(error, InputError) else 1
    _log.info("Stopped.")
    return 0
