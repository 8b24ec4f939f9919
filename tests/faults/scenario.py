"""Runs the three workers through seeded faults, and audits the result.

python -m tests.faults.scenario [--rows 200000] [--kills 50] [--seed 0]
"""

import argparse
import json
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from itertools import cycle

from streamcs.simulator import COLUMNS, simulate
from tests.faults import audit
from tests.harness.broker import ThreeBrokers
from tests.harness.deployment import Deployment
from tests.harness.processes import wait_for
from tests.samples import records_of

SESSION_SECONDS = 3
PARTITIONS = 6
_KILLS_FOR_A_ROLLING_RESTART = 10
ROLES = ("scorer", "labeller", "trainer")
POISON = (
    b'{"id": "cut", "amount": 1',
    b'{"id": "\xff\xfe", "time": 1, "amount": 1}',
    None,
    b'{"id": "types", "time": {"a": 1}, "amount": true}',
    b'{"id": "nan", "time": 1, "amount": NaN}',
    b'{"id": "huge", "time": 1, "amount": 1e400}',
    b'{"id": "deep", "time": 1, "amount": 1, "a": ' + b"[" * 5000 + b"]" * 5000 + b"}",
    b"[1, 2, 3]",
)
OVERSIZED = json.dumps({"id": "large", "time": 1, "amount": 1, "note": "x" * 300_000}).encode()


