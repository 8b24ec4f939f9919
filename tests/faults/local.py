"""Faults on one machine: a served state is killed, runs out of room, and has its writes cut short.

The checker goes by what the callers were told, and takes nothing from the server but its stored result.
"""

import random
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing
from http.client import HTTPException
from itertools import count, cycle, islice
from pathlib import Path

import streamcs
from streamcs.columns.units import iso
from streamcs.records.actions import ACTION_WORDS
from streamcs.simulator import COLUMNS
from streamcs.store.inbox import Inbox
from streamcs.store.state_file import StateFile
from streamcs_workers.timing import wall_time
from tests.faults.callers import Callers
from tests.harness.live import OnOneMachine, local_site
from tests.harness.processes import no_room, wait_for
from tests.samples import records_of

COST = 8
SETTINGS = COLUMNS | {
    "cost": COST,
    "base_rate": 0.1,
    "maturity": "3s",
    "chunk_size": 300,
    "snapshot_interval": "2s",
    "deadline": "300ms",
}
# It lingers in a training and in a snapshot, and says so, in order that a kill can find it there.
TELLS_WHERE_IT_IS = """
import pathlib, time
from streamcs.learning.trainer import Trainer
from streamcs.store import saving
def told(name, function):
    def telling(*given, **named):
        result = function(*given, **named)
        pathlib.Path(name).touch()
        time.sleep(0.1)
        pathlib.Path(name).unlink(missing_ok=True)
        return result
    return telling
Trainer._boosted_member = told("training", Trainer._boosted_member)
saving._outside_labels = told("snapshot", saving._outside_labels)
"""
KINDS = ("kill", "kill in a snapshot", "full disk", "kill in training", "write cut short", "kill")


class Traffic:
    """Simulated payments, dated now."""

    def __init__(self, seed):
        self._records = cycle(records_of(streamcs.simulate(days=10, per_day=1_000, seed=seed)))
        self._numbers = count()
        self._turn = threading.Lock()
        self.amounts = {}

    def for_a_caller(self):
        with self._turn:
            record = next(self._records) | {"id": f"p{next(self._numbers)}", "time": iso(wall_time())}
        del record["is_fraud"]
        self.amounts[record["id"]] = record["amount"]
        return record


class Reporter(threading.Thread):
    """Labels each payment, some twice and some the other way first. A label is sent until it is accepted."""

    def __init__(self, shop, traffic, replies, seed):
        super().__init__(daemon=True)
        self._replies = replies
        self.is_fraud = {}  # by id, as it was last accepted
        self.is_over = False
        self._shop = shop
        self._traffic = traffic
        self._random = random.Random(seed)

    def run(self):
        while not self.is_over or len(self.is_fraud) < len(self._traffic.amounts):
            for id in list(self._replies)[len(self.is_fraud) :]:
                amount = self._traffic.amounts[id]
                is_fraud = self._random.random() < min(0.8, amount / 500)
                before = self._random.choice([[], [], [], [is_fraud], [not is_fraud]])
                for label in (*before, is_fraud):
                    while not self._is_accepted({"id": id, "is_fraud": label}):
                        time.sleep(0.2)
                self.is_fraud[id] = is_fraud
            time.sleep(0.05)

    def _is_accepted(self, label):
        try:
            return self._shop.post("/v1/labels", label)[0] == 202
        except (OSError, HTTPException, ValueError):
            return False


class Faults:
    def __init__(self, shop, seed, patch):
        self._shop = shop
        self._random = random.Random(seed)
        self._patch = TELLS_WHERE_IT_IS + patch
        self._wal = Path(f"{shop.state}-wal")
        self.start()

    def start(self):
        for name in ("training", "snapshot"):
            (self._shop.site.folder / name).unlink(missing_ok=True)
        self._shop.start(patch=self._patch)

    def inflict(self, kind):
        """Returns whether the health check passed while the disk was full."""
        time.sleep(self._random.uniform(0.1, 1.2))
        server = self._shop.gateway
        if kind == "full disk":
            with no_room(server.process.pid):
                time.sleep(1.5)
                return server.status("/healthz") == 200
        if kind == "kill in training":
            with closing(StateFile(self._shop.state).open()) as database:
                wait_for(
                    lambda: self._is_in("training") or Inbox(database).set_wants_a_member(True),
                    kind,
                    pause=0.03,
                )
        elif kind == "kill in a snapshot":
            wait_for(lambda: self._is_in("snapshot"), kind, pause=0.02)
        if kind == "write cut short":
            with no_room(server.process.pid, self._wal.stat().st_size + self._random.randrange(1, 20_000)):
                time.sleep(0.4)
                server.kill()
        server.kill()
        self.start()
        return False

    def _is_in(self, name):
        return (self._shop.site.folder / name).exists()


