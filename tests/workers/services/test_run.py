"""`streamcs run`, and how a worker's process ends."""

import os
import re
import signal
import subprocess
from pathlib import Path

from streamcs_workers.services.run.together import roles_for
from streamcs_workers.settings import WorkerSettings
from tests.harness.deployment import TOKEN
from tests.harness.processes import children_of, get, is_running, program, wait_for

# Python runs this at the start of each process. Training then spins, with the interpreter's lock, for ever.
ENDLESS_TRAINING = """
import pathlib
from streamcs.learning.trainer import Trainer
def train(*_):
    pathlib.Path("training").touch()
    while True:
        pass
Trainer._train = train
"""


def payments_of(numbers):
    """With a base rate of 0.5, every tenth is an alert."""
    return [
        {"id": n, "time": 1_700_000_000 + n, "amount": 10 if n % 10 else 500, "card": f"c{n % 7}"}
        for n in numbers
    ]


def pid_of(run, role):
    return int(re.findall(rf"The {role} is process (\d+)", run.log)[-1])


def test_one_command_runs_all_six_workers_and_restarts_one_that_dies(deploy):
    site = deploy(partitions=0, entity=["card"], base_rate=0.5, maturity="1s", chunk_size=50, deadline="30s")
    source = f"{site.settings.prefix}.payments"
    site.cluster.admin.create_topics({source: {"num_partitions": 2, "replication_factor": 1}})
    run = site.start("run", "--source-topic", source, STREAMCS_GATEWAY_TOKEN=TOKEN).ready()
    assert f"Created {site.topics.transactions}" in run.log
    site.send(source, payments_of(range(50)), "id")
    run.reaches(5, "alerts_total", worker="scorer").reaches(50, "ledger_transactions", kind="transactions")
    run.reaches_at_least(1, "members_published_total", worker="trainer")
    assert run.post("/v1/transactions", *payments_of([50]))[1]["fallback"] is False
    assert run.metric("worker_up") == 6 and run.status("/healthz") == 200
    subprocess.run([program("promtool"), "check", "metrics"], input=run.exposition(), text=True, check=True)

    os.kill(pid_of(run, "labeller"), signal.SIGSTOP)
    assert get(f"http://127.0.0.1:{run.port}/healthz") == (503, "not ok: labeller: it does not answer\n")
    assert run.status("/readyz") == 200 and run.metric("worker_up", worker="labeller") == 0
    os.kill(pid_of(run, "labeller"), signal.SIGKILL)
    run.reaches(1, "worker_restarts_total", worker="labeller")
    run.reaches(51, "ledger_transactions", kind="transactions")
    assert run.metric("worker_restarts_total") == 1 and run.status("/healthz") == 200

    children = children_of(run.process.pid)
    run.kill()
    wait_for(lambda: not any(map(is_running, children)), "the workers to die with it", 5)


def test_no_labeller_starts_where_labelled_transactions_go_straight_to_the_trainer():
    assert roles_for(WorkerSettings(labelled_topic="ours")) == ["scorer", "trainer", "watcher"]
    for more in ({"entity": "card"}, {"labels_topic": "chargebacks"}):
        assert "labeller" in roles_for(WorkerSettings(labelled_topic="ours", **more))


def test_a_member_in_training_holds_up_neither_scoring_nor_a_stop(deploy, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(ENDLESS_TRAINING)
    site = deploy(entity=["card"], base_rate=0.5, chunk_size=50)
    run = site.start("run", PYTHONPATH=str(tmp_path)).ready()
    site.send(site.topics.transactions, payments_of(range(50)), "card")
    run.until((site.folder / "training").exists, "training to begin")
    site.send(site.topics.transactions, payments_of(range(50, 5000)), "card")
    run.reaches(5000, "transactions_total")
    assert run.metric("members_published_total") == 0 and run.status("/healthz") == 200

    children = children_of(run.process.pid)
    for pid in (run.process.pid, *children):  # as Ctrl-C does
        os.kill(pid, signal.SIGINT)
    assert run.process.wait(15) == 0
    assert run.log.count("Stopped.") == 5 and "ERROR" not in run.log and "Traceback" not in run.log
    wait_for(lambda: not any(map(is_running, children)), "every process to end", 5)


def test_it_stops_if_the_scorer_cannot_start_and_scores_on_if_the_labeller_cannot(deploy, tmp_path):
    site = deploy(base_rate=0.5)
    run = site.start("run", "--currency", "ccy")
    assert run.process.wait(90) == 2 and "set rates" in run.log and "Traceback" not in run.log

    (tmp_path / "file").touch()
    run = site.start("run", "--state-dir", tmp_path / "file").ready()
    run.reaches_at_least(1, "worker_restarts_total", worker="labeller")
    site.send(site.topics.transactions, payments_of(range(50)))
    run.reaches(5, "alerts_total").until(lambda: run.status("/healthz") == 503, "the health check to fail")
    assert "Cannot write to" in run.log


def test_a_worker_exits_with_0_whatever_its_other_threads_are_doing(deploy):
    # Arrow's threads call into Python here, which aborts or hangs an interpreter that is shutting down.
    busy = """
import io, threading, pyarrow.csv
def read_for_ever():
    while True:
        pyarrow.csv.read_csv(io.BytesIO(b"a,b\\n" + b"1,2\\n" * 1000))
threading.Thread(target=read_for_ever, daemon=True).start()
"""
    # A real interpreter is needed, and a PYTHONPATH makes the harness start one.
    deploy().start("scorer", patch=busy, PYTHONPATH=str(Path.cwd())).ready().stop()