class Traffic(threading.Thread):
    """Sends as far as it is allowed, so that traffic flows during every fault. 1% of it is poison."""

    def __init__(self, deployment, rows, seed):
        super().__init__(daemon=True)
        self._deployment, self._random = deployment, random.Random(seed)
        self.records = records_of(simulate(days=50, per_day=rows // 50, seed=seed))
        self.frauds, self.poison, self.allowed, self.labels = {}, 0, 0.0, 0

    def run(self):
        send, topics, poison = self._deployment.send, self._deployment.topics, cycle(POISON)
        for start in range(0, len(self.records), 100):
            while start > self.allowed * len(self.records):
                time.sleep(0.01)
            time.sleep(0.1 if start > (self.allowed - 0.02) * len(self.records) else 0.02)
            some = self.records[start : start + 100]
            labels = [
                label for record in some if record.pop("is_fraud") for label in self._labels_for(record)
            ]
            send(topics.transactions, some, "card")
            send(topics.transactions, [OVERSIZED if start % 10_000 == 0 else next(poison)])
            send(topics.labels, labels, "id")
            self.poison, self.labels = self.poison + 1, self.labels + len(labels)

    def _labels_for(self, record):
        """Some are reported twice, and some are taken back."""
        verdicts = self._random.choices([[1], [1, 1], [1, 0]], [8, 1, 1])[0]
        if verdicts[-1]:
            self.frauds[record["id"]] = record["amount"]
        return [{"id": record["id"], "is_fraud": verdict} for verdict in verdicts]


class Faults:
    def __init__(self, deployment, brokers, seed):
        self._deployment, self._brokers, self._random = deployment, brokers, random.Random(seed)
        self.workers = {role: [deployment.start(role)] for role in ROLES}
        self.workers["trainer"].append(deployment.start("trainer"))
        self.recoveries = {role: [] for role in ROLES}

    def settle(self):
        def all_ready():
            workers = [worker for some in self.workers.values() for worker in some]
            for worker in workers:
                assert worker.process.poll() is None, worker.log
            return all(worker.status("/readyz") == 200 for worker in workers)

        wait_for(all_ready, "the workers to be ready", 180)

    def kill(self, role):
        time.sleep(self._random.random() / 2)
        workers = self.workers[role]
        active = [worker for worker in workers if worker.metric("trainer_active")]
        victim = self._random.choice(active or workers)
        victim.kill()
        killed = time.monotonic()
        workers[workers.index(victim)] = self._deployment.start(role)
        self.settle()
        self.recoveries[role].append(time.monotonic() - killed)

    def scale(self, role, count):
        workers = self.workers[role]
        workers += [self._deployment.start(role) for _ in range(count - len(workers))]
        while len(workers) > count:
            workers.pop(self._random.randrange(len(workers))).stop()

    def freeze(self):
        """A scorer, a labeller and the active trainer sleep past their sessions, and wake as zombies."""
        trainers = [worker for worker in self.workers["trainer"] if worker.metric("trainer_active")]
        frozen = [*(self._random.choice(self.workers[role]) for role in ("scorer", "labeller")), *trainers]
        for worker in frozen:
            worker.process.send_signal(signal.SIGSTOP)
        time.sleep(2.5 * SESSION_SECONDS)
        for worker in frozen:
            worker.process.send_signal(signal.SIGCONT)

    def kill_broker(self, node):
        """Between them, the three lead every partition and coordinate every group and transaction."""
        self._brokers.nodes[node].kill()
        self._bring_back(node)

    def stop_broker(self, node):
        self._brokers.nodes[node].stop()
        self._bring_back(node)

    def _bring_back(self, node):
        self._brokers.nodes[node].start()
        self._brokers.wait_until_in_sync()

    def plan(self, kills):
        steps = [(self.kill, ROLES[at % 3]) for at in range(kills)]
        for at in range(max(1, kills // 8)):
            steps.insert(self._random.randrange(len(steps)), (self.kill_broker, at % 3))
        if kills >= _KILLS_FOR_A_ROLLING_RESTART:
            steps[len(steps) * 4 // 5 : len(steps) * 4 // 5] = [(self.stop_broker, node) for node in range(3)]
        steps.insert(len(steps) * 3 // 5, (self.scale, "scorer", 1))
        steps.insert(len(steps) * 2 // 5, (self.freeze,))
        steps[len(steps) // 5 : len(steps) // 5] = [(self.scale, "scorer", 3), (self.scale, "labeller", 2)]
        return steps


def run(folder, rows, kills, seed, say=lambda text: None):
    """The audit's counts, all of which should be zero, and the recovery times."""
    settings = COLUMNS | {
        "maturity": "4s",
        "chunk_size": rows // 10,
        "base_rate": 0.2,
        "snapshot_interval": "10s",
        "session_timeout": f"{SESSION_SECONDS}s",
    }
    with (
        ThreeBrokers(folder) as brokers,
        Deployment(brokers.address, folder, PARTITIONS, **settings) as deployment,
    ):
        traffic = Traffic(deployment, rows, seed)
        faults = Faults(deployment, brokers, seed)
        faults.settle()
        traffic.start()
        for done, (step, *arguments) in enumerate(plan := faults.plan(kills), 1):
            traffic.allowed = done / len(plan)
            say(f"{done}/{len(plan)} {step.__name__} {' '.join(map(str, arguments))}")
            step(*arguments)
            faults.settle()
        traffic.join()
        labellers, total = faults.workers["labeller"], len(traffic.records)

        def is_done():
            faults.settle()
            if audit.ledgers_shown(labellers) != PARTITIONS:
                return False
            matured = sum(
                labeller.metric("ledger_transactions", kind="transactions") for labeller in labellers
            )
            chunks = max((manifest.chunks for manifest in deployment.manifests()), default=0)
            return matured >= total and chunks >= total // settings["chunk_size"]

        try:
            wait_for(is_done, "the workers to finish", 180)
        except TimeoutError as error:
            say(f"{error}; auditing what there is")
        counts = audit.lost_and_doubled(deployment, [record["id"] for record in traffic.records])
        dead_letters = deployment.messages(deployment.topics.dead_letters)
        chunk_faults, examples = audit.chunk_faults(deployment)
        benefit = audit.independent_benefit(deployment, traffic.frauds)
        counts |= {
            "poison not accounted for": abs(len(dead_letters) - traffic.poison),
            "cents wrong in the ledger": round(100 * abs(audit.ledger_benefit(labellers) - benefit)),
            "labels not counted once": abs(
                sum(labeller.metric("labels") for labeller in labellers) - traffic.labels
            ),
            "examples lost or doubled": abs(examples - total),
            "frauds mistaught": audit.frauds_mistaught(deployment, traffic.frauds),
            "gaps or overlaps in chunks": chunk_faults,
            "members short of k": deployment.settings.members_kept - len(deployment.manifests()[-1].members),
            "decisions unlike an undisturbed run's": audit.unlike_the_library(deployment),
        }
        say(f"\n{total:,} transactions, {traffic.poison:,} poison records, benefit {benefit:,.2f}")
        return counts, faults.recoveries


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("--rows", 200_000), ("--kills", 50), ("--seed", 0)):
        parser.add_argument(flag, type=int, default=default)
    with tempfile.TemporaryDirectory(prefix="faults-") as folder:
        counts, recoveries = run(
            folder, **vars(parser.parse_args()), say=lambda text: print(text, flush=True)
        )
    for name, count in counts.items():
        print(f"{count:>8,.0f} {name}")
    for role, seconds in recoveries.items():
        print(
            f"{role}: ready again in {statistics.median(seconds):.1f} s (median), at most {max(seconds):.1f}"
        )
    return int(any(counts.values()))


if __name__ == "__main__":
    sys.exit(main())
