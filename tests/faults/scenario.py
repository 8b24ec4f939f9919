"""Runs the workers on three brokers through seeded faults, and checks the result.

python -m tests.faults.scenario [--faults 300] [--seed 0]
"""

import argparse
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path

from streamcs.simulator import COLUMNS
from tests.faults import checker, hand_over, local
from tests.faults.callers import Callers
from tests.faults.faults import ROLES, Faults
from tests.faults.traffic import Traffic
from tests.harness import few_trees, forked
from tests.harness.broker import IMPATIENT, ThreeBrokers
from tests.harness.deployment import Deployment

PARTITIONS = 6
SETTINGS = COLUMNS | {
    "maturity": "4s",
    "base_rate": 0.2,
    "cost": 30,
    "actions": "review,step_up,decline",
    "margin": 0.3,
    "step_up_fee": 1,
    "step_up_stops": 0.6,
    "step_up_abandons": 0.4,
    "budget": "60/day",
    "snapshot_interval": "10s",
}
ON_DISK = [("delete_files",), ("corrupt_files",), ("fill_disk",)]
SHORT = [
    *(("kill", role) for role in ROLES),
    *ON_DISK,
    ("kill", "gateway"),
    ("kill_run",),
    ("scale", "scorer"),
    ("freeze", "labeller"),
    ("cut_network", "scorer"),
    ("delete_offsets", "scorer"),
    ("kill_coordinator",),
]
ROUND = [
    *((kind, role) for kind in ["kill"] * 6 + ["scale", "freeze", "cut_network"] for role in ROLES),
    *(("delete_offsets", role) for role in ROLES[:4]),
    *((kind, "gateway") for kind in ["kill"] * 3 + ["scale", "freeze", "cut_network"]),
    *ON_DISK * 2,
    ("freeze", "labeller"),
    ("cut_network", "scorer"),
    ("kill_run",),
    ("kill_leader",),
    ("kill_coordinator",),
]


def plan(count, seed):
    """Shuffled, but for a rolling restart in each hundred and fifty."""
    steps = SHORT + random.Random(seed).sample(ROUND, len(ROUND))  # so that a short run has many kinds
    steps = list(islice(chain(steps, cycle(ROUND)), count))
    random.Random(seed).shuffle(steps)
    for start in range(75, count - 3, 150):
        steps[start : start + 3] = [("restart_broker", node) for node in (1, 2, 3)]
    return steps


def run(folder, steps, seed, say=lambda text: None):
    """The checker's counts, all of which should be zero, and the recovery times."""
    sizes = {"chunk_size": 2000 + 20 * len(steps), "cases_in_memory": 200 + 2 * len(steps)}
    properties = IMPATIENT | {"broker.session.timeout.ms": 4000, "broker.heartbeat.interval.ms": 1000}
    with (
        ThreeBrokers(folder, properties) as brokers,
        Deployment(brokers.address, folder, PARTITIONS, source_topic="payments", **SETTINGS | sizes) as site,
    ):
        traffic = Traffic(site, seed, has_surges=True)
        faults = Faults(site, brokers, traffic, seed)
        faults.settle()
        traffic.callers = Callers(site, traffic, faults.workers["gateway"], seed)
        traffic.start()
        traffic.callers.start()
        for done, (kind, *arguments) in enumerate(steps, 1):
            started = time.monotonic()
            getattr(faults, kind)(*arguments)
            faults.settle()
            say(f"{done}/{len(steps)} {kind} {arguments or ''}: {time.monotonic() - started:.0f} s")
        outputs = checker.conclude(site, traffic, faults.workers["labeller"], faults.settle, say)
        kinds = ", ".join(
            f"{count} {kind}" for kind, count in Counter(kind for kind, *_ in steps).most_common()
        )
        say(
            f"\n{kinds}\n{len(traffic.records):,} transactions, {len(traffic.poison):,} poison records, "
            f"{len(traffic.labels):,} labels, {len(outputs.alerts):,} alerts, {len(traffic.surges)} surges"
        )
        last_replies = [replies[-1] for replies in traffic.replies.values()]
        fallbacks = sum(reply["fallback"] for reply in last_replies)
        corrections = sum(int(some.is_correction.sum()) for *_, some in outputs.logged)
        say(f"{len(last_replies):,} were asked at a gateway: {fallbacks:,} ended in a fallback")
        say(f"{corrections:,} decisions were corrected")
        assert 0 < fallbacks < len(last_replies)
        return checker.faults_in(outputs, traffic, site), faults.recoveries


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("--faults", 300), ("--local-faults", 200), ("--seed", 0)):
        parser.add_argument(flag, type=int, default=default)
    given = parser.parse_args()
    folder = tempfile.mkdtemp(prefix="faults-")
    print(f"The logs are in {folder}, which is kept if the run fails.")
    forked.is_always_used = True
    say = partial(print, flush=True)
    counts, recoveries, waits = {}, {}, {}
    if given.faults:
        waits, unsound = hand_over.measure(Path(folder))
        counts, recoveries = run(folder, plan(given.faults, given.seed), given.seed, say)
        counts["scores lost or doubled in a hand-over"] = unsound
    if given.local_faults:
        os.environ[few_trees.VARIABLE] = "1"  # so that training keeps up, in a server that lives for seconds
        on_one_machine = local.run(folder, given.local_faults, given.seed, say)
        counts |= {f"{name}, on one machine": count for name, count in on_one_machine.items()}
    for name, count in counts.items():
        print(f"{count:>8,.0f} {name}")
    for role, seconds in recoveries.items():
        print(
            f"{role}: ready again in {statistics.median(seconds):.1f} s (median), at most {max(seconds):.1f}"
        )
    for what, seconds in waits.items():
        rounds = ", ".join(f"{one:.2f}" for one in seconds)
        print(f"The longest wait for a decision {what}: {max(seconds):.2f} s (by round: {rounds})")
    if not any(counts.values()):
        shutil.rmtree(folder)
    return int(any(counts.values()))


if __name__ == "__main__":
    sys.exit(main())
