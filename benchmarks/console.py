"""The console on a large index: python -m benchmarks.console [--payments N] [--postgresql]

A real console follows a real broker. The decision log is one scored stretch of simulated payments, written
again and again under new ids, cards and times, over 90 days. One payment in 50 is a review.
"""

import argparse
import random
import statistics
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from sqlalchemy import text

import streamcs
from benchmarks.measuring import show
from streamcs.columns.units import DAY
from streamcs.features.entity_risk import EntityRisk
from streamcs.records.actions import Action
from streamcs.scoring.scorer import Scorer
from streamcs.simulator import COLUMNS
from streamcs_workers.console.storage.review_cases import BACKLOG
from streamcs_workers.kafka.cluster import Message
from streamcs_workers.messages.stored_batches import DECISIONS, Stamp
from streamcs_workers.timing import wall_time
from tests.harness.broker import any_broker
from tests.harness.console import RunningConsole
from tests.harness.deployment import Deployment
from tests.harness.postgres import Postgres
from tests.harness.processes import cpu_seconds, memory_megabytes, wait_for
from tests.samples import parse

PIECE = 100_000
REVIEWS = PIECE // 50
PAYMENTS_OF_A_CARD = 20
DAYS = 90
ROUNDS = 100
EMPTY = "An empty page"


class Traffic:
    """Writes the decision log a piece at a time."""

    def __init__(self, site, payments):
        self._site = site
        self._first_time = wall_time() - DAYS * DAY
        self._step = DAYS * DAY // payments
        self.written = 0
        self.reviews = []  # their ids

        simulated = streamcs.simulate(days=62, per_day=2_000, seed=1)
        past = site.folder / "past.csv"
        simulated[:-PIECE].to_csv(past, index=False)
        site.run("seed", past)  # for its members. Its decisions are too old for the index
        self.merchants = list(simulated.merchant.unique())
        self._ensemble = site.ensembles()[site.manifests()[-1].version]
        self._piece = self._scored(simulated[-PIECE:])

    def write_until(self, payments):
        site = self._site
        stamp = Stamp(site.features.fingerprint, ensemble=self._ensemble.version)
        while self.written < payments:
            piece = self._next_piece()
            site.cluster.send(Message(site.topics.decisions, one) for one in DECISIONS.pack(piece, stamp))
            self.reviews += piece.id.filter(piece.action == Action.REVIEW).to_pylist()
            self.written += PIECE

    def _scored(self, payments):
        """At the cost that sends just so many to review."""
        site = self._site
        rows = parse(payments, site.settings, (*site.settings.pass_through, *site.schema.categories))

        def at_cost(cost):
            scorer = Scorer(site.schema, replace(site.settings, cost=cost))
            return scorer.score(rows, self._ensemble, EntityRisk(site.schema), rows.time)

        return at_cost(float(np.sort(at_cost(90).risk)[-REVIEWS - 1]))

    def _next_piece(self):
        hasher = self._site.schema.hasher
        numbers = self.written + np.arange(PIECE)
        ids = pa.array([f"P{number}" for number in numbers.tolist()])
        cards = np.random.default_rng(self.written).permutation(numbers) // PAYMENTS_OF_A_CARD
        entities = self._piece.entities.copy()
        entities[:, 0] = hasher(pa.array([f"card {card}" for card in cards.tolist()]))
        times = self._first_time + numbers * self._step
        return self._piece.having(id=ids, id_hash=hasher(ids), entities=entities, time=times, scored_at=times)


def page_times(console, traffic):
    """The median seconds of each request. They take turns, and each round asks for other payments."""
    client = console.client("analyst")
    draw = random.Random(0)

    def search(value):
        return client.post("/search", data={"text": value})

    requests = {
        EMPTY: lambda: client.get("/search"),
        "The queue": lambda: client.get("/"),
        "The queue, filtered": lambda: client.get("/?raised_by=*model&show=free&least_risk=1"),
        "A case": lambda: client.get(console.path_of(draw.choice(traffic.reviews))),
        "A search by id, explained from the log": lambda: search(f"P{draw.randrange(traffic.written)}"),
        "A search by card": lambda: search(f"card {draw.randrange(traffic.written // PAYMENTS_OF_A_CARD)}"),
        "A search by merchant": lambda: search(draw.choice(traffic.merchants)),
    }
    seconds = {name: [] for name in requests}
    for _ in range(ROUNDS):
        for name, request in requests.items():
            started = time.perf_counter()
            page = request()
            seconds[name].append(time.perf_counter() - started)
            assert page.status_code == 200 and ("data-row" in page.text) == (name != EMPTY), name
            assert "explained" not in name or 'id="why"' in page.text
    return {name: statistics.median(its) for name, its in seconds.items()}


def take_in(console, traffic, payments):
    """Start the console behind the log, and return its row of the table of intake."""
    before = console.progress().payments
    traffic.write_until(payments)
    console.start().ready()
    started = time.monotonic()
    cpu_before = cpu_seconds(console.process.pid)
    wait_for(lambda: console.progress().payments >= payments, "the index", seconds=1_200, pause=0.5)
    per_second = (payments - before) / (time.monotonic() - started)
    per_cpu_second = (payments - before) / (cpu_seconds(console.process.pid) - cpu_before)

    size = "SELECT pg_database_size(current_database())"
    if console.database.is_sqlite:
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    with console.database.reading() as connection:
        backlog = BACKLOG.get(connection)
        bytes_each = connection.scalar(text(size)) / payments
    memory = memory_megabytes(console.process.pid)
    figures = (payments, backlog.payments, backlog.cases, per_second, per_cpu_second, bytes_each, memory)
    return [f"{figure:,.0f}" for figure in figures]


def run(payments, on_postgresql):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="console-")))
        site = stack.enter_context(Deployment(stack.enter_context(any_broker()), folder, **COLUMNS))
        database = stack.enter_context(Postgres()).new_database() if on_postgresql else None
        console = stack.enter_context(RunningConsole(site.folder, site.schema, database=database))
        traffic = Traffic(site, payments)
        intake = []
        times = []
        for size in (payments // 10, payments):
            intake.append(take_in(console, traffic, size))
            times.append(page_times(console, traffic))
            console.kill()

    headings = (
        "Payments",
        "Open reviews",
        "Cases",
        "A second",
        "A CPU-second",
        "Bytes a payment",
        "Memory, MB",
    )
    show("Taking decisions in", headings, intake)
    small, large = ({name: its / stage[EMPTY] for name, its in stage.items()} for stage in times)
    rows = [
        (
            name,
            f"{1000 * times[1][name]:.1f}",
            f"{small[name]:.1f}",
            f"{large[name]:.1f}",
            f"{large[name] / small[name]:.2f}",
        )
        for name in small
    ]
    show("Answering, in empty pages", ("Request", "ms", "At a tenth", "At full size", "Growth"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--payments", type=int, default=5_000_000, help="A multiple of a million.")
    parser.add_argument("--postgresql", action="store_true")
    arguments = parser.parse_args()
    run(arguments.payments, arguments.postgresql)
