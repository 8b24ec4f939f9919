"""CPU a record of the whole scorer and of its peers, on the same records from a real broker."""

import signal
import time
from collections import defaultdict

import joblib
import lightgbm
import msgspec
from threadpoolctl import threadpool_limits

from benchmarks.kernel import size_of, sklearn_members
from benchmarks.live import Live, deployed
from benchmarks.measuring import ratio, show, spread
from benchmarks.peers import WARM_UP, PlainFeatures, TypedFeatures
from tests.harness.processes import cpu_seconds

ROUNDS = 3
MOST_PER_ROUND = 160_000
PEERS = {
    "bare": "kafka-python, only consuming",
    "confluent": "confluent-kafka, only consuming",
    "confluent_worker": "The confluent worker",
    "stateless": "The same, with no entity features",
    "plain": "The plain worker",
}


@threadpool_limits.wrap(1)  # OpenMP's threads spin when the cores are shared
def prepare_peers(live):
    """Train the peers' members, which have as many trees and leaves as the deployment's."""
    site = live.site
    past = slice(max(0, live.sent - 50_000), live.sent)
    records = live.records(past)
    fraud = live.dataset.run.fraud[past]
    ours = site.store.members(site.manifests()[-1]).values()
    frame = PlainFeatures(site.settings)(records)
    joblib.dump(sklearn_members(frame, fraud, ours), site.folder / "members.joblib")
    trees, leaves = size_of(ours)
    options = {"objective": "binary", "num_leaves": leaves, "min_data_in_leaf": 10, "lambda_l2": 0.3}
    values = [msgspec.json.encode(record) for record in records]
    boosters = {}
    for has_history in (False, True):
        data = lightgbm.Dataset(TypedFeatures(site.settings, has_history)(values), fraud)
        boosters[has_history] = [
            lightgbm.train(options | {"verbose": -1, "num_threads": 1}, data, trees)
        ] * len(ours)
    joblib.dump(boosters, site.folder / "boosters.joblib")


def throughput(dataset):
    with deployed(dataset) as site:
        live = Live(dataset, site)
        prepare_peers(live)
        micros = defaultdict(list)
        count = min(live.left // ROUNDS, MOST_PER_ROUND)
        for _ in range(ROUNDS):
            starts = live.ends()
            micros["The scorer"].append(score_backlog(live, count, ())[0])
            for peer, name in PEERS.items():
                micros[name].append(live.time_peer(peer, starts, count))
    rows = [(name, spread(times)) for name, times in micros.items()]
    show(f"{dataset.name}: {ROUNDS} rounds of {count:,} records", ("Worker", "µs of CPU a record"), rows)
    scorer, bare = micros["The scorer"], micros[PEERS["bare"]]
    return {
        "scorer_vs_bare_consumer": ratio(bare, scorer),
        "scorer_vs_confluent_worker": ratio(micros[PEERS["confluent_worker"]], scorer),
        "scorer_vs_stateless_worker": ratio(micros[PEERS["stateless"]], scorer),
        "scorer_vs_plain": ratio(micros[PEERS["plain"]], scorer),
        "confluent_vs_bare_consumer": ratio(bare, micros[PEERS["confluent"]]),
    }


def cost_of_reasons(dataset):
    """When one transaction in a hundred raises an alert."""
    with deployed(dataset) as site:
        live, seconds = Live(dataset, site), defaultdict(list)
        count, cost = min(live.left // (2 * ROUNDS), 60_000), live.cost_for(0.01)
        for reasons in [0, 3] * ROUNDS:
            seconds[reasons].append(score_backlog(live, count, ("--cost", cost, "--reasons", reasons))[0])
    return {"throughput_with_reasons": ratio(*seconds.values())}


def score_backlog(live, count, flags):
    """Its µs of CPU a record after the warm-up, and the share that raised an alert.

    The scorer sleeps while each backlog is sent, so that it works flat out, as the peers do.
    """
    scorer, warm_up = live.site.start("scorer", *flags).ready(), int(count * WARM_UP)
    for size in (warm_up, count - warm_up):
        rows, messages = live.take(size)
        scorer.process.send_signal(signal.SIGSTOP)
        live.send_evidence(rows)
        live.send(messages)
        started = cpu_seconds(scorer.process.pid)
        scorer.process.send_signal(signal.SIGCONT)
        scorer.until(live.is_scored, "the backlog to be scored")
        time.sleep(0.2)  # for any evidence that is left
        seconds = cpu_seconds(scorer.process.pid) - started
    alerts = scorer.metric("alerts_total")
    assert scorer.metric("transactions_total") == count and not scorer.metric("cold_start_transactions_total")
    scorer.stop()
    return seconds / size * 1e6, alerts / count
