"""Deletes what a deployment has learned and booked, so that its prefix can be seeded again."""

import time

import msgspec

from ..deployment_key import rules_have_key
from ..errors import Failure
from ..kafka.cluster import TIMEOUT_SECONDS, Cluster
from ..kafka.position_copies import PositionCopies
from ..kafka.provisioning import create_topics
from ..models.store import Store
from ..services.scorer.partition import ScorerCheckpoint


def group_ids(cluster: Cluster) -> list[str]:
    names = ["scorer", "labeller", "watcher", f"trainer.{cluster.settings.site}"]
    if cluster.topics.source:
        names.append("rekeyer")
    return [cluster.group_id(name) for name in names]


def start_over(cluster: Cluster) -> int | None:
    """Empty the deployment's own topics. Those that the user writes or reads are left alone.

    The rules and lists stay too, unless the hash key changes. If they stay, this returns how far the lists
    topic has been applied to them.
    """
    topics = cluster.topics
    doomed = [
        topics.decisions,
        topics.evidence,
        topics.activity,
        topics.budget,
        topics.answers,
        topics.findings,
        topics.incidents,
        topics.state,
        topics.checkpoints,
    ]
    lists_offset = None
    if rules_have_key(cluster, cluster.settings.hash_key):
        lists_offset = _lists_offset(cluster)
    else:
        doomed.append(topics.rules)

    existing = [topic for topic in cluster.admin.describe_topics(doomed) if topic["partitions"]]
    if existing:
        replicas = len(existing[0]["partitions"][0]["replica_nodes"])
        _delete(cluster, [topic["name"] for topic in existing])
        create_topics(cluster, replicas=replicas)
    cluster.admin.delete_groups(group_ids(cluster))
    if cluster.has(topics.models):
        store = Store(cluster)
        store.refresh()
        store.forget(cluster.settings.site)
    return lists_offset


def _lists_offset(cluster: Cluster) -> int | None:
    if not cluster.has(cluster.topics.checkpoints):
        return None
    positions = PositionCopies(cluster, "scorer", cluster.topics.transactions).read()
    if 0 not in positions:
        return None
    return msgspec.json.decode(positions[0].metadata, type=ScorerCheckpoint).lists_offset


def _delete(cluster: Cluster, topics: list[str]) -> None:
    cluster.admin.delete_topics(topics)
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while left := set(topics) & set(cluster.admin.list_topics()):
        if time.monotonic() > deadline:
            raise Failure(f"The cluster has yet to delete {', '.join(sorted(left))}. Try again.")
        time.sleep(0.1)
