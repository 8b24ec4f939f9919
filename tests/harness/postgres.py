"""A real PostgreSQL on loopback, from Debian's package or from the path."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from tests.harness.processes import Missing, free_port, spawn, wait_for

_NOBODY = 65534  # PostgreSQL refuses to run as root


@contextmanager
def postgres():
    """Gives a function that returns the URL of an empty schema, which is quicker to make than a database."""
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
    if not initdb:
        raise Missing("needs PostgreSQL (apt-get install postgresql)")
    port = free_port()
    url = f"postgresql://test@127.0.0.1:{port}/postgres"

    def run(statement):
        with psycopg.connect(url, autocommit=True) as connection:
            return connection.execute(statement)

    def answers():
        with suppress(psycopg.OperationalError):
            return run("SELECT 1")

    def new_database():
        name = f"test_{uuid.uuid4().hex}"
        run(f"CREATE SCHEMA {name}")
        return f"{url}?options=-csearch_path={name}"

    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:
            os.chown(folder, _NOBODY, _NOBODY)
            options |= {"user": _NOBODY, "group": _NOBODY}
        data = f"{folder}/data"
        first = [
            initdb,
            data,
            "--username=test",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        ]
        subprocess.run(first, check=True, stdout=subprocess.DEVNULL, **options)
        command = [
            Path(initdb).with_name("postgres"),
            "-D",
            data,
            "-h",
            "127.0.0.1",
            "-p",
            port,
            "-k",
            "",
            "-F",
        ]
        server = spawn(command, f"{folder}/log", **options)
        try:
            wait_for(answers, "PostgreSQL to start")
            yield new_database
        finally:
            server.send_signal(signal.SIGQUIT)  # which waits for nothing
            server.wait()
