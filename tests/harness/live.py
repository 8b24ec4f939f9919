"""A live shop on either driver, so that one test can be run against both."""

import signal
import sqlite3
from contextlib import closing, contextmanager

from streamcs.store.state_file import StateFile
from tests.harness.console import RunningConsole
from tests.harness.deployment import TOKEN, Site
from tests.states import logged


class _Live:
    def post(self, path, record, *token):
        return self.gateway.post(path, record, *token)

    def pay(self, record):
        status, reply = self.post("/v1/transactions", record)
        assert status == 200, reply
        return reply

    def label(self, record):
        assert self.post("/v1/labels", record)[0] == 202

    def metric(self, name, **labels):
        return sum(worker.metric(name, **labels) for worker in self.workers)

    def reaches(self, value, name, **labels):
        self.gateway.until(lambda: self.metric(name, **labels) >= value, f"{name} to reach {value}", 60)
        assert self.metric(name, **labels) == value

    def kill(self):
        for worker in self.workers:
            worker.kill()


class OnKafka(_Live):
    def __init__(self, site):
        self.site = site
        self.run = site.run

    def start(self, *flags, patch="", stages=("labeller",)):
        self._scorer = self.site.start("scorer")
        others = [self.site.start(role) for role in stages]
        self.gateway = self.site.start("gateway", *flags, patch=patch)
        self.workers = [self._scorer.ready(), self.gateway.ready(), *others]
        return self

    def start_from(self, state):
        self.run("seed", "--state", state)

    @contextmanager
    def held_up(self):
        """Nothing is scored meanwhile."""
        self._scorer.process.send_signal(signal.SIGSTOP)
        yield
        self._scorer.process.send_signal(signal.SIGCONT)

    def decisions(self):
        return self.site.decisions()

    def console(self):
        return self.site.enter_context(RunningConsole(self.site.folder, self.site.schema)).start().ready()


class OnOneMachine(_Live):
    def __init__(self, site):
        self.site = site
        self.state = site.folder / "shop.state"

    def start(self, *flags, patch="", stages=()):
        token = {"STREAMCS_GATEWAY_TOKEN": TOKEN}
        self.gateway = self.site.start("run", "--state", self.state, *flags, patch=patch, **token)
        self.workers = [self.gateway.ready()]
        return self

    def start_from(self, state):
        self.site.run("backup", self.state, "--state", state)

    def run(self, *arguments, **options):
        return self.site.run(*arguments, "--state", self.state, **options)

    @contextmanager
    def held_up(self):
        """Nothing is stored meanwhile."""
        with closing(sqlite3.connect(self.state, timeout=30)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield

    def loaded(self):
        return StateFile(self.state).load({"hash_key": self.site.settings.hash_key})

    def decisions(self):
        return logged(self.state, hash_key=self.site.settings.hash_key)

    def console(self):
        console = RunningConsole(self.site.folder, self.site.schema, "--state", self.state)
        return self.site.enter_context(console).start().ready()


def local_site(folder, **settings):
    """A state can be made of settings only if they name the time, as those of `init` do."""
    return Site(folder, **{"time": "time"} | settings)
