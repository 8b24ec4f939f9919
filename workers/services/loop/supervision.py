"""The life of one worker's process: it connects, steps, reconnects after trouble, and exits."""

import atexit
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, NoReturn, Protocol

from prometheus_client import CollectorRegistry

from streamcs.errors import FormatError, InputError

from ...errors import Failure, Stopped, Unreachable
from ...kafka.cluster import Cluster
from ...kafka.errors import KafkaError, is_fatal
from ...memory import GarbageCollector, collect_garbage_rarely
from ...monitoring.health import Health
from ...monitoring.log_lines import start_logging
from ...monitoring.server import address_of, serve
from ...settings import WorkerSettings

if TYPE_CHECKING:
    from ...monitoring.metrics import Metrics

_log = logging.getLogger(__name__)
BAD_SETTINGS = 2  # the exit status for them; any other failure gives 1


class Steps(Protocol):
    """A worker's loop on one connection to Kafka."""

    def step(self) -> None: ...

    def finish(self) -> None: ...


class Worker(NamedTuple):
    """What `worker(settings)` gives in each role's package. The metrics outlast a connection."""

    metrics: "Metrics"
    connect: Callable[[Cluster, Health], Steps]
    outlasts_outages: bool = False  # it is of use without Kafka, so trying to connect counts as progress


def stopped_by_signals(settings: WorkerSettings) -> Health:
    health = Health(settings.stall_timeout.total_seconds())
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: health.stopping.set())
    return health


def run_alone(role: str, settings: WorkerSettings) -> NoReturn:
    """Be this worker, with a metrics port of its own, until a signal or a failure."""
    health = stopped_by_signals(settings)

    def expose(registry: CollectorRegistry) -> str:
        host, port = address_of(role, settings)
        return serve(host, port, registry, health.status)

    run_worker(role, settings, health, expose)


def run_worker(
    role: str, settings: WorkerSettings, health: Health, expose: Callable[[CollectorRegistry], str | None]
) -> NoReturn:
    """Work until `health` says to stop, and end the process.

    `expose` is given the worker's metrics. It returns their address, if they have one of their own.
    """
    start_logging(role, settings.log_format)
    collect_garbage_rarely()
    sys.setswitchinterval(0.001)  # so that the clients' threads get on with their trips during a batch
    health.start_watchdog()
    status = 0
    try:
        worker: Worker = module_of(role).worker(settings)
        worker.metrics.show_stalls(health)
        address = expose(worker.metrics.registry)
        _stay_connected(worker, settings, health, address)
    except Stopped:
        pass
    except (Failure, FormatError, InputError, KafkaError) as error:
        status = report_failure(error)
    except Exception:
        _log.exception("The worker failed. Uncommitted work will be done again.")
        status = 1
    if status == 0:
        _log.info("Stopped.")
    end_process(status)


def module_of(role: str) -> ModuleType:
    """The module that has this role's `worker`."""
    return import_module(f"..{role}.worker", __package__)


def report_failure(error: Exception) -> int:
    """Log why the process has to end, and return its exit status."""
    is_forbidden = "AuthorizationFailed" in str(error)
    advice = ". This user lacks an ACL for that: see docs/security.md." if is_forbidden else ""
    _log.error("%s%s", error, advice)
    return BAD_SETTINGS if isinstance(error, InputError) else 1


def end_process(status: int) -> NoReturn:
    """Exit without shutting the interpreter down.

    That would wait for a member in training, and it aborts the process, with status 134, if a thread
    comes back from compiled code meanwhile.
    """
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _stay_connected(worker: Worker, settings: WorkerSettings, health: Health, address: str | None) -> None:
    """Run the worker's loop, and connect again after trouble, until it stalls.

    A failure at the start ends the worker at once.
    """
    has_started = False
    while not health.stopping.is_set():
        try:
            with Cluster(settings) as cluster:
                loop = worker.connect(cluster, health)
                if not has_started:
                    _log.info(f"Started. Metrics are at {address}/metrics." if address else "Started.")
                    gc.freeze()
                    has_started = True
                _step_until_stopped(loop, cluster, health)
        except (KafkaError, Unreachable) as error:
            if not has_started or (isinstance(error, KafkaError) and is_fatal(error)):
                raise
            _log.warning("Connecting again: %s", error)
            health.not_ready = "it is connecting to Kafka again"
            worker.metrics.recoveries.inc()
            if worker.outlasts_outages:
                health.beat()
            health.pause(1)


def _step_until_stopped(loop: Steps, cluster: Cluster, health: Health) -> None:
    garbage = GarbageCollector()
    while not health.stopping.is_set():
        loop.step()
        cluster.check_producers()
        garbage.collect_if_due()
    loop.finish()