def run(folder, faults, seed, say=lambda text: None, patch=""):
    """Each count of what went wrong. `patch` breaks the server on purpose."""
    with local_site(folder, **SETTINGS) as site:
        shop = OnOneMachine(site)
        server = Faults(shop, seed, patch)
        traffic = Traffic(seed)
        callers = Callers(site, traffic, [shop], seed, pause=0.03)
        reporter = Reporter(shop, traffic, callers.replies, seed)
        callers.start()
        reporter.start()
        healthy_with_no_room = 0
        for number, kind in enumerate(islice(cycle(KINDS), faults), 1):
            say(f"{number}: {kind}")
            healthy_with_no_room += server.inflict(kind)
        callers.stop()
        reporter.is_over = True
        reporter.join()
        time.sleep(2)
        shop.gateway.until(
            lambda: not shop.metric("ledger_transactions", kind="pending_transactions"), "maturity"
        )
        shop.kill()
        fallbacks = sum(any(one["fallback"] for one in its) for its in callers.replies.values())
        say(f"{len(callers.replies):,} payments, of which {fallbacks:,} had a fallback.")
        counts = check(shop, callers.replies, traffic.amounts, reporter.is_fraud)
        return counts | {"health checks that passed with a full disk": healthy_with_no_room}


def check(shop, replies, amounts, is_fraud):
    state = shop.loaded()
    state.engine.advance(wall_time())
    decisions = shop.decisions()
    first = decisions[~decisions.is_correction]
    ids = first.id.to_pylist()
    decided = {
        id: (probability, ACTION_WORDS[action])
        for id, probability, action in zip(
            ids, first.probability.tolist(), first.action.tolist(), strict=True
        )
    }
    answers = {id: [one for one in its if not one["fallback"]] for id, its in replies.items()}
    alerted = [id for id, its in replies.items() if its[-1]["alert"]]
    frauds = {id for id in replies if is_fraud[id]}
    expected = {
        "transactions": len(replies),
        "frauds": len(frauds),
        "alerts": len(alerted),
        "cost": COST * len(alerted),
        "recovered": sum(amounts[id] for id in frauds.intersection(alerted)),
        "missed": sum(amounts[id] for id in frauds.difference(alerted)),
    }
    ledger = state.engine.labeller.ledger
    booked = {name: ledger.totals[name] for name in ("transactions", "frauds", "alerts")} | {
        "cost": ledger.money("cost"),
        "recovered": ledger.money("recovered") - ledger.money("reversed"),
        "missed": ledger.money("missed"),
    }
    outcomes = state.engine.labeller.counts
    with closing(sqlite3.connect(shop.state)) as database:
        is_sound = database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return {
        "payments with no decision": len(replies.keys() - decided.keys()),
        "payments decided twice": sum(times > 1 for times in Counter(ids).values()),
        "answers that changed": sum(any(one != its[0] for one in its) for its in answers.values()),
        "answers that the log does not have": sum(
            (its[0]["probability"], its[0]["action"]) != decided.get(id) for id, its in answers.items() if its
        ),
        "labels lost or counted twice": abs(_first_labels(outcomes) - len(is_fraud)),
        "accounts of the ledger that are wrong": sum(
            abs(booked[name] - expected[name]) > 0.005 for name in booked
        ),
        "damage to the database": int(not is_sound),
    }


def _first_labels(outcomes):
    return outcomes["on_time"] + outcomes["late"] + outcomes["early"]
