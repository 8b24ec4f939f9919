"""Where the scorer's microseconds go: its real loop in this process, with a timer around each stage."""

import gc
import time
from collections import Counter
from contextlib import ExitStack
from unittest.mock import patch

from benchmarks.live import Live, deployed
from benchmarks.measuring import show
from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.featuriser import layout_of
from streamcs.features.velocity import Velocity
from streamcs.intake.intake import Intake
from streamcs.policy.prices import Prices
from streamcs.reading.files.json_records import RecordDecoder
from streamcs_workers.kafka.group import GroupMember
from streamcs_workers.memory import keep_freed_memory
from streamcs_workers.monitoring.health import Health
from streamcs_workers.monitoring.metrics import ScorerMetrics
from streamcs_workers.services.scorer.outputs import ScorerOutputs
from streamcs_workers.services.scorer.shared_topic import SharedTopic
from streamcs_workers.services.scorer.worker import ScorerLoop

# A stage's time leaves out that of the stages inside it.
STAGES = {
    "Fetching records": (GroupMember, "poll"),
    "JSON to columns": (RecordDecoder, "decode"),
    "Parsing and hashing": (Intake, "transactions"),
    "Velocity features": (Velocity, "observe"),
    "Sharing activity": (SharedTopic, "apply_through"),
    "Entity risk, learned and looked up": (EntityRisk, "look_up"),
    "The ensemble": (Ensemble, "probability"),
    "The policy and the decision log": (ScorerLoop, "_score"),
    "Alerts and their reasons": (ScorerOutputs, "publish"),
    "Metrics": (ScorerLoop, "_count"),
    "Commits, and the rest of the loop": (ScorerLoop, "step"),
}


def stages(dataset):
    rows = [(name, f"{seconds * 1e6:.1f}") for name, seconds in scorers_seconds(dataset).items()]
    show(f"The scorer on {dataset.name}", ("Stage", "µs of CPU a record"), rows)
    return {}


def scorers_seconds(dataset):
    """For each record, by stage."""
    with deployed(dataset) as site, ExitStack() as timers:
        keep_freed_memory()  # as a worker does
        live, health = Live(dataset, site), Health(600)
        loop = ScorerLoop(
            site.cluster, health, ScorerMetrics(layout_of(site.schema), Prices.of(site.settings))
        )
        while health.not_ready:
            loop.step()
        rows, messages = live.take(count := min(live.left, 300_000))
        live.send_evidence(rows)
        live.send(messages)
        ends, seconds, inside = live.ends(), Counter(), [None]
        for name, (owner, method) in STAGES.items():
            timers.enter_context(
                patch.object(owner, method, _timed(getattr(owner, method), name, seconds, inside))
            )
        gc.disable()  # this process holds the whole data set, which a worker does not
        started = time.process_time()
        while [partition.offset for partition in loop.owned.values()] != ends:
            loop.step()
        total = time.process_time() - started
        gc.enable()
    spent = {name: seconds[name] for name in STAGES}
    spent |= {"The client's network threads": total - sum(spent.values()), "All": total}
    return {name: value / count for name, value in spent.items()}


def _timed(method, name, seconds, inside):
    def timed(*arguments, **keywords):
        started = time.thread_time()
        inside.append(name)
        result = method(*arguments, **keywords)
        took = time.thread_time() - started
        seconds[inside.pop()] += took
        seconds[inside[-1]] -= took
        return result

    return timed
