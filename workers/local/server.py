"""`streamcs run --state`: opens a state, and serves it until a signal comes."""

import gc
import logging
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from prometheus_client import CollectorRegistry

from streamcs.engine.engine import Engine
from streamcs.errors import FormatError, InputError
from streamcs.intake.hash_key import with_new_key
from streamcs.progress import Progress
from streamcs.settings import Settings
from streamcs.store.database import StoreError
from streamcs.store.journal import Journal
from streamcs.store.saving import Undo
from streamcs.store.state import State, with_live_maturity
from streamcs.store.state_file import StateFile

from ..errors import Failure, Stopped
from ..gateway.http_side import HttpSide, settings_for_requests
from ..gateway.pending_requests import PendingRequests
from ..memory import collect_garbage_rarely
from ..messages.answers import id_part
from ..monitoring.health import Health
from ..monitoring.log_lines import start_logging
from ..monitoring.server import address_of, serve
from ..services.loop.supervision import end_process, report_failure, stopped_by_signals
from ..services.loop.warm_up import warm_up_stages
from ..settings import WorkerSettings
from ..settings.loading import of_the_library, workers_own
from ..timing import wall_time
from .background import Background
from .metrics import LocalMetrics
from .writer import Writer

_log = logging.getLogger(__name__)
_SECONDS_TO_FINISH = 2
_PAGES_BEFORE_A_CHECKPOINT = 2_000


class _StoredAnswers(PendingRequests):
    """A retry that the writer has no time for still gets its first answer, from the state."""

    def __init__(self, journal: Journal) -> None:
        super().__init__()
        self._journal = journal

    def first_answer(self, key: bytes) -> bytes | None:
        id = int.from_bytes(bytes.fromhex(id_part(key).decode()), signed=True)
        with suppress(StoreError):
            return next((one.reply for one in self._journal.answers_to(id) if key.endswith(one.digest)), None)
        return None


class Server(ExitStack):
    """Holds a state for as long as it is open. With no state at that path, it makes one of the settings."""

    def __init__(self, path: Path, given: Mapping[str, Any], health: Health) -> None:
        super().__init__()
        file = StateFile(path)
        self.enter_context(file.locked())
        warm_up_stages(health.beat)
        state = _ready_to_serve(file, of_the_library(given))
        assert state.run
        database = state.run.database
        self.settings = replace(workers_own(given), **vars(state.settings))
        self.metrics = LocalMetrics(state, health)
        self._health = health
        self._database = database

        database.rows("PRAGMA journal_mode = WAL")  # in which readers never wait, and a commit is one write
        database.rows(f"PRAGMA wal_autocheckpoint = {_PAGES_BEFORE_A_CHECKPOINT}")
        database.rows("PRAGMA journal_size_limit = 0")
        for_jobs = file.open()
        for_jobs.turn_to_write = database.turn_to_write
        for_jobs.rows("PRAGMA synchronous = NORMAL")  # the next answer's commit makes a save durable too
        background = Background(state, database, for_jobs, self.metrics, health)

        settings = settings_for_requests(self.settings, state.schema)
        pending = _StoredAnswers(Journal(file.open()))
        self.http = HttpSide(state.schema, settings, self.metrics.gateway, pending)
        self._writer = Writer(state, settings, self.http, background, self.metrics, health, database)
        self.metrics.show_learning()
        self._writer.round()

    def run(self) -> None:
        """Until the health says to stop. The requests that have come by then are still answered."""
        self._health.not_ready = None
        gc.freeze()
        with suppress(Stopped):
            while not self._health.stopping.is_set():
                self._writer.step()
            self.http.server.close()
            until = time.monotonic() + _SECONDS_TO_FINISH
            while self.http.server.is_open and time.monotonic() < until:
                if requests := self.http.pending.take_unsent(0.05):
                    self._writer.serve(requests)
            self._writer.round()
            with suppress(StoreError):
                self._database.rows("PRAGMA wal_checkpoint(TRUNCATE)")


def run_locally(
    path: Path, given: Mapping[str, Any], start_console: Callable[[WorkerSettings], object] | None
) -> NoReturn:
    """Serve the gateway's routes, the metrics and perhaps the console, and end the process."""
    own = workers_own(given)
    if not own.gateway_token:
        raise InputError("Callers need a token, for the header Authorization. Set STREAMCS_GATEWAY_TOKEN.")
    start_logging("run", own.log_format)
    collect_garbage_rarely()
    sys.setswitchinterval(0.0005)  # so that an answer waits little for a thread that trains
    health = stopped_by_signals(own)
    registry = CollectorRegistry()
    try:
        server = Server(path, given, health)
        registry.register(server.metrics)
        address = serve(*address_of("run", own), registry, health.status)
        server.http.server.start()
        if start_console:
            start_console(server.settings)
        _log.info(
            "Started. Payments go to port %d, and metrics are at %s/metrics.", own.gateway_port, address
        )
        health.beat()
        health.start_watchdog()
        server.run()
    except (Failure, FormatError, InputError, StoreError) as error:
        end_process(report_failure(error))
    except Exception:
        _log.exception("The server failed. All that it has answered is stored.")
        end_process(1)
    _log.info("Stopped.")
    end_process(0)


def _ready_to_serve(file: StateFile, changes: Mapping[str, Any]) -> State:
    """A journal is replayed under the saved settings, so any others are saved before the first answer."""
    if file.path.exists():
        state = file.load(changes, may_change_features=True)
    elif not Settings.of(changes).time:
        raise InputError(
            f"There is no {file.name}, and no settings to make it of. Write them with `streamcs init FILE`, "
            "or learn from the past with `streamcs backtest FILE --state`."
        )
    else:
        state = State(Engine(with_live_maturity(with_new_key(Settings.of(changes), Progress()))))
        _log.warning("Made %s. Until it has a member, P is the base rate.", file.name)
    saved = state.run.head if state.run else None
    if not state.is_served:
        state.engine.watcher.forget_silences()  # the time between the past and going live is no outage
        state.is_served = True
        state.clock.now = max(state.clock.now, wall_time())
        state.engine.advance(state.clock.now)
    if not saved or not saved.is_served or Settings.of(saved.settings).written() != state.settings.written():
        file.save(state, Undo.NOTHING)
    return state
