"""Opens a console's database and source, and serves it until a signal comes."""

import atexit
import logging
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from types import FrameType

import uvicorn
from fastapi import FastAPI
from prometheus_client import CollectorRegistry
from prometheus_client.registry import Collector

from streamcs.errors import InputError
from streamcs.schema import Schema

from ..cases.archive import state_folder
from ..errors import Failure
from ..http_server import HttpServer
from ..local.backup import console_database_of, copy_database
from ..monitoring import server as monitoring
from ..settings import WorkerSettings
from .accounts import people
from .accounts.people import Role
from .app import build
from .background import jobs_for
from .metrics import ConsoleMetrics
from .sources.source import DecisionSource
from .sources.state import StateSource
from .sources.topics import TopicSource
from .storage import index
from .storage.audit import BY_THE_COMMAND
from .storage.database import Database, Fact

_log = logging.getLogger(__name__)
_FOLLOWS = Fact("follows", str)
_FIRST_ADMIN = "admin"


def open_database(settings: WorkerSettings, state: Path | None) -> Database:
    """A database belongs to one source. With two, each would get some of the other's verdicts."""
    if state:
        if not state.is_file():
            raise InputError(f"There is no {state}. `streamcs backtest --state` makes the first state.")
        usual_place = console_database_of(state)
        source = "daily files"  # as it is stored, for a served state too
    else:
        usual_place, source = _place_and_source_on_kafka(settings)
    database = Database(settings.console_database or usual_place)
    with database.writing() as connection:
        followed = _FOLLOWS.get(connection) or source
        _FOLLOWS.put(connection, followed)
    if followed != source:
        raise InputError(f"That database is the console's for {followed}. Set another console_database.")
    return database


def hand_over_database(settings: WorkerSettings, state: Path) -> Path | None:
    """Give a deployment that was seeded from a state a copy of its console's database, unless it has one."""
    place, source = _place_and_source_on_kafka(settings)
    if settings.console_database or place.exists():
        return None
    copy_database(console_database_of(state), place)
    with closing(Database(place)) as database, database.writing() as connection:
        _FOLLOWS.put(connection, source)
        index.empty(connection, Schema.of(settings))  # it is built again, from the topics
    return place


def _place_and_source_on_kafka(settings: WorkerSettings) -> tuple[Path, str]:
    return state_folder(settings) / f"{settings.prefix}.console", f"the prefix {settings.prefix!r}"


def invitation_for_admin(settings: WorkerSettings, database: Database, name: str) -> str:
    """The link at which this person, who becomes an admin, can choose a password."""
    with database.writing() as connection:
        if people.find(connection, name):
            people.change(connection, name, Role.ADMIN, is_disabled=False, by=BY_THE_COMMAND)
        else:
            people.add(connection, name, Role.ADMIN, by=BY_THE_COMMAND)
        return f"{address_of(settings)}/invitation/{people.invite(connection, name, by=BY_THE_COMMAND)}"


def address_of(settings: WorkerSettings) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.console_host, settings.console_host)
    host = f"[{host}]" if ":" in host else host
    return (settings.console_url or f"http://{host}:{settings.console_port}").rstrip("/")


def run_console(
    settings: WorkerSettings,
    state: Path | None,
    expose: Callable[[Collector], object],
    has_pages: bool = True,
) -> None:
    """Until a signal comes. `expose` is given its metrics."""
    console = _opened(settings, state, has_pages)
    expose(console.metrics)
    for number in (signal.SIGTERM, signal.SIGINT):  # Uvicorn raises the signal again once it has stopped
        signal.signal(number, console.handle_exit)
    console.run()


def serve_metrics(settings: WorkerSettings, metrics: Collector) -> None:
    """For a console by itself. It is of use without them, as when another on its machine has the port."""
    registry = CollectorRegistry()
    registry.register(metrics)
    try:
        monitoring.serve(*monitoring.address_of("console", settings), registry)
    except Failure as error:
        _log.warning("The console exports no metrics. %s", error)


def start_beside_server(settings: WorkerSettings, state: Path, has_pages: bool) -> Collector:
    """On threads of the process that serves the state. Returns its metrics."""
    console = _opened(settings, state, has_pages)
    console.start()
    return console.metrics


def _opened(settings: WorkerSettings, state: Path | None, has_pages: bool) -> "ConsoleServer":
    listener = listen(settings) if has_pages else None  # first, so that a second start changes nothing
    database = open_database(settings, state)
    source = StateSource(state, settings) if state else TopicSource(settings, database)
    if has_pages:
        _say_how_to_get_in(settings, database)
    return ConsoleServer(settings, database, source, listener)


def _say_how_to_get_in(settings: WorkerSettings, database: Database) -> None:
    _log.info("The console is at %s.", address_of(settings))
    with database.reading() as connection:
        everyone = people.everyone(connection)
    if not any(one.password_hash or one.openid_subject for one in everyone):
        link = invitation_for_admin(settings, database, _FIRST_ADMIN)
        _log.info("Nobody can sign in yet. Choose a password for %r at %s", _FIRST_ADMIN, link)


def listen(settings: WorkerSettings) -> socket.socket:
    host = settings.console_host
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, settings.console_port), family=family)
    except OSError as error:
        where = f"{host}:{settings.console_port}"
        raise Failure(f"Cannot serve on {where}: {error.strerror}. Set --console-port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class ConsoleServer:
    """The jobs in the background, and with a listener, the pages."""

    def __init__(
        self,
        settings: WorkerSettings,
        database: Database,
        source: DecisionSource,
        listener: socket.socket | None,
    ) -> None:
        self.metrics = ConsoleMetrics(database, settings.ratio_limits)
        self._jobs = jobs_for(
            settings, database, source, address_of(settings) if listener else settings.console_url
        )
        self._http = _http_server(build(settings, database, source)) if listener else None
        self._listener = listener
        self._stopping = threading.Event()

    def handle_exit(self, number: int, frame: FrameType | None) -> None:
        self._stopping.set()
        if self._http:
            self._http.handle_exit(number, frame)

    def run(self) -> None:
        for jobs in self._jobs:
            jobs.start()
        try:
            if self._http and self._listener:
                self._http.run([self._listener])
            else:
                self._stopping.wait()
        finally:
            self._stop_jobs()

    def start(self) -> None:
        """On a thread, until the process ends."""
        threading.Thread(target=self.run, daemon=True, name="console").start()
        atexit.register(self._stop_jobs)  # so that the next console need not wait for their leases

    def _stop_jobs(self) -> None:
        for jobs in self._jobs:
            jobs.stop()


def _http_server(app: FastAPI) -> HttpServer:
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="warning",
        access_log=False,  # an invitation's address is a secret
        server_header=False,
        lifespan="off",
        timeout_graceful_shutdown=5,
        timeout_keep_alive=620,  # longer than a load balancer's, which must be the one to close
    )
    return HttpServer(config)
