"""A worker in a child process of `streamcs run`, from both sides of the pipe between the two.

A process of its own gives each worker its own interpreter lock, and lets it fail alone.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Metric

from ...monitoring.health import Health, Status
from ...settings import WorkerSettings
from ..loop.supervision import run_worker

_SECONDS_TO_ANSWER = 2


class Report(NamedTuple):
    """What a worker says of itself when it is asked."""

    status: Status
    metrics: list[Metric]


class ChildProcess:
    """The parent's side. Making one starts the worker."""

    def __init__(self, role: str, settings: WorkerSettings, work: Callable[..., object] = run_worker) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, childs_end = context.Pipe()
        self._lock = threading.Lock()  # scrapes and health checks come on several threads
        self._is_answer_due = False
        self._has_answered = False
        self.process = context.Process(target=_be_child, args=(role, settings, childs_end, work), name=role)
        self.process.start()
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


def _be_child(role: str, settings: WorkerSettings, pipe: Connection, work: Callable[..., object]) -> None:
    health = Health(settings.stall_timeout.total_seconds())
    # Ctrl-C reaches every process, but it is the parent that stops the workers, in the right order.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: health.stopping.set())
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
