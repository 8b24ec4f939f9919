"""A real PostgreSQL and a real PgBouncer on loopback, from Debian's packages or from the path."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import psycopg

from tests.harness.processes import Missing, free_port, spawn, wait_for

_NOBODY = 65534  # neither will run as root
_POOLER = """\
[databases]
postgres = host=127.0.0.1 port={server_port} user=test
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_login_retry = 1
query_wait_timeout = 2
client_login_timeout = 2
"""


class Postgres(ExitStack):
    """It can be stopped, and started again with its data."""

    def __init__(self, **settings):
        super().__init__()
        self._flags = [f"--{name}={value}" for name, value in settings.items()]
        initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
        if not initdb:
            raise Missing("needs PostgreSQL (apt-get install postgresql)")
        self._program = Path(initdb).with_name("postgres")
        self.port = free_port()
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="postgres-")))
        self._options = {"cwd": self._folder}
        if os.geteuid() == 0:
            os.chown(self._folder, _NOBODY, _NOBODY)
            self._options |= {"user": _NOBODY, "group": _NOBODY}
        flags = ["--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run([initdb, "data", *flags], check=True, stdout=subprocess.DEVNULL, **self._options)
        self.start()
        self.callback(self.stop)

    def start(self):
        command = [self._program, "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "", "-F"]
        self._server = spawn([*command, *self._flags], self._folder / "log", **self._options)
        wait_for(lambda: _answers(self.port), "PostgreSQL to start")

    def stop(self):
        self._server.send_signal(signal.SIGQUIT)  # which waits for nothing
        self._server.wait()

    def connect(self):
        return psycopg.connect(_url(self.port), autocommit=True)

    def new_database(self):
        """The URL of an empty schema, which is quicker to make than a database."""
        name = f"test_{uuid.uuid4().hex}"
        _run(self.port, f"CREATE SCHEMA {name}")
        return f"{_url(self.port)}?options=-csearch_path={name}"

    def behind_a_pooler(self):
        """The URL of a PgBouncer that gives each transaction to any of a few connections."""
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        if not program:
            raise Missing("needs PgBouncer (apt-get install pgbouncer)")
        port = free_port()
        (self._folder / "pooler.ini").write_text(_POOLER.format(server_port=self.port, port=port))
        self.callback(spawn([program, "pooler.ini"], self._folder / "pooler.log", **self._options).kill)
        wait_for(lambda: _answers(port), "PgBouncer to start")
        return _url(port)


def _url(port):
    return f"postgresql://test@127.0.0.1:{port}/postgres"


def _run(port, statement):
    with psycopg.connect(_url(port), autocommit=True) as connection:
        return connection.execute(statement)


def _answers(port):
    with suppress(psycopg.OperationalError):
        return _run(port, "SELECT 1")
