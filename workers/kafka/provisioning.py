"""Creates the topics with the settings that each needs, and checks those that exist."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from kafka.admin import ConfigResource
from kafka.errors import PolicyViolationError, for_code

from ..errors import Failure
from ..settings import WorkerSettings
from .cluster import Cluster
from .topic_names import Topics

_SPARE, _FOREVER = timedelta(days=7), timedelta.max
_LARGEST_MESSAGE = 1_000_000
_REPLICAS, _IN_SYNC = 3, 2
# The lag gives a reader time to fetch a blob that has just been replaced.
_BLOBS = {"min.compaction.lag.ms": "3600000", "segment.ms": "3600000"}
_CHECKPOINTS = {"segment.ms": "600000", "delete.retention.ms": "600000"}  # every commit replaces one


class Needs(NamedTuple):
    partitions: int
    is_exact: bool = False  # whether another number of partitions is wrong
    retention: timedelta | None = None
    compaction: Mapping[str, str] | None = None
    is_input: bool = False

    @property
    def configs(self) -> dict[str, str]:
        if self.compaction:
            return {"cleanup.policy": "compact"} | dict(self.compaction)
        if not self.retention:
            return {"cleanup.policy": "delete"}
        milliseconds = "-1" if self.retention == _FOREVER else str(int(self.retention.total_seconds() * 1000))
        return {"cleanup.policy": "delete", "retention.ms": milliseconds, "retention.bytes": "-1"}


def log_retention(settings: WorkerSettings) -> timedelta:
    """A late label is taught with the features in the log."""
    return (
        settings.label_horizon if settings.recipe.learns_before_maturity else settings.time_to_mature
    ) + _SPARE


def needs(settings: WorkerSettings, partitions: int) -> dict[str, Needs]:
    topics, kept = Topics.of(settings), log_retention(settings)
    return {
        topics.transactions: Needs(partitions, is_input=not topics.source),
        topics.labels: Needs(1, is_input=True),
        topics.labelled: Needs(1),
        topics.alerts: Needs(1),
        topics.models: Needs(2, is_exact=True, compaction=_BLOBS),
        topics.decisions: Needs(partitions, is_exact=True, retention=kept),
        topics.evidence: Needs(1, is_exact=True, retention=kept),
        topics.activity: Needs(1, is_exact=True, retention=kept),
        topics.rules: Needs(1, is_exact=True, retention=_FOREVER),
        topics.lists: Needs(1, is_exact=True, is_input=True),
        topics.answers: Needs(1, is_exact=True),
        topics.state: Needs(1, compaction=_BLOBS),
        topics.checkpoints: Needs(3, is_exact=True, compaction=_CHECKPOINTS),
        topics.dead_letters: Needs(1, retention=settings.time_to_mature + _SPARE),
        **({topics.scores: Needs(partitions)} if topics.scores else {}),
    }


def definitions(settings: WorkerSettings, partitions: int, replicas: int | None) -> dict[str, dict[str, Any]]:
    replicas = replicas or _REPLICAS
    in_sync = {"min.insync.replicas": str(_IN_SYNC)} if replicas > _IN_SYNC else {}
    return {
        name: {
            "num_partitions": need.partitions,
            "replication_factor": replicas,
            "configs": need.configs | in_sync,
        }
        for name, need in needs(settings, partitions).items()
    }


def as_command(name: str, definition: Mapping[str, Any]) -> str:
    configs = "".join(f" --config {key}={value}" for key, value in definition["configs"].items())
    return (
        f'kafka-topics.sh --bootstrap-server "$BROKERS" --create --if-not-exists --topic {name} '
        f"--partitions {definition['num_partitions']} --replication-factor "
        f"{definition['replication_factor']}{configs}"
    )


def create_topics(cluster: Cluster, partitions: int, replicas: int | None) -> list[str]:
    """Create those that are missing. An existing transactions topic decides the number of partitions."""
    existing = set(cluster.admin.list_topics())
    if cluster.topics.transactions in existing:
        partitions = cluster.partitions(cluster.topics.transactions)
    wanted = definitions(cluster.settings, partitions, replicas or min(_REPLICAS, _brokers(cluster)))
    if missing := {name: one for name, one in wanted.items() if name not in existing}:
        answers = cluster.admin.create_topics(missing, validate_only=True, raise_errors=False)["topics"]
        if refused := [one for one in answers if one["error_code"]]:
            raise Failure(_refusal(refused))
        cluster.admin.create_topics(missing, wait_for_metadata=True)
    return list(missing)


def _refusal(answers: list[dict[str, Any]]) -> str:
    errors = {one["name"]: (for_code(one["error_code"]), one["error_message"]) for one in answers}
    by = "The cluster's policy" if PolicyViolationError in dict(errors.values()) else "The cluster"
    lines = "".join(f"\n  {name}: {error.__name__}: {why}" for name, (error, why) in errors.items())
    return (
        f"{by} refuses these topics, so none was created:{lines}\n"
        "See --replicas and --partitions. With --print, you get definitions to adapt or to hand on."
    )


def _brokers(cluster: Cluster) -> int:
    """Before Kafka 4 a broker that is down is not listed, so those that hold a replica count too."""
    partitions = (one for topic in cluster.admin.describe_topics() for one in topic["partitions"])
    holders = {broker for partition in partitions for broker in partition["replica_nodes"]}
    return max(len(holders), len(cluster.admin.describe_cluster()["brokers"]))


def durability_problems(cluster: Cluster) -> Iterator[str]:
    """Where the loss of one broker could lose committed records, or stop the workers."""
    wanted, ours = min(_REPLICAS, _brokers(cluster)), needs(cluster.settings, 1)
    for topic in cluster.admin.describe_topics():
        if (name := topic["name"]) not in ours:
            continue
        replicas = min(len(partition["replica_nodes"]) for partition in topic["partitions"])
        in_sync = int(_configs(cluster, name)["min.insync.replicas"])
        if replicas < wanted:
            yield f"{name} has a replication factor of {replicas}, and needs {wanted}."
        elif replicas > _IN_SYNC and not _IN_SYNC <= in_sync < replicas:
            yield f"{name} has min.insync.replicas={in_sync}, and needs {_IN_SYNC}."


def topic_problems(cluster: Cluster) -> Iterator[str]:
    existing = set(cluster.admin.list_topics())
    transactions = cluster.topics.transactions
    partitions = cluster.partitions(transactions) if transactions in existing else 1
    if (source := cluster.topics.source) and source not in existing:
        yield f"The source_topic, {source}, does not exist, or this user may not see it."
    for name, need in needs(cluster.settings, partitions).items():
        if name not in existing:
            yield f"{name} does not exist. Run: streamcs topics create"
            continue
        if need.is_exact and (found := cluster.partitions(name)) != need.partitions:
            yield f"{name} has {found} partitions, and needs {need.partitions}."
        configs = _configs(cluster, name)
        policy = need.configs["cleanup.policy"]
        if configs["cleanup.policy"] != policy:
            yield f"{name} has cleanup.policy={configs['cleanup.policy']}, and needs {policy}."
        if need.retention and 0 <= int(configs["retention.ms"]) < need.retention.total_seconds() * 1000:
            least = "at least " * (need.retention != _FOREVER) + need.configs["retention.ms"]
            yield f"{name} has retention.ms={configs['retention.ms']}, and needs {least}."
        if need.retention and int(configs["retention.bytes"]) >= 0:
            yield f"{name} has retention.bytes={configs['retention.bytes']}, and needs -1."
        if not need.is_input and (largest := int(configs["max.message.bytes"])) < _LARGEST_MESSAGE:
            yield f"{name} has max.message.bytes={largest}, and needs {_LARGEST_MESSAGE}."


def _configs(cluster: Cluster, topic: str) -> dict[str, str]:
    described = cluster.admin.describe_configs([ConfigResource("TOPIC", topic)], config_filter="all")
    return {key: entry["value"] for key, entry in described["topic"][topic].items()}
