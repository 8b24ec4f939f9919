"""What a whole deployment costs: each worker's CPU for a transaction, and `streamcs run` busy and idle."""

import json
import signal
import time

import numpy as np
import pandas as pd

from benchmarks.lightness import RELEASE
from benchmarks.live import Live, deployed
from benchmarks.measuring import ratio, show, spread
from benchmarks.throughput import PEERS, ROUNDS, prepare_peers
from streamcs.columns.units import SECOND, micros
from tests.harness.deployment import TOKEN
from tests.harness.processes import children_of, cpu_seconds, proportional_megabytes
from tests.harness.release import installed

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


class Pipeline:
    """A deployment's workers take turns, so that each works flat out on a backlog, as the peer does."""

    def __init__(self, dataset, site, roles):
        self.live = Live(dataset, site)
        self.reports = Reports(self.live)
        self._site = site
        self._seeded_rows = self.live.sent
        self._seeded_chunks = site.manifests()[-1].chunks
        self.workers = {role: site.start(role, *LABELLING * (role == "labeller")).ready() for role in roles}
        for worker in self.workers.values():
            worker.process.send_signal(signal.SIGSTOP)
        chunk = site.settings.rows_per_chunk
        self.count = chunk * min(CHUNKS_PER_TURN, self.live.left // (ROUNDS * TURNS_PER_ROUND + 2) // chunk)

    def take_turns(self):
        """Each worker's µs of CPU a transaction."""
        self.live.send(self.live.take(self.count)[1])
        self.reports.send_due()
        micros_by_role = {}
        for role, worker in self.workers.items():
            started = cpu_seconds(worker.process.pid)
            worker.process.send_signal(signal.SIGCONT)
            worker.until(lambda role=role: self._is_done(role), "its backlog")
            worker.process.send_signal(signal.SIGSTOP)
            micros_by_role[role] = (cpu_seconds(worker.process.pid) - started) / self.count * 1e6
        return micros_by_role

    def round(self):
        return pd.DataFrame([self.take_turns() for _ in range(TURNS_PER_ROUND)]).mean()

    def _is_done(self, role):
        site, live = self._site, self.live
        sent = live.sent - self._seeded_rows
        if role == "rekeyer":
            return live.has_committed("rekeyer", site.topics.source)
        if role == "scorer":
            return live.is_scored()
        if role == "labeller":
            return self.workers[role].metric("ledger_transactions", kind="transactions") >= sent
        if role == "watcher":
            return self.workers[role].metric("watched_transactions_total") >= sent
        return site.manifests()[-1].chunks >= self._seeded_chunks + sent // site.settings.rows_per_chunk


def pipeline(dataset):
    """Each round has today's workers, the peer, and the release's workers, which have no watcher."""

    def site_of(**settings):
        patient = {"session_timeout": "5m", "stall_timeout": "30m"}  # since they are stopped between turns
        return deployed(dataset, source_topic=f"source-{time.time_ns()}", **patient, **settings)

    with site_of() as site, site_of(kinds=None, derived=None) as its_site:
        its_site.variables = {"PYTHONPATH": installed(RELEASE), "PYTHONDONTWRITEBYTECODE": ""}
        ours = Pipeline(dataset, site, ROLES)
        release = Pipeline(dataset, its_site, [role for role in ROLES if role != "watcher"])
        prepare_peers(ours.live)
        ours.take_turns(), release.take_turns()  # a warm-up
        rounds = []
        for _ in range(ROUNDS):
            starts = ours.live.ends()
            today = ours.round()
            peer = ours.live.time_peer("confluent_worker", starts, ours.count * TURNS_PER_ROUND)
            rounds.append((today, peer, release.round()))

    today, peer, earlier = zip(*rounds, strict=True)
    today, earlier = pd.DataFrame(today), pd.DataFrame(earlier)
    together, together_earlier = (its.drop(columns="rekeyer").sum(axis=1) for its in (today, earlier))
    rows = [
        (f"The {role}", spread(today[role], 1), spread(earlier[role], 1) if role in earlier else "")
        for role in ROLES
    ]
    rows += [("All but the rekeyer", spread(together, 1), spread(together_earlier, 1))]
    rows += [(PEERS["confluent_worker"], spread(peer, 1), "")]
    size = f"{ROUNDS} rounds of {ours.count * TURNS_PER_ROUND:,}, with {ours.reports.sent:,} reports"
    show(f"{dataset.name}, in µs of CPU a transaction: {size}", ("Worker", "Today", RELEASE), rows)
    return {
        "pipeline_vs_confluent_worker": ratio(peer, together),
        "pipeline_vs_release": ratio(together, together_earlier),
        "watcher_share_of_pipeline": ratio(today.watcher, together - today.watcher),
        "rekeyer_vs_scorer": ratio(today.scorer, today.rekeyer),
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
