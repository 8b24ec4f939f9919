"""A console for a test: in this process, with its background jobs run by hand, or as a process of its own."""

import os
import re
import secrets
from contextlib import ExitStack
from pathlib import Path

import httpx2
from fastapi.testclient import TestClient

from streamcs_workers.console import server
from streamcs_workers.console.accounts import people, sessions
from streamcs_workers.console.accounts.people import Role
from streamcs_workers.console.app import build
from streamcs_workers.console.follower import Follower
from streamcs_workers.console.pages.wording import in_url
from streamcs_workers.console.sources.state import StateSource
from streamcs_workers.console.storage import outbox, verdicts
from streamcs_workers.console.storage.database import Database, Fact
from streamcs_workers.console.storage.index_progress import PROGRESS
from streamcs_workers.console.storage.keys import id_hash_of
from streamcs_workers.settings import WorkerSettings
from tests.harness.forked import launch
from tests.harness.processes import free_port, get, wait_for


class _Console(ExitStack):
    def cookie(self, name, role):
        """A session for this person, who is added if need be. It spares a test a password's slow hash."""
        with self.database.writing() as connection:
            if not people.find(connection, name):
                people.add(connection, name, Role.named(role), by="test")
            token = sessions.begin(connection, name, "for a test")
            secret = Fact("cookie secret", str).get(connection)
        return {f"streamcs-{people.digest(secret)[:8]}": token}

    def client(self, role=None, name=None):
        """It posts as a page of the console would. With no role, it is not signed in."""
        cookies = self.cookie(name or role, role) if role else {}
        client = self._new_client(headers={"Origin": self.url}, cookies=cookies, follow_redirects=True)
        self.callback(client.close)
        return client

    def path_of(self, id):
        return f"/payments/{in_url(id_hash_of(self.schema, id))}"

    def verdict_form(self, ids, verdict, **more):
        hashes = [id_hash_of(self.schema, id) for id in ids]
        with self.database.reading() as connection:
            seen = verdicts.latest_number(connection)
        form = {"token": secrets.token_hex(16), "verdict": verdict, "payment": hashes, "verdicts_seen": seen}
        return form | more

    def undelivered(self):
        with self.database.reading() as connection:
            return outbox.count(connection)

    def progress(self):
        with self.database.reading() as connection:
            return PROGRESS.get(connection)


class LocalConsole(_Console):
    """On a state. Nothing happens in the background until `catch_up`."""

    url = "http://testserver"

    def __init__(self, state, **settings):
        super().__init__()
        self.state = Path(state)
        self.settings = WorkerSettings.of(settings)
        self.database = server.open_database(self.settings, self.state)
        self.callback(self.database.close)
        self.source = StateSource(self.state, self.settings)
        self.schema = self.source.schema
        self.app = build(self.settings, self.database, self.source)
        self.follower = Follower(self.database, self.source)

    def catch_up(self):
        while not self.follower.deliver() or not self.follower.index():
            pass
        self.follower.read_books()
        self.follower.read_incidents()
        self.follower.read_processor_events()
        return self

    def _new_client(self, **options):
        return TestClient(self.app, base_url=self.url, **options)


class RunningConsole(_Console):
    """`streamcs console` in a folder. It can be killed, and started again on the same port."""

    def __init__(self, folder, schema, *flags, database=None, **variables):
        super().__init__()
        port = free_port()
        location = database or str(folder / "console.db")
        self.url = f"http://127.0.0.1:{port}"
        self.schema = schema
        self.database = Database(location)
        self.callback(self.database.close)
        self._folder = folder
        self._log = folder / f"console-{port}.log"
        self._metrics_port = free_port()
        self._arguments = ["console", "--console-port", port, "--metrics-port", self._metrics_port, *flags]
        self._variables = {"STREAMCS_CONSOLE_DATABASE": location, **variables}

    @property
    def log(self):
        return self._log.read_text()

    @property
    def invitation(self):
        return re.findall(r"http\S+/invitation/\S+", self.log)[-1]

    def metrics(self):
        return get(f"http://127.0.0.1:{self._metrics_port}/metrics")[1]

    def start(self, patch=""):
        self.process = launch(self._arguments, self._folder, self._variables, [self._log] * 2, patch)
        self.callback(self.process.kill)
        return self

    def until(self, condition, what):
        def holds():
            assert self.process.poll() is None, f"the console ended:\n{self.log}"
            return condition()

        try:
            wait_for(holds, what)
        except TimeoutError as error:
            raise TimeoutError(f"{error}. The console's log:\n{self.log}") from None
        return self

    def ready(self):
        return self.until(lambda: get(f"{self.url}/healthz")[0] == 200, "the console to answer")

    def has_indexed(self, payments):
        return self.until(lambda: self.progress().payments >= payments, f"{payments} payments in the index")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _new_client(self, **options):
        return httpx2.Client(base_url=self.url, trust_env=False, timeout=60, **options)


def fits_every_width(page, name):
    """Neither the page nor a part of it scrolls sideways. TEST_SCREENSHOTS names a folder for pictures."""
    too_wide = """() => [...document.querySelectorAll("html, .panel, .scrolls")]
        .filter((part) => part.scrollWidth > part.clientWidth + 1 && !part.querySelector("table.queue"))
        .map((part) => part.outerHTML.slice(0, 90))"""
    for width in (360, 1_024, 1_440):
        page.set_viewport_size({"width": width, "height": 768})
        if folder := os.environ.get("TEST_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)
        assert not page.evaluate(too_wide), (name, width)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), (name, width)
