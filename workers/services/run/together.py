"""`streamcs run`: every worker that the settings call for, behind one metrics port and one health check."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from multiprocessing.process import BaseProcess
from typing import NoReturn, Protocol

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from streamcs.errors import FormatError, InputError

from ...errors import Failure, Stopped, Unreachable
from ...kafka.cluster import Cluster
from ...kafka.errors import KafkaError
from ...kafka.provisioning import create_topics
from ...kafka.topic_checks import topic_problems
from ...monitoring.by_worker import by_worker
from ...monitoring.health import SECONDS_TO_STOP, Status
from ...monitoring.log_lines import start_logging
from ...monitoring.server import address_of, serve
from ...settings import WorkerSettings
from ..loop.supervision import BAD_SETTINGS, report_failure
from .child_process import ChildProcess, Report, load_for_children

_log = logging.getLogger(__name__)
_SCORING_ROLES = ("gateway", "rekeyer", "scorer")  # a payment gets its decision without the others
_CONSOLE = "console"  # whatever is wrong with it, the workers go on
_SHORTEST_PAUSE_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 60


def roles_for(settings: WorkerSettings) -> list[str]:
    roles = ["scorer", "trainer", "watcher"]
    if settings.needs_labeller:
        roles.append("labeller")
    else:
        _log.info("The trainer reads %s directly, so no labeller starts.", settings.labelled_topic)
    if settings.source_topic:
        roles.append("rekeyer")
    if settings.gateway_token or settings.has_a_processor:
        roles.append("gateway")
    return roles


class Child(Protocol):
    """A process that has been started, and can say how it is."""

    process: BaseProcess

    def report(self) -> Report: ...


class _Supervised:
    """One role. A worker that exits is started again, after a pause that grows while it keeps failing."""

    def __init__(self, role: str, start: Callable[[], Child]) -> None:
        self.role = role
        self.restarts = 0
        self._start_child = start
        self._has_been_ready = False
        self._pause = _SHORTEST_PAUSE_SECONDS
        self._restart_at: float | None = None
        self._start()

    def look_after(self) -> int | None:
        """Restart the worker if that is due. Returns its exit status if the whole command should end."""
        status = self.child.process.exitcode
        if status is None:
            if not self._has_been_ready:
                self._has_been_ready = self.child.report().status.not_ready is None
        elif self._is_hopeless(status):
            _log.error("The %s cannot start, so all the workers stop.", self.role)
            return status
        elif self._restart_at is None:
            self._plan_restart(status)
        elif time.monotonic() >= self._restart_at:
            self._restart_at = None
            self.restarts += 1
            self._start()
        return None

    def _is_hopeless(self, status: int) -> bool:
        """Whether this exit ends the command. Scoring goes on while a worker that learns cannot start."""
        was_killed = status < 0
        if self._has_been_ready or was_killed or status == 0 or self.role == _CONSOLE:
            return False
        return status == BAD_SETTINGS or self.role in _SCORING_ROLES

    def _plan_restart(self, status: int) -> None:
        if time.monotonic() > self._started_at + _LONGEST_PAUSE_SECONDS:
            self._pause = _SHORTEST_PAUSE_SECONDS
        _log.error("The %s exited with status %d. It starts again in %d s.", self.role, status, self._pause)
        self._restart_at = time.monotonic() + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)

    def _start(self) -> None:
        self.child = self._start_child()
        self._started_at = time.monotonic()
        _log.info("The %s is process %d.", self.role, self.child.process.pid)


class _Overview(Collector):
    """The workers' health and metrics as one. Each of their samples gains a `worker` label."""

    def __init__(self, workers: list[_Supervised]) -> None:
        self._workers = workers

    def status(self) -> Status:
        """It is healthy when every worker is, and ready when payments can be scored."""
        not_healthy = []
        not_ready = [] if self._workers else ["it is starting"]
        for role, report in self._reports().items():
            if report.status.not_healthy and role != _CONSOLE:  # or its failure would restart them all
                not_healthy.append(f"{role}: {report.status.not_healthy}")
            if report.status.not_ready and role in _SCORING_ROLES:
                not_ready.append(f"{role}: {report.status.not_ready}")
        return Status("; ".join(not_healthy) or None, "; ".join(not_ready) or None)

    def collect(self) -> Iterator[Metric]:
        restarts = CounterMetricFamily(
            "streamcs_worker_restarts", "Times that `run` started a worker again.", labels=["worker"]
        )
        for worker in self._workers:
            restarts.add_metric([worker.role], worker.restarts)
        yield restarts
        reports = self._reports()
        is_up = {role: report.status.not_healthy is None for role, report in reports.items()}
        yield from by_worker({role: report.metrics for role, report in reports.items()}, is_up)

    def _reports(self) -> dict[str, Report]:
        return {worker.role: worker.child.report() for worker in self._workers}


def run_together(settings: WorkerSettings, start_console: Callable[[], Child] | None = None) -> NoReturn:
    """Run the workers until a signal comes, or until one that scoring needs turns out unable to start."""
    start_logging("run", settings.log_format)
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    workers: list[_Supervised] = []
    overview = _Overview(workers)
    registry = CollectorRegistry()
    registry.register(overview)
    host, port = address_of("run", settings)
    try:
        address = serve(host, port, registry, overview.status)
        _prepare(settings)
    except (Failure, FormatError, InputError, KafkaError) as error:
        status = report_failure(error)
        if isinstance(error, Unreachable):
            _log.info("To go live on this machine with no broker: streamcs run --state shop.state")
        raise SystemExit(status) from None

    _log.info("Metrics are at %s/metrics.", address)
    roles = roles_for(settings)
    try:
        load_for_children(roles, beat=partial(_raise_if_set, stopping))
        workers += [_Supervised(role, partial(ChildProcess, role, settings)) for role in roles]
        if start_console:
            workers.append(_Supervised(_CONSOLE, start_console))
        status = _supervise(workers, stopping)
    except Stopped:
        status = 0
    finally:
        # The gateway goes first, while there is still a scorer to answer the requests that it holds.
        _stop(worker for worker in workers if worker.role == "gateway")
        _stop(workers)
    _log.info("Stopped.")
    raise SystemExit(status)


def _prepare(settings: WorkerSettings) -> None:
    """Create the topics that are missing, and report wrong settings on the others."""
    with Cluster(settings) as cluster:
        created = create_topics(cluster)
        if created:
            _log.info("Created %s.", ", ".join(created))
        with suppress(KafkaError):  # the workers themselves need no permission to see a topic's settings
            for problem in topic_problems(cluster):
                _log.error("%s", problem)


def _raise_if_set(stopping: threading.Event) -> None:
    if stopping.is_set():
        raise Stopped


def _supervise(workers: list[_Supervised], stopping: threading.Event) -> int:
    while not stopping.wait(0.5):
        for worker in workers:
            status = worker.look_after()
            if status is not None:
                return status
    return 0


def _stop(workers: Iterable[_Supervised]) -> None:
    processes = [worker.child.process for worker in workers]
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + SECONDS_TO_STOP + 1
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()
        process.join()
