"""CPU a record of the whole scorer and of its peers, on the same records from a real broker."""

import signal
import subprocess
import time
from collections import defaultdict

import joblib

from benchmarks.kernel import sklearn_members
from benchmarks.live import Live, deployed
from benchmarks.measuring import ratio, show, spread
from benchmarks.peers import PlainFeatures
from tests.harness.processes import cpu_seconds

ROUNDS = 5
PEERS = {
    "bare": "kafka-python, only consuming",
    "confluent": "confluent-kafka, only consuming",
    "plain": "The plain worker",
}


def throughput(dataset):
    with deployed(dataset) as site:
        live, micros, alerts = Live(dataset, site), defaultdict(list), defaultdict(list)
        past = slice(max(0, live.sent - 50_000), live.sent)
        frame = PlainFeatures(site.settings)(live.records(past))
        ours = site.store.members(site.manifests()[-1]).values()
        joblib.dump(sklearn_members(frame, dataset.run.fraud[past], ours), site.folder / "members.joblib")
        busy = ("--cost", live.cost_for(0.01))
        scorers = {"With reasons": busy, "Without reasons": (*busy, "--reasons", 0), "The scorer": ()}
        count = live.left // (ROUNDS * len(scorers))
        for _ in range(ROUNDS):
            for name, flags in scorers.items():
                starts = live.ends()
                seconds, raised = score_backlog(live, count, flags)
                micros[name].append(seconds / count * 1e6)
                alerts[name].append(100 * raised / count)
            for peer, name in PEERS.items():
                command, options = live.peer(peer, starts, count)
                micros[name].append(float(subprocess.check_output(command, **options)))
    rows = [
        (name, spread(times), spread(alerts[name]) if name in scorers else "")
        for name, times in micros.items()
    ]
    show(
        f"{dataset.name}: {ROUNDS} rounds of {count:,} records",
        ("Worker", "µs of CPU a record", "Alerts, %"),
        rows,
    )
    scorer, bare = micros["The scorer"], micros[PEERS["bare"]]
    return {
        "scorer_vs_bare_consumer": ratio(bare, scorer),
        "scorer_vs_plain": ratio(micros[PEERS["plain"]], scorer),
        "confluent_vs_bare_consumer": ratio(bare, micros[PEERS["confluent"]]),
        "throughput_with_reasons": ratio(micros["Without reasons"], micros["With reasons"]),
    }


def score_backlog(live, count, flags):
    """The scorer sleeps while its backlog is sent, so that it works flat out, as the peers do."""
    scorer = live.site.start("scorer", *flags).ready()
    rows, messages = live.take(count)
    scorer.process.send_signal(signal.SIGSTOP)
    live.send_evidence(rows)
    live.send(messages)
    started = cpu_seconds(scorer.process.pid)
    scorer.process.send_signal(signal.SIGCONT)
    scorer.until(live.is_scored, "the backlog to be scored")
    time.sleep(0.2)  # for any evidence that is left
    seconds, alerts = cpu_seconds(scorer.process.pid) - started, scorer.metric("alerts_total")
    assert scorer.metric("transactions_total") == count and not scorer.metric("cold_start_transactions_total")
    scorer.stop()
    return seconds, alerts
