"""How time and memory grow: with the file, with the entities, and with the length of the stream."""

import os
import subprocess
import time
import tracemalloc

import confluent_kafka
import numpy as np

from benchmarks.measuring import show
from streamcs.columns.units import DAY
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.velocity import Velocity
from streamcs.records.evidence import Evidence
from streamcs.schema import Schema
from streamcs.settings import Settings
from streamcs.simulator import COLUMNS, simulate_days
from tests.harness.broker import any_broker
from tests.harness.deployment import Deployment
from tests.harness.processes import STREAMCS, memory_megabytes


def backtest_against_river(dataset):
    settings = {name: value for name, value in dataset.given.items() if name != "hash_key"}
    cpu, wall, peak = _backtest(dataset.path, settings)
    river = dataset.river[1]
    rows = [
        ("The whole backtest, from the file", f"{cpu:.0f}", f"{wall:.0f}", f"{peak:.0f}"),
        ("River, on ready-made features", f"{river:.0f}", "", ""),
    ]
    show(f"Backtest of {dataset.name}", ("Method", "CPU, s", "Elapsed, s", "Peak MB"), rows)
    return {"backtest_vs_river": round(river / cpu, 2)}


def backtest_growth(scratch):
    results = {}
    for days in (60, 600):
        path = scratch / f"{days}.csv"
        subprocess.run([*STREAMCS, "simulate", path, "--days", str(days), "--per-day", "5000"], check=True)
        results[days] = _backtest(path, COLUMNS)
    rows = [
        (f"{days * 5000:,}", *(f"{figure:.0f}" for figure in figures)) for days, figures in results.items()
    ]
    show("Backtests of simulated payments", ("Rows, about", "CPU, s", "Elapsed, s", "Peak MB"), rows)
    _, wall, peak = np.divide(results[600], results[60]).round(2).tolist()
    return {"backtest_time_at_10x": wall, "backtest_memory_at_10x": peak}


def entity_bytes(_):
    """A million cards make 60 transactions each over 60 days, and every one gets a label."""
    cards, random = 1_000_000, np.random.default_rng(0)
    keys = random.integers(1, 2**63, (cards, 1), np.uint64)
    tracemalloc.start()
    schema = Schema.of(Settings(entity=("card",)))
    velocity, risk = Velocity(schema), EntityRisk(schema)
    for day in range(60):
        for some in np.split(keys, 50):
            at, amount = np.full(len(some), day * DAY), random.lognormal(4, 1, len(some)).round(2)
            fraud = (random.random(len(some)) < 0.002).astype(np.int8)
            velocity.observe(some, at, amount)
            risk.learn(Evidence(some, np.zeros_like(some), at, amount, 1 - fraud, fraud, at))
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(velocity) == cards
    return {"bytes_per_entity": round(held / cards), "bytes_per_entity_at_peak": round(peak / cards)}


def worker_memory(scratch):
    """The highest readings so far, less the libraries' pages, which the kernel drops when it likes."""
    settings = COLUMNS | {"maturity": "2s", "label_window": "2s", "snapshot_interval": "15s"}
    with any_broker() as brokers, Deployment(brokers, scratch, 6, **settings) as site:
        workers = {role: site.start(role).ready() for role in ("scorer", "labeller", "trainer")}
        producer, sent, rows = confluent_kafka.Producer({"bootstrap.servers": brokers, "log_level": 0}), 0, []
        peaks = np.zeros(len(workers))
        for day, frame in enumerate(simulate_days(400, 5000, 0, 400), 1):
            started = time.monotonic()
            values = frame.drop(columns="is_fraud").to_json(orient="records", date_format="iso", lines=True)
            for card, value in zip(frame.card, values.splitlines(), strict=True):
                producer.produce(site.topics.transactions, value, card)
            for id in frame.id[frame.is_fraud == 1]:
                producer.produce(site.topics.labels, f'{{"id": "{id}", "is_fraud": 1}}')
            producer.flush()
            workers["scorer"].reaches_at_least(sent := sent + len(frame), "transactions_total")
            time.sleep(max(0, started + 0.5 - time.monotonic()))
            peaks = np.maximum(
                peaks, [memory_megabytes(one.process.pid, "RssAnon") for one in workers.values()]
            )
            if day in (40, 100, 200, 400):
                rows.append((f"{sent:,}", *map(round, peaks)))
    show("Peak MB of each worker, on simulated payments", ("Transactions so far", *workers), rows)
    return {
        f"{role}_memory_at_10x": round(rows[-1][at] / rows[0][at], 2) for at, role in enumerate(workers, 1)
    }


def _backtest(path, settings):
    """CPU seconds, elapsed seconds and peak megabytes of the command."""
    flags = [
        part
        for name, value in settings.items()
        for item in (value if isinstance(value, tuple) else (value,))
        for part in (f"--{name.replace('_', '-')}", str(item))
    ]
    started, peak = time.monotonic(), 0
    command = [*STREAMCS, "backtest", path, "--json", *flags]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    # The peak that wait4 gives would include this process's own, from before the exec.
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak = max(peak, memory_megabytes(process.pid, "VmHWM"))
        time.sleep(0.05)
    process.returncode, usage = ended[1:]
    assert process.returncode == 0
    return usage.ru_utime + usage.ru_stime, time.monotonic() - started, peak
