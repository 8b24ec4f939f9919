"""A labeller with 20 million open cases: its memory, disk and restarts, and its CPU beside the scorer's."""

import json
import shutil
import time

import numpy as np
import pyarrow as pa

from benchmarks.live import PARTITIONS, Live, deployed
from benchmarks.measuring import ratio, show, spread
from benchmarks.throughput import MOST_PER_ROUND, score_backlog
from streamcs.columns.units import DAY
from streamcs.features.featuriser import layout_of
from streamcs.limits import LOG_BYTES
from streamcs.policy.prices import Prices
from streamcs_workers.messages.stored_batches import DECISIONS, Stamp
from streamcs_workers.timing import wall_time
from tests.harness.processes import cpu_seconds, memory_megabytes

CASES, ROUNDS, PER_ROUND, AT_ONCE = 20_000_000, 3, 500_000, 250_000
OLDEST, NEWEST = 29 * DAY, 8 * DAY  # so that all are presumed legitimate, and none is mature
SESSION_SECONDS = 6
_KINDS = ("transactions", "pending_transactions")
_ROWS_PER_BATCH = 20_000 // PARTITIONS  # as from a scorer that is working flat out


class Log:
    """The data set's decisions, again and again under new ids. Its share of them is reported, at random."""

    def __init__(self, dataset, site, producer):
        self._site, self._producer, self._decisions = site, producer, dataset.run.decisions
        self.fraud_rate, self._random = dataset.run.fraud.mean(), np.random.default_rng(0)
        self._now, self.sent = wall_time(), 0

    def scored_at(self, rows):
        return self._now - OLDEST + (OLDEST - NEWEST) // (CASES + ROUNDS * PER_ROUND) * rows

    def send(self, count):
        site, end = self._site, self.sent + count
        stamp = Stamp(layout_of(site.schema).fingerprint, all_prices=Prices.of(site.settings).as_numbers())
        while self.sent < end:
            rows = np.arange(self.sent, min(end, self.sent + _ROWS_PER_BATCH))
            ids, at = pa.array(rows).cast(pa.string()), self.scored_at(rows)
            batch = self._decisions[rows % len(self._decisions)]
            batch = batch.having(id=ids, id_hash=site.schema.hasher(ids), time=at, scored_at=at)
            for message in DECISIONS.pack(batch, stamp):
                self._producer.produce(
                    site.topics.decisions, message, partition=self.sent // _ROWS_PER_BATCH % PARTITIONS
                )
            self.sent += len(rows)
        self._producer.flush()

    def report(self, transactions):
        for id in self._random.integers(self.sent, size=int(transactions * self.fraud_rate)).tolist():
            label = {self._site.schema.id: id, self._site.schema.label: 1}
            self._producer.produce(self._site.topics.labels, json.dumps(label))
        self._producer.flush()


def open_cases(dataset):
    if dataset.name not in (
        "handbook",
        "simulated",
    ):  # a case is the same size, and the log would fill the disk
        return {}
    with deployed(dataset) as scoring, deployed(dataset, session_timeout=f"{SESSION_SECONDS}s") as site:
        live, state = Live(dataset, scoring), site.folder / "state"
        log, rows, seconds = Log(dataset, site, Live.fast_producer(site, **{"batch.size": LOG_BYTES})), {}, {}

        def start(*flags):
            started, labeller = time.monotonic(), site.start("labeller", "--state-dir", state, *flags)
            labeller.until(lambda: labeller.status("/readyz") == 200, "readiness", 900)
            return labeller, time.monotonic() - started

        labeller, _ = start()
        while log.sent < CASES:
            log.send(AT_ONCE)
            labeller.reaches_at_least(log.sent, "ledger_transactions", kind="pending_transactions")
            if log.sent in (CASES // 10, CASES):
                time.sleep(8)  # for the merges
                on_disk = sum(path.stat().st_blocks * 512 for path in state.rglob("*.cases"))
                rows[log.sent] = memory_megabytes(labeller.process.pid, "VmHWM"), on_disk / log.sent
        labeller.kill()
        time.sleep(SESSION_SECONDS + 1)
        labeller, seconds["Killed, with its files kept"] = start()
        labeller.stop()
        shutil.rmtree(state)
        labeller, seconds["With its files deleted"] = start()
        labeller.stop()

        ours, theirs, count = [], [], min(live.left // ROUNDS, MOST_PER_ROUND)
        for round in range(1, ROUNDS + 1):
            # As many mature as are recorded and presumed legitimate.
            maturity = (wall_time() - log.scored_at(round * PER_ROUND)) // 10**6
            log.send(PER_ROUND), log.report(PER_ROUND)
            labeller = site.start("labeller", "--state-dir", state, "--maturity", f"{maturity}s")
            ours.append(_work_off(labeller, log.sent, round * PER_ROUND) / PER_ROUND * 1e6)
            theirs.append(score_backlog(live, count, ())[0])
    cells = [(f"{cases:,}", f"{memory:.0f}", f"{disk:.1f}") for cases, (memory, disk) in rows.items()]
    show("One labeller", ("Open cases", "Peak MB, libraries included", "Bytes of disk a case"), cells)
    show("Its start", ("", "Seconds until ready"), [(name, f"{took:.1f}") for name, took in seconds.items()])
    cells = [("The labeller", spread(ours)), ("The scorer", spread(theirs))]
    show(f"With {log.fraud_rate:.2%} reported", ("Worker", "µs of CPU a transaction"), cells)
    (before, _), (after, disk) = rows.values()
    return {
        "labeller_megabytes": after,
        "labeller_memory_at_10x_cases": after / before,
        "bytes_of_disk_per_case": disk,
        "labeller_seconds_to_ready": seconds["Killed, with its files kept"],
        "labeller_vs_scorer": ratio(theirs, ours),
    }


def _work_off(labeller, recorded, matured):
    """CPU seconds, from when it owns its partitions until it has caught up."""
    labeller.until(lambda: "Owns partitions [0" in labeller.log, "its partitions")
    started = cpu_seconds(labeller.process.pid)

    def is_done():
        booked, pending = (labeller.metric("ledger_transactions", kind=kind) for kind in _KINDS)
        time.sleep(0.5)  # a scrape costs it CPU too
        return booked + pending == recorded and booked > matured - 4 * _ROWS_PER_BATCH

    labeller.until(is_done, "the backlog", 600)
    took = cpu_seconds(labeller.process.pid) - started
    labeller.stop()
    return took
