"""The console in a child process of `streamcs run`."""

import multiprocessing
import os
import threading

from streamcs.errors import FormatError, InputError

from ..errors import Failure
from ..monitoring.health import Status
from ..monitoring.log_lines import start_logging
from ..services.loop.supervision import end_process, report_failure
from ..services.run.child_process import Report, start_process
from ..settings import WorkerSettings
from .server import run_console


class ConsoleProcess:
    """The parent's side. Making one starts the console."""

    def __init__(self, settings: WorkerSettings) -> None:
        self.process = start_process("console", _be_child, settings)

    def report(self) -> Report:
        problem = None if self.process.is_alive() else "it has exited"
        return Report(Status(problem, problem), [])


def _be_child(settings: WorkerSettings) -> None:
    start_logging("console", settings.log_format)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        run_console(settings, state=None)
    except (Failure, FormatError, InputError) as error:
        end_process(report_failure(error))
    end_process(0)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
