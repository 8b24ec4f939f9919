"""Checks the settings of the topics that exist. A setting that the broker does not report is not checked."""

from collections.abc import Iterator

from kafka.admin import ConfigResource

from .cluster import Cluster
from .provisioning import FOREVER, IN_SYNC_REPLICAS, Needs, needs, possible_replicas

_LARGEST_MESSAGE = 1_000_000


def topic_problems(cluster: Cluster, *, may_be_missing: bool = False) -> Iterator[str]:
    """A sentence for each topic that is missing, and for each setting with which records would be lost."""
    topics = cluster.topics
    existing = set(cluster.admin.list_topics())
    if topics.source and topics.source not in existing:
        yield f"The source_topic, {topics.source}, does not exist, or this user may not see it."
    partitions = cluster.partitions(topics.transactions) if topics.transactions in existing else 1
    for name, need in needs(cluster.settings, partitions).items():
        if name in existing:
            yield from _wrong_settings(cluster, name, need)
        elif not may_be_missing:
            yield f"{name} does not exist. Run: streamcs topics create"


def durability_problems(cluster: Cluster) -> Iterator[str]:
    """A sentence for each topic where the loss of one broker could lose records, or stop the workers."""
    wanted = possible_replicas(cluster)
    ours = needs(cluster.settings, partitions=1)
    for topic in cluster.admin.describe_topics():
        name = topic["name"]
        if name not in ours:
            continue
        replicas = min(len(partition["replica_nodes"]) for partition in topic["partitions"])
        if replicas < wanted:
            yield f"{name} has a replication factor of {replicas}, and needs {wanted}."
        elif replicas > IN_SYNC_REPLICAS:
            in_sync = int(_configs(cluster, name).get("min.insync.replicas", IN_SYNC_REPLICAS))
            if not IN_SYNC_REPLICAS <= in_sync < replicas:
                yield f"{name} has min.insync.replicas={in_sync}, and needs {IN_SYNC_REPLICAS}."


def _wrong_settings(cluster: Cluster, name: str, need: Needs) -> Iterator[str]:
    partitions = cluster.partitions(name)
    if need.is_exact and partitions != need.partitions:
        yield f"{name} has {partitions} partitions, and needs {need.partitions}."

    wanted = need.configs
    actual = {"max.message.bytes": str(_LARGEST_MESSAGE)} | wanted | _configs(cluster, name)

    def problem(key: str, needed: object) -> str:
        return f"{name} has {key}={actual[key]}, and needs {needed}."

    if actual["cleanup.policy"] != wanted["cleanup.policy"]:
        yield problem("cleanup.policy", wanted["cleanup.policy"])
    if need.retention:
        if 0 <= int(actual["retention.ms"]) < need.retention.total_seconds() * 1000:
            needed = -1 if need.retention == FOREVER else f"at least {wanted['retention.ms']}"
            yield problem("retention.ms", needed)
        if int(actual["retention.bytes"]) >= 0:
            yield problem("retention.bytes", -1)
    if not need.is_input and int(actual["max.message.bytes"]) < _LARGEST_MESSAGE:
        yield problem("max.message.bytes", _LARGEST_MESSAGE)


def _configs(cluster: Cluster, topic: str) -> dict[str, str]:
    """The topic's settings, as far as the broker reports them."""
    described = cluster.admin.describe_configs([ConfigResource("TOPIC", topic)], config_filter="all")
    entries = described.get("topic", {}).get(topic, {})
    return {key: entry["value"] for key, entry in entries.items() if entry["value"] is not None}
