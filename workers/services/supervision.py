"""Keeps one worker running: connects it, steps it, and reconnects it after trouble."""

import gc
import logging
from collections.abc import Callable
from typing import Protocol, TypeVar

from streamcs.errors import FormatError, InputError

from ..errors import Failure, Stopped, Unreachable
from ..kafka.cluster import Cluster
from ..kafka.errors import KafkaError, is_fatal
from ..monitoring.health import Health
from ..monitoring.log_lines import start_logging
from ..monitoring.metrics import Metrics
from ..monitoring.server import PORTS, serve
from ..settings import WorkerSettings
from ..timing import Every

_log = logging.getLogger(__name__)


class Steps(Protocol):
    def step(self) -> None: ...

    def finish(self) -> None: ...


Shown = TypeVar("Shown", bound=Metrics)


def supervise(
    role: str, settings: WorkerSettings, metrics: Shown, connect: Callable[[Cluster, Health, Shown], Steps]
) -> int:
    """Run until a signal or a failure, and return the exit status."""
    start_logging(role, settings.log_format)
    health, has_run = Health(settings.stall_timeout.total_seconds()), False
    health.watch(metrics.registry)
    time_to_collect = Every(0.25)  # the client's few cycles hold whole responses
    try:
        port = PORTS[role] if settings.metrics_port is None else settings.metrics_port
        address = serve(settings.metrics_host, port, metrics.registry, health)
        while not health.stopping.is_set():
            try:
                with Cluster(settings) as cluster:
                    worker = connect(cluster, health, metrics)
                    if not has_run:
                        _log.info("Started. Metrics are at %s/metrics.", address)
                        gc.freeze()
                    has_run = True
                    while not health.stopping.is_set():
                        worker.step()
                        if time_to_collect():
                            gc.collect()
                    worker.finish()
            except (KafkaError, Unreachable) as error:
                if not has_run or (not isinstance(error, Unreachable) and is_fatal(error)):
                    raise
                _log.warning("Connecting again: %s", error)
                health.is_ready = False
                metrics.recoveries.inc()
                health.pause(1)
    except Stopped:
        pass
    except (Failure, FormatError, InputError, KafkaError) as error:
        _log.error("%s", error)
        return 2 if isinstance(error, InputError) else 1
    _log.info("Stopped.")
    return 0
