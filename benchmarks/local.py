"""`streamcs run --state`: beside a peer and the gateway on Kafka, when idle, and as its state grows."""

import asyncio
import json
import os
import shutil
import signal
import sys
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

import streamcs
from benchmarks import local_peer
from benchmarks.callers import as_fast_as_answered, at_a_rate
from benchmarks.live import Live, deployed
from benchmarks.measuring import ratio, show, spread
from streamcs.simulator import COLUMNS
from streamcs.store.inbox import Inbox
from streamcs.store.state_file import StateFile
from streamcs_workers.console.storage.database import Database
from streamcs_workers.console.storage.index_progress import PROGRESS
from streamcs_workers.timing import wall_time
from tests.harness.events import WEBHOOK_SECRET, Endpoint
from tests.harness.live import OnOneMachine, local_site
from tests.harness.processes import ROOT, environment, free_port, get, spawn, wait_for
from tests.samples import records_of

RATE, SECONDS, WARM_UP_SECONDS, ROUNDS = 200, 12, 2, 3
CALLERS, REQUESTS_AT_FULL_SPEED = 32, 6_000
PAST_ROWS = 100_000
SIZES = (200_000, 2_000_000)


def local(dataset):
    """Each takes its turn while the others are stopped. Ours and the peer train every few seconds."""
    with ExitStack() as stack:
        site = stack.enter_context(deployed(dataset, session_timeout="120s"))
        live = Live(dataset, site)
        past = dataset.frame[max(0, live.sent - PAST_ROWS) : live.sent]
        shop = _served(stack, dataset, past, site.folder)
        peer_port, peer_processes = _peer(
            stack, dataset, live.records(slice(live.sent - len(past), live.sent)), past, site.folder
        )
        scorer, gateway = site.start("scorer").ready(), site.start("gateway").ready()
        contenders = {
            "streamcs run --state": (shop.gateway.gateway_port, [shop.gateway.process]),
            "The peer": (peer_port, peer_processes),
            "The gateway on Kafka": (gateway.gateway_port, [scorer.process, gateway.process]),
        }
        stack.enter_context(_asking_for_members(shop.state))
        figures = defaultdict(list)
        for _ in range(ROUNDS):
            steady, rush = live.take(RATE * SECONDS)[1], live.take(REQUESTS_AT_FULL_SPEED)[1]
            for name, (port, processes) in contenders.items():
                others = [one for _, its in contenders.values() if its is not processes for one in its]
                with _stopped(others):
                    figures[name].append(_measured(port, steady, rush))
        members = shop.metric("members_published_total")
    rows = [(name, *(spread(its, 1) for its in zip(*runs, strict=True))) for name, runs in figures.items()]
    show(f"On {dataset.name}, with {members:.0f} members trained", ("", "p50, ms", "p99", "A second"), rows)
    ours, peer, on_kafka = (np.array(runs) for runs in figures.values())
    return {
        "local_p99_vs_peer": ratio(ours[:, 1], peer[:, 1]),
        "local_throughput_vs_peer": ratio(ours[:, 2], peer[:, 2]),
        "local_p99_vs_gateway": ratio(ours[:, 1], on_kafka[:, 1]),
    }


def _measured(port, steady, rush):
    timed = asyncio.run(at_a_rate(port, steady, RATE))[RATE * WARM_UP_SECONDS :]
    replies, per_second = asyncio.run(as_fast_as_answered(port, rush, CALLERS))
    assert not any(reply["fallback"] for reply in [*replies, *(reply for _, reply, _ in timed)])
    return *np.quantile([seconds for *_, seconds in timed], (0.5, 0.99)) * 1000, per_second


def _served(stack, dataset, past, folder):
    settings = dataset.resolved
    shop = OnOneMachine(stack.enter_context(local_site(folder, **settings, prefix="local", deadline="5s")))
    streamcs.backtest(past, state=shop.state, **settings)
    return shop.start()


def _peer(stack, dataset, records, past, folder):
    """Its model has as many trees as our three members."""
    job = {
        name: dataset.resolved[name] for name in ("id", "time", "amount", "entity", "numbers", "categories")
    }
    (folder / "job.json").write_text(json.dumps(job))
    with closing(local_peer.open_store(folder / "peer.db")) as store, store:
        store.execute("BEGIN")
        features = np.vstack([local_peer.features_of(record, job, store) for record in records])
    is_fraud = past[dataset.given["label"]].to_numpy()
    np.savez(folder / "rows.npz", features=features, is_fraud=is_fraud)
    local_peer.trained(features, is_fraud, trees=660).save_model(folder / "model.txt")
    port = free_port()
    options = {"cwd": folder, "env": environment(PYTHONPATH=str(ROOT), OMP_NUM_THREADS="1")}
    command = [sys.executable, "-m", "benchmarks.local_peer"]
    processes = [spawn([*command, role], folder / "peer.log", **options) for role in (port, "train")]
    for process in processes:
        stack.callback(process.kill)
    wait_for(lambda: get(f"http://127.0.0.1:{port}/")[0], "the peer")
    return port, processes


@contextmanager
def _stopped(processes):
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    yield
    for process in processes:
        process.send_signal(signal.SIGCONT)
    time.sleep(2)


