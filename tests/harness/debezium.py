"""Debezium's PostgreSQL connector in a standalone Kafka Connect, run from the jars that Maven resolves."""

import json
from contextlib import ExitStack
from pathlib import Path

from tests.harness.broker import jars, java, write_properties
from tests.harness.processes import free_port, get, spawn, wait_for

POM = Path(__file__).with_name("debezium.xml")
_JSON = "org.apache.kafka.connect.json.JsonConverter"


class Debezium(ExitStack):
    """It runs each connector, by its name, on this PostgreSQL, which needs wal_level=logical."""

    def __init__(self, brokers, postgres, folder, connectors):
        super().__init__()
        self._postgres = postgres
        self._names = list(connectors)
        self._url = f"http://127.0.0.1:{free_port()}"
        self._log = folder / "connect.log"
        worker = {
            "bootstrap.servers": brokers,
            "listeners": self._url,
            "key.converter": _JSON,
            "value.converter": _JSON,
            "offset.storage.file.filename": folder / "connect.offsets",
            "plugin.discovery": "service_load",  # which is quicker than a scan of every class
        }
        files = [write_properties(folder / "connect.properties", worker)]
        for name, connector in connectors.items():
            properties = connector | self._own_properties(name)
            files.append(write_properties(folder / f"{name}.properties", properties))
        self._process = spawn(
            [*java(jars(POM)), "org.apache.kafka.connect.cli.ConnectStandalone", *files], self._log
        )
        self.callback(self._process.wait)
        self.callback(self._process.kill)

    def _own_properties(self, name):
        return {
            "name": name,
            "slot.name": name,
            "publication.name": name,
            "database.hostname": "127.0.0.1",
            "database.port": self._postgres.port,
            "database.user": "test",
            "database.dbname": "postgres",
        }

    def streaming(self):
        """Wait until every snapshot is taken, so that what comes next is read from the write-ahead log."""
        with self._postgres.connect() as database:
            wait_for(lambda: self._are_streaming(database), f"Debezium to stream (see {self._log})", 120, 0.3)
        return self

    def _are_streaming(self, database):
        assert self._process.poll() is None, f"Kafka Connect ended:\n{self._log.read_text()[-3000:]}"
        status, connectors = get(f"{self._url}/connectors?expand=status")
        assert status != 200 or "FAILED" not in connectors, json.loads(connectors)
        streams = database.execute("SELECT pid FROM pg_stat_replication WHERE state = 'streaming'").fetchall()
        return len(streams) == len(self._names)
