"""A worker in a child process of `streamcs run`, from both sides of the pipe between the two.

A process of its own gives each worker its own interpreter lock, and lets it fail alone. On Linux it is
forked from a parent that has loaded all the code, so the workers share that work and that memory.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import NamedTuple
from weakref import WeakSet

from prometheus_client import CollectorRegistry, Metric

from ...memory import give_back_freed_memory, share_one_heap
from ...monitoring.health import Health, Status
from ...settings import WorkerSettings
from ..loop.supervision import module_of, run_worker
from ..loop.warm_up import warm_up

_SECONDS_TO_ANSWER = 2
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_CAN_FORK = sys.platform == "linux"  # macOS's own libraries do not survive it
_parents_ends = WeakSet[Connection]()


class Report(NamedTuple):
    """What a worker says of itself when it is asked."""

    status: Status
    metrics: list[Metric]


class ChildProcess:
    """The parent's side. Making one starts the worker.

    The parent must have no Kafka client open, since none survives a fork.
    """

    def __init__(self, role: str, settings: WorkerSettings, work: Callable[..., object] = run_worker) -> None:
        self._pipe, childs_end = multiprocessing.Pipe()
        _parents_ends.add(self._pipe)
        self._lock = threading.Lock()  # scrapes and health checks come on several threads
        self._is_answer_due = False
        self._has_answered = False
        context = multiprocessing.get_context("fork") if _CAN_FORK else multiprocessing.get_context("spawn")
        self.process: BaseProcess = context.Process(
            target=_be_child, args=(role, settings, childs_end, work), name=role
        )
        # A signal waits until the child has dropped the parent's handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            self.process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        childs_end.close()

    def report(self) -> Report:
        """Ask the worker. If it does not answer, the status says so."""
        with self._lock:
            try:
                return self._ask()
            except (EOFError, OSError):
                return Report(Status("it has exited", "it has exited"), [])

    def _ask(self) -> Report:
        if self._is_answer_due and self._pipe.poll():  # to a question that was given up on
            self._receive()
        if not self._is_answer_due:
            self._pipe.send(None)
            self._is_answer_due = True
            if self._pipe.poll(_SECONDS_TO_ANSWER):
                return self._receive()
        if self._has_answered:
            return Report(Status("it does not answer", "it does not answer"), [])
        return Report(Status(not_ready="it is starting"), [])

    def _receive(self) -> Report:
        report: Report = self._pipe.recv()
        self._is_answer_due = False
        self._has_answered = True
        return report


def load_for_children(roles: Iterable[str], beat: Callable[[], None]) -> None:
    """Import the workers and load their compiled loops, once for them all."""
    share_one_heap()
    for role in roles:
        module_of(role)
    warm_up(beat)
    give_back_freed_memory()
    gc.freeze()  # or each child's collections would write to every object, and so copy its page


def _be_child(role: str, settings: WorkerSettings, pipe: Connection, work: Callable[..., object]) -> None:
    for parents_end in _parents_ends:  # or they would stay open when the parent dies
        parents_end.close()
    health = Health(settings.stall_timeout.total_seconds())
    # Ctrl-C reaches every process, but it is the parent that stops the workers, in the right order.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: health.stopping.set())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    registries: list[CollectorRegistry] = []
    answering = threading.Thread(target=_answer_parent, args=(pipe, health, registries), daemon=True)
    answering.start()
    work(role, settings, health, expose=registries.append)


def _answer_parent(pipe: Connection, health: Health, registries: list[CollectorRegistry]) -> None:
    """Answer the parent's questions, and end with it: the pipe closes however the parent dies."""
    with suppress(EOFError, OSError):
        while True:
            pipe.recv()
            metrics = [metric for registry in registries for metric in registry.collect()]
            pipe.send(Report(health.status(), metrics))
    os._exit(1)
