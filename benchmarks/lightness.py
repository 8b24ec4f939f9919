"""What users meet every day, beside the last release: one payment, a command's start, and an idle `run`."""

import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from benchmarks.live import PARTITIONS
from benchmarks.measuring import ratio, show, spread
from streamcs.simulator import COLUMNS, simulate
from tests.harness.broker import any_broker
from tests.harness.deployment import TOKEN, Deployment
from tests.harness.processes import (
    children_of,
    cpu_seconds,
    environment,
    free_port,
    get,
    proportional_megabytes,
    streamcs,
)
from tests.harness.release import installed

RELEASE = "7fe26f7"
ROUNDS = 3
PAST = 20_000  # payments, which are enough for a few members
PAYMENTS_TIMED = 200
SECONDS_TO_SETTLE = 12  # a console hurries for its first ten
SECONDS_IDLE = 10
_TIMES_PAYMENTS = """
import json, sys, time
import pandas as pd
import streamcs

detector = streamcs.Detector.load("past.state", hash_key="benchmark")
takes_dicts = sys.argv[1] == "ours"
payments = json.load(sys.stdin)
for number, payment in enumerate(payments):
    if number == len(payments) // 2:
        started = time.process_time()
    detector.score(payment if takes_dicts else pd.DataFrame([payment]))
print((time.process_time() - started) / (len(payments) // 2))
"""


class Side:
    """Today's code or the release, with a folder of its own that holds the same past payments."""

    def __init__(self, name, scratch, past):
        self.name = name
        self.variables = {"PYTHONDONTWRITEBYTECODE": "", "STREAMCS_HASH_KEY": "benchmark"}
        if name == "release":
            self.variables["PYTHONPATH"] = installed(RELEASE)
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.past = self.folder / "past.csv"
        past.to_csv(self.past, index=False)

    def output_of(self, command, **options):
        variables = environment(**self.variables)
        done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, **options)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def seconds_for(self, *arguments):
        """The CPU time of one command, from the interpreter's start to its end."""
        before = _seconds_of_ended_children()
        self.output_of(streamcs(*arguments))
        return _seconds_of_ended_children() - before

    def save_a_state(self):
        self.seconds_for("backtest", self.past, "--state", "past.state")

    @contextmanager
    def deployed(self, brokers):
        settings = COLUMNS | {"session_timeout": "10s", "hash_key": "benchmark"}
        with Deployment(brokers, self.folder, partitions=0, **settings) as site:
            site.run("topics", "create", "--partitions", PARTITIONS, **self.variables)
            site.run("seed", self.past, "--maturity", "7d", **self.variables)
            yield site

    @contextmanager
    def running(self, site):
        """The processes of `run --console` with a gateway, once every one of them is at work."""
        port = free_port()
        run = site.start(
            "run", "--console", "--console-port", port, STREAMCS_GATEWAY_TOKEN=TOKEN, **self.variables
        )
        run.until(lambda: _have_their_partitions(run.log), "the workers")
        run.until(lambda: get(f"http://127.0.0.1:{port}/sign-in")[0] == 200, "the console")
        run.ready().reaches(1, "trainer_active")
        yield _family_of(run.process.pid)
        run.stop()


def one_payment(scratch):
    """The release takes no dict, so it is given a DataFrame that is made of the dict."""
    sides, later = _sides(scratch)
    payments = later[: 2 * PAYMENTS_TIMED].drop(columns=COLUMNS["label"])
    as_json = payments.to_json(orient="records", date_format="iso").encode()
    for side in sides:
        side.save_a_state()

    def milliseconds(side):
        command = [sys.executable, "-c", _TIMES_PAYMENTS, side.name]
        return 1000 * json.loads(side.output_of(command, input=as_json))

    rounds = [[milliseconds(side) for side in sides] for _ in range(ROUNDS)]
    ratios = _compared("One payment through a Detector, in ms of CPU", {"Detector.score": rounds})
    return {"one_payment_vs_release": ratios["Detector.score"]}


