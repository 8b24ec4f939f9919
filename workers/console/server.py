"""Opens a console's database and source, and serves it until a signal comes."""

import atexit
import logging
import signal
import socket
import threading
from contextlib import closing
from pathlib import Path

import uvicorn

from streamcs.errors import InputError
from streamcs.schema import Schema

from ..cases.archive import state_folder
from ..errors import Failure
from ..local.backup import console_database_of, copy_database
from ..settings import WorkerSettings
from .accounts import people
from .accounts.people import Role
from .app import build
from .follower import Follower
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


def run_console(settings: WorkerSettings, state: Path | None) -> None:
    """Until a signal comes."""
    console = _opened(settings, state)
    for number in (signal.SIGTERM, signal.SIGINT):  # Uvicorn raises the signal again once it has stopped
        signal.signal(number, console.http.handle_exit)
    console.run()


def start_beside_server(settings: WorkerSettings, state: Path) -> None:
    """On threads of the process that serves the state."""
    _opened(settings, state).start()


def _opened(settings: WorkerSettings, state: Path | None) -> "ConsoleServer":
    listener = listen(settings)  # first, so that a second start by mistake changes nothing
    database = open_database(settings, state)
    source = StateSource(state, settings.hash_key) if state else TopicSource(settings, database)
    _log.info("The console is at %s.", address_of(settings))
    with database.reading() as connection:
        can_anyone_sign_in = any(
            one.password_hash or one.openid_subject for one in people.everyone(connection)
        )
    if not can_anyone_sign_in:
        link = invitation_for_admin(settings, database, _FIRST_ADMIN)
        _log.info("Nobody can sign in yet. Choose a password for %r at %s", _FIRST_ADMIN, link)
    return ConsoleServer(settings, database, source, listener)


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
    """The pages, and the follower behind them."""

    def __init__(
        self, settings: WorkerSettings, database: Database, source: DecisionSource, listener: socket.socket
    ) -> None:
        config = uvicorn.Config(
            build(settings, database, source),
            log_config=None,
            log_level="warning",
            access_log=False,  # an invitation's address is a secret
            server_header=False,
            lifespan="off",
            timeout_graceful_shutdown=5,
            timeout_keep_alive=620,  # longer than a load balancer's, which must be the one to close
        )
        self.http = uvicorn.Server(config)
        self._follower = Follower(database, source)
        self._listener = listener

    def run(self) -> None:
        self._follower.start()
        try:
            self.http.run([self._listener])
        finally:
            self._follower.stop()

    def start(self) -> None:
        """On a thread, until the process ends."""
        threading.Thread(target=self.run, daemon=True, name="console").start()
        atexit.register(self._follower.stop)  # so that the next console need not wait for its lease
