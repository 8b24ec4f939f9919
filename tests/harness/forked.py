"""A streamcs command as a process of its own, forked with its libraries loaded, which saves it seconds."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
from multiprocessing import forkserver
from unittest import mock

from tests.harness.processes import ROOT, code_for, environment, spawn, streamcs

is_always_used = False  # otherwise it is only for tests


def launch(arguments, folder, variables, logs, patch=""):
    """A benchmark starts each process afresh, as does a test of another release."""
    for log in logs:
        log.touch()
    is_wanted = is_always_used or "PYTEST_CURRENT_TEST" in os.environ
    if not is_wanted or "PYTHONPATH" in variables:
        return spawn(streamcs(*arguments, patch=patch), *logs, cwd=folder, env=environment(**variables))
    return Forked(
        [*map(str, arguments)], code_for(arguments[0], patch), folder, environment(**variables), logs
    )


class Forked:
    """As much of `Popen` as the tests use."""

    def __init__(self, *arguments):
        forkserver.set_forkserver_preload(["tests.harness.preloaded"])
        with mock.patch.dict(os.environ, PYTHONPATH=str(ROOT), OPENBLAS_NUM_THREADS="1"):
            forkserver.ensure_running()
        self._process = multiprocessing.get_context("forkserver").Process(target=_run, args=arguments)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(str(self.pid), timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self._process.kill()


def _run(arguments, code, folder, variables, logs):
    for stream, log in enumerate(logs, 1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = ["streamcs", *arguments]
    tempfile.tempdir = None
    threading.Thread(
        target=lambda: (multiprocessing.parent_process().join(), os._exit(1)), daemon=True
    ).start()
    exec(code, {})