def start(scratch):
    """`start_vs_release` is the worst of the commands."""
    sides, _ = _sides(scratch)
    commands = {
        "undo": ("undo", "--state", "past.state"),
        "init": ("init", "past.csv", "--output", "first.toml", "--force"),
        "explain": ("explain", "T000019000", "--state", "past.state"),
        "backtest": ("backtest", "past.csv"),
    }
    for side in sides:
        side.save_a_state()
        side.seconds_for("backtest", side.past, "--state", "past.state", "--force")  # a run to undo
    seconds = {}
    for name, arguments in commands.items():
        seconds[name] = [[side.seconds_for(*arguments) for side in sides] for _ in range(ROUNDS)]

    def seconds_until_ready(side, site):
        with side.running(site) as processes:
            return _seconds_of(processes)

    ours, release = sides
    with any_broker() as brokers, ours.deployed(brokers) as our_site, release.deployed(brokers) as its_site:
        seconds["run"] = [
            [seconds_until_ready(ours, our_site), seconds_until_ready(release, its_site)]
            for _ in range(ROUNDS - 1)
        ]
    ratios = _compared("Commands, in seconds of CPU", seconds)
    by_command = {f"start_vs_release_{name}": value for name, value in ratios.items()}
    return {"start_vs_release": max(ratios.values()), **by_command}


def idle(scratch):
    """The CPU of both is measured at once, under the same load. The memory of each is read while it runs
    alone, so that it shares no page of a library with the other."""
    (ours, release), _ = _sides(scratch)
    with (
        any_broker() as brokers,
        ours.deployed(brokers) as our_site,
        release.deployed(brokers) as its_site,
        ExitStack() as our_run,
    ):
        our_processes = our_run.enter_context(ours.running(our_site))
        time.sleep(SECONDS_TO_SETTLE)
        our_megabytes = _megabytes_of(our_processes)
        with release.running(its_site) as its_processes:
            time.sleep(SECONDS_TO_SETTLE)
            percents = [_percents_of_a_core(our_processes, its_processes) for _ in range(ROUNDS)]
            our_run.close()
            its_megabytes = _megabytes_of(its_processes)
    figures = {"CPU, in percent of a core": percents, "Memory, in MB": [[our_megabytes, its_megabytes]]}
    cpu, memory = _compared("streamcs run --console with a gateway, idle", figures).values()
    return {"idle_cpu_vs_release": cpu, "idle_memory_vs_release": memory}


def _sides(scratch):
    """Ours and the release's, and the payments that follow their past."""
    payments = simulate(days=22, per_day=1000)
    return [Side(name, scratch, payments[:PAST]) for name in ("ours", "release")], payments[PAST:]


def _compared(title, rounds_by_name):
    """Show the figures, and return their ratios. Each round has ours and then the release's."""
    ratios = {}
    rows = []
    for name, rounds in rounds_by_name.items():
        ours, release = zip(*rounds, strict=True)
        ratios[name] = ratio(ours, release)
        rows.append((name, spread(ours), spread(release), ratios[name]))
    show(title, ("", "Today", RELEASE, "Ratio"), rows)
    return ratios


def _have_their_partitions(log):
    """The release has no watcher."""
    started = re.findall(r"The (scorer|labeller|watcher) is process", log)
    return started and all(f"{role}: Owns partitions" in log for role in started)


def _percents_of_a_core(*families):
    started = time.monotonic()
    before = np.array([_seconds_of(processes) for processes in families])
    time.sleep(SECONDS_IDLE)
    after = np.array([_seconds_of(processes) for processes in families])
    return (100 * (after - before) / (time.monotonic() - started)).tolist()


def _seconds_of(processes):
    return sum(map(cpu_seconds, processes))


def _megabytes_of(processes):
    return sum(map(proportional_megabytes, processes))


def _family_of(pid):
    return [pid, *(descendant for child in children_of(pid) for descendant in _family_of(child))]


def _seconds_of_ended_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