@contextmanager
def _asking_for_members(state):
    is_over = threading.Event()

    def ask():
        with closing(StateFile(state).open()) as database:
            while not is_over.wait(local_peer.SECONDS_BETWEEN_TRAININGS):
                with suppress(OSError):  # the server was stopped in the middle of a write
                    Inbox(database).set_wants_a_member(True)

    threading.Thread(target=ask, daemon=True).start()
    yield
    is_over.set()


def hanging_receiver(scratch):
    """A checkout's wait while the shop's URL answers, and while it hangs. A tenth of the payments alert."""
    payments = records_of(streamcs.simulate(days=15, per_day=1_200).drop(columns="is_fraud"))
    cost = 0.1 * np.quantile([payment["amount"] for payment in payments], 0.9)
    requests = iter([(one["id"], one["card"], json.dumps(one).encode()) for one in payments])
    is_answering = threading.Event()
    millis = defaultdict(list)
    with Endpoint() as endpoint:
        endpoint.answer = lambda: is_answering.wait() and (200, {})
        webhooks = {"webhook_url": endpoint.url, "webhook_secret": WEBHOOK_SECRET}
        with local_site(scratch, entity=["card"], base_rate=0.1, cost=float(cost), **webhooks) as site:
            shop = OnOneMachine(site).start("--deadline", "5s")
            for name, switch in [("Answers", is_answering.set), ("Hangs", is_answering.clear)] * ROUNDS:
                switch()
                some = list(islice(requests, RATE * SECONDS))
                timed = asyncio.run(at_a_rate(shop.gateway.gateway_port, some, RATE))[
                    RATE * WARM_UP_SECONDS :
                ]
                millis[name].append(1000 * np.quantile([seconds for *_, seconds in timed], 0.99))
        is_answering.set()
    assert endpoint.taken
    show(
        "A checkout's p99, in ms",
        ("The receiver", ""),
        [(name, spread(its, 1)) for name, its in millis.items()],
    )
    return {"p99_with_a_hanging_receiver": ratio(millis["Hangs"], millis["Answers"])}


def local_growth(scratch):
    """Two states of the last 80 days. One has ten times the payments, on as many cards."""
    seconds = defaultdict(list)
    idle = {}
    for size in SIZES:
        with local_site(scratch, hash_key="benchmark", prefix=f"of-{size}", deadline="30s") as site:
            shop = OnOneMachine(site)
            day = _state_of(size, site.folder / "past.state")
            day.to_csv(site.folder / "day.csv", index=False)
            for _ in range(ROUNDS):
                shutil.copy(site.folder / "past.state", shop.state)
                os.sync()
                seconds[size, "A day's score"].append(_timed(shop.run, "score", "day.csv"))
            shop.start()
            for number in range(ROUNDS):
                for record in records_of(day[:200]):
                    shop.pay(record | {"id": f"{number}{record['id']}"})
                shop.kill()
                seconds[size, "Ready after a kill"].append(_timed(shop.start))
            if size == SIZES[0]:
                shop.kill()
                idle = _when_idle(shop)
            print(f"{size:,} decisions take {shop.state.stat().st_size / 1e6:,.0f} MB.")
    jobs = {"A day's score": "local_score_growth", "Ready after a kill": "local_restart_growth"}
    rows = [(job, *(spread(seconds[size, job]) for size in SIZES)) for job in jobs]
    show("Seconds, by the decisions in the state", ("", *SIZES), rows)
    return idle | {key: ratio(*(seconds[size, job] for size in reversed(SIZES))) for job, key in jobs.items()}


def _state_of(size, path):
    """Returns the next day's payments, which are as many for either size."""
    payments = streamcs.simulate(days=81, per_day=SIZES[0] // 80)
    until_yesterday = pd.Timestamp(wall_time() * 1000).floor("D") - payments.time.max().ceil("D")
    payments["time"] += until_yesterday
    is_past = payments.time < payments.time.max().floor("D")
    copies = [
        payments[is_past].assign(id=lambda rows, n=n: f"{n}-" + rows.id) for n in range(size // SIZES[0])
    ]
    past = pd.concat(copies).sort_values("time", kind="stable")
    streamcs.backtest(past, state=path, **COLUMNS, maturity="30d", hash_key="benchmark")
    return payments[~is_past]


def _when_idle(shop):
    """With the console, once it has indexed the state."""
    shop.start("--console", "--console-port", free_port())
    with closing(Database(Path(f"{shop.state}.console"))) as database:

        def has_caught_up():
            with database.reading() as connection:
                progress = PROGRESS.get(connection)
            return progress.payments and not progress.is_behind

        wait_for(has_caught_up, "the index", 300, pause=1)
    process = Path(f"/proc/{shop.gateway.process.pid}")
    time.sleep(10)
    before = _cpu_seconds(process)
    time.sleep(30)
    resident_pages = int((process / "statm").read_text().split()[1])
    return {
        "local_idle_cores": (_cpu_seconds(process) - before) / 30,
        "local_idle_megabytes": resident_pages * os.sysconf("SC_PAGE_SIZE") / 1e6,
    }


def _cpu_seconds(process):
    user, system = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _timed(work, *arguments):
    started = time.monotonic()
    work(*arguments)
    return time.monotonic() - started
