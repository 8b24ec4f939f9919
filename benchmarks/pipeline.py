"""What a whole deployment costs: each worker's CPU for a transaction, and `streamcs run` busy and idle."""

import json
import signal
import time

import numpy as np

from benchmarks.live import Live, deployed
from benchmarks.measuring import ratio, show, spread
from benchmarks.throughput import PEERS, ROUNDS, prepare_peers
from streamcs.columns.units import SECOND, micros
from tests.harness.deployment import TOKEN
from tests.harness.processes import children_of, cpu_seconds, proportional_megabytes

ROLES = ("rekeyer", "scorer", "labeller", "watcher", "trainer")
CHUNKS_PER_TURN = 6
TURNS_PER_ROUND = 3  # so that each round has one of the trainer's snapshots
RATE = 1_000
SECONDS = 30
LABELLING = ("--label-time", "reported_at", "--maturity", "1s")  # so that every decision is also booked


class Reports:
    """Sends a label for each fraud that was sent live, once the stream is `label_delay` past it."""

    def __init__(self, live):
        self._live = live
        self._until = live.sent
        self.sent = 0

    def send_due(self):
        live = self._live
        run = live.dataset.run
        times = run.decisions.time
        until = max(self._until, np.searchsorted(times, times[live.sent] - micros(run.settings.label_delay)))
        rows = self._until + np.flatnonzero(run.fraud[self._until : until])
        schema = live.site.schema
        seconds = (times[rows] + micros(run.settings.label_delay)) // SECOND
        for id, second in zip(run.decisions.id.take(rows).to_pylist(), seconds.tolist(), strict=True):
            report = {schema.id: id, schema.label: 1, "reported_at": second}
            live.producer.produce(live.site.topics.labels, json.dumps(report))
        live.producer.flush()
        self._until = until
        self.sent += len(rows)


def pipeline(dataset):
    """The workers take turns, so that each works flat out on a backlog, as the peer does."""
    with deployed(dataset, source_topic=f"source-{time.time_ns()}") as site:
        live = Live(dataset, site)
        reports = Reports(live)
        prepare_peers(live)
        seeded_rows = live.sent
        seeded_chunks = site.manifests()[-1].chunks
        workers = {role: site.start(role, *LABELLING * (role == "labeller")).ready() for role in ROLES}
        for worker in workers.values():
            worker.process.send_signal(signal.SIGSTOP)
        chunk = site.settings.rows_per_chunk
        count = chunk * min(CHUNKS_PER_TURN, live.left // (ROUNDS * TURNS_PER_ROUND + 2) // chunk)

        def is_done(role):
            sent = live.sent - seeded_rows
            if role == "rekeyer":
                return live.has_committed("rekeyer", site.topics.source)
            if role == "scorer":
                return live.is_scored()
            if role == "labeller":
                return workers[role].metric("ledger_transactions", kind="transactions") >= sent
            if role == "watcher":
                return workers[role].metric("watched_transactions_total") >= sent
            return site.manifests()[-1].chunks >= seeded_chunks + sent // chunk

        def take_turns():
            """Each worker's µs of CPU a transaction."""
            live.send(live.take(count)[1])
            reports.send_due()
            for role, worker in workers.items():
                started = cpu_seconds(worker.process.pid)
                worker.process.send_signal(signal.SIGCONT)
                worker.until(lambda role=role: is_done(role), "its backlog")
                worker.process.send_signal(signal.SIGSTOP)
                yield (cpu_seconds(worker.process.pid) - started) / count * 1e6

        list(take_turns())  # a warm-up
        by_round = []
        for _ in range(ROUNDS):
            starts = live.ends()
            ours = np.mean([list(take_turns()) for _ in range(TURNS_PER_ROUND)], axis=0)
            by_round.append([*ours, live.time_peer("confluent_worker", starts, count * TURNS_PER_ROUND)])
        workers["trainer"].process.send_signal(signal.SIGCONT)
        held_back = workers["trainer"].metric("members_held_back_total")

    micros_by_name = dict(zip([*ROLES, "peer"], np.transpose(by_round), strict=True))
    without_watcher = micros_by_name["scorer"] + micros_by_name["labeller"] + micros_by_name["trainer"]
    together = without_watcher + micros_by_name["watcher"]
    rows = [(f"The {role}", spread(micros_by_name[role], 1)) for role in ROLES]
    rows += [("All but the rekeyer", spread(together, 1))]
    rows += [(PEERS["confluent_worker"], spread(micros_by_name["peer"], 1))]
    title = f"{dataset.name}: {ROUNDS} rounds of {count * TURNS_PER_ROUND:,}, with {reports.sent:,} reports"
    show(title, ("Worker", "µs of CPU a transaction"), rows)
    print(f"The gate held back {held_back:.0f} members.")
    return {
        "pipeline_vs_confluent_worker": ratio(micros_by_name["peer"], together),
        "watcher_share_of_pipeline": ratio(micros_by_name["watcher"], without_watcher),
        "rekeyer_vs_scorer": ratio(micros_by_name["scorer"], micros_by_name["rekeyer"]),
    }


def whole_run(dataset):
    """`streamcs run` with all six workers, at a steady rate and then with nothing to do."""
    with deployed(dataset, source_topic=f"source-{time.time_ns()}") as site:
        live = Live(dataset, site)
        reports = Reports(live)
        run = site.start("run", *LABELLING, STREAMCS_GATEWAY_TOKEN=TOKEN).ready().reaches(1, "trainer_active")
        processes = [run.process.pid, *children_of(run.process.pid)]
        messages = live.take(RATE * SECONDS)[1]

        def send_steadily():
            start = time.monotonic()
            for at, (_, key, value) in enumerate(messages):
                time.sleep(max(0, start + at / RATE - time.monotonic()))
                live.producer.produce(site.topics.source, value, key)
            reports.send_due()

        def usage_during(work):
            """Cores, and megabytes in which shared pages count once."""
            started = time.monotonic()
            cpu_before = sum(map(cpu_seconds, processes))
            work()
            cores = (sum(map(cpu_seconds, processes)) - cpu_before) / (time.monotonic() - started)
            return cores, sum(map(proportional_megabytes, processes))

        idle_cores, idle_megabytes = usage_during(lambda: time.sleep(SECONDS / 2))
        busy_cores, busy_megabytes = usage_during(send_steadily)
        run.reaches_at_least(len(messages), "transactions_total", seconds=5)
    rows = [
        ("Idle", f"{idle_cores:.2f}", f"{idle_megabytes:,.0f}"),
        (f"{RATE:,} transactions a second", f"{busy_cores:.2f}", f"{busy_megabytes:,.0f}"),
    ]
    show(f"streamcs run on {dataset.name}", ("Traffic", "Cores", "MB"), rows)
    return {
        "idle_cores": idle_cores,
        "idle_megabytes": idle_megabytes,
        "run_cores": busy_cores,
        "run_megabytes": busy_megabytes,
    }
