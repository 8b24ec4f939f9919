"""The console in a child process of `streamcs run`."""

import math
from collections.abc import Callable
from functools import partial

from prometheus_client import CollectorRegistry

from streamcs.errors import FormatError, InputError

from ..errors import Failure
from ..monitoring.health import Health
from ..monitoring.log_lines import start_logging
from ..services.loop.supervision import end_process, report_failure
from ..services.run.child_process import ChildProcess
from ..settings import WorkerSettings
from .server import run_console


def console_process(settings: WorkerSettings, *, has_pages: bool) -> ChildProcess:
    return ChildProcess("console", settings, partial(_be_console, has_pages=has_pages))


def _be_console(
    role: str,
    settings: WorkerSettings,
    health: Health,
    expose: Callable[[CollectorRegistry], object],
    *,
    has_pages: bool,
) -> None:
    """It has no loop that could stall, so it is healthy for as long as it answers."""
    start_logging(role, settings.log_format)
    health.stall_seconds = math.inf
    health.not_ready = None
    registry = CollectorRegistry()
    expose(registry)
    try:
        run_console(settings, None, registry.register, has_pages)
    except (Failure, FormatError, InputError) as error:
        end_process(report_failure(error))
    end_process(0)
