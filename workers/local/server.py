"""`streamcs run --state`: opens a state, and serves it until a signal comes."""

import asyncio
import gc
import logging
import sys
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import uvloop
from prometheus_client import CollectorRegistry
from prometheus_client.registry import Collector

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
from ..gateway.pending_requests import PendingRequest, PendingRequests
from ..memory import collect_garbage_rarely, give_back_freed_memory, share_one_heap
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
from .right_of_way import RightOfWay
from .writer import TURNS_OF_THE_LOOP, Writer

_log = logging.getLogger(__name__)
_SECONDS_TO_FINISH = 2
_PAGES_BEFORE_A_CHECKPOINT = 2_000


class _Requests(PendingRequests):
    """Wakes the writer. A retry that it has no time for still gets its first answer, from the state."""

    def __init__(self, journal: Journal, right_of_way: RightOfWay) -> None:
        super().__init__()
        self._right_of_way = right_of_way
        self._journal = journal
        self._has_some = asyncio.Event()

    def add(self, request: PendingRequest) -> None:
        """Only on the event loop."""
        self._right_of_way.claim()
        super().add(request)
        self._has_some.set()

    async def wait(self, seconds: float) -> None:
        """Until there is a request, but no longer than this."""
        for _ in range(TURNS_OF_THE_LOOP):  # in which the replies go out
            await asyncio.sleep(0)
        self._has_some.clear()
        if self._unsent:
            return
        self._right_of_way.release()
        timer = asyncio.get_running_loop().call_later(seconds, self._has_some.set)
        await self._has_some.wait()
        timer.cancel()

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

        database.set_fact("previous", None)  # since `undo` would take back what callers were told
        database.rows("PRAGMA journal_mode = WAL")  # in which readers never wait, and a commit is one write
        database.rows(f"PRAGMA wal_autocheckpoint = {_PAGES_BEFORE_A_CHECKPOINT}")
        database.rows("PRAGMA journal_size_limit = 0")
        for_jobs = file.open()
        for_jobs.turn_to_write = database.turn_to_write
        for_jobs.rows("PRAGMA synchronous = NORMAL")  # the next answer's commit makes a save durable too
        background = Background(state, database, for_jobs, self.metrics, health)

        settings = settings_for_requests(self.settings, state.schema)
        self._pending = _Requests(Journal(file.open()), background.right_of_way)
        self.http = HttpSide(state.schema, settings, self.metrics.gateway, self._pending)
        self._writer = Writer(state, settings, self.http, background, self.metrics, health, database)
        self.metrics.show_learning()

    def run(self, beside: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Until the health says to stop. `beside` brings the requests, and ends once they are answered."""
        give_back_freed_memory()
        gc.freeze()
        uvloop.run(self._run(beside))
        with suppress(StoreError):
            self._database.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    async def _run(self, beside: Callable[[], Coroutine[Any, Any, None]]) -> None:
        await self._writer.round()
        requests = asyncio.create_task(beside())
        self._health.not_ready = None
        with suppress(Stopped):
            while not self._health.stopping.is_set() and not requests.done():
                await self._pending.wait(self._writer.seconds_to_next_round)
                await self._writer.step()
            self.http.server.close()
            until = time.monotonic() + _SECONDS_TO_FINISH
            while not requests.done() and time.monotonic() < until:
                await self._pending.wait(0.05)
                await self._writer.serve()
            await self._writer.round()
        if requests.done():
            requests.result()


def run_locally(
    path: Path, given: Mapping[str, Any], start_console: Callable[[WorkerSettings], Collector] | None
) -> NoReturn:
    """Serve the gateway's routes, the metrics and perhaps the console, and end the process."""
    own = workers_own(given)
    if not own.gateway_token:
        raise InputError("Callers need a token, for the header Authorization. Set STREAMCS_GATEWAY_TOKEN.")
    start_logging("run", own.log_format)
    collect_garbage_rarely()
    share_one_heap()
    sys.setswitchinterval(0.0005)  # so that a request waits little for another thread
    health = stopped_by_signals(own)
    registry = CollectorRegistry()
    try:
        server = Server(path, given, health)
        registry.register(server.metrics)
        address = serve(*address_of("run", own), registry, health.status)
        server.http.server.listen()
        if start_console:
            server.metrics.console = start_console(server.settings)
        _log.info(
            "Started. Payments go to port %d, and metrics are at %s/metrics.", own.gateway_port, address
        )
        health.beat()
        health.start_watchdog()
        server.run(beside=server.http.server.serve)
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
        state.engine.forget_silences()
        state.is_served = True
        state.clock.now = max(state.clock.now, wall_time())
        state.engine.advance(state.clock.now)
    if not saved or not saved.is_served or Settings.of(saved.settings).written() != state.settings.written():
        file.save(state, Undo.NOTHING)
    return state
