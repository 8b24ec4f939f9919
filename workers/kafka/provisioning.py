"""Says which settings each topic needs, and creates the topics that are missing."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from kafka.errors import PolicyViolationError, TopicAlreadyExistsError, for_code

from ..errors import Failure
from ..settings import WorkerSettings
from .cluster import TIMEOUT_MS, Cluster
from .topic_names import Topics

DEFAULT_PARTITIONS = 6
REPLICAS = 3
IN_SYNC_REPLICAS = 2
FOREVER = timedelta.max
_SPARE_TIME = timedelta(days=7)
# The lag gives a reader time to fetch a blob that has just been replaced.
_BLOB_COMPACTION = {"min.compaction.lag.ms": "3600000", "segment.ms": "3600000"}
_CHECKPOINT_COMPACTION = {"segment.ms": "600000", "delete.retention.ms": "600000"}  # each commit replaces one
# A managed cluster may keep these to itself. If it refuses a topic, they are left out, a set at a time.
_OPTIONAL_CONFIGS = ({*_BLOB_COMPACTION, *_CHECKPOINT_COMPACTION}, {"min.insync.replicas"})

Definition = dict[str, Any]  # a topic, as the admin client's `create_topics` takes it


class Needs(NamedTuple):
    """What the workers need of one topic."""

    partitions: int
    is_exact: bool = False  # whether another number of partitions is wrong
    retention: timedelta | None = None  # None leaves it to the broker
    compaction: Mapping[str, str] | None = None
    is_input: bool = False  # whether the user's own producers write it

    @property
    def configs(self) -> dict[str, str]:
        if self.compaction:
            return {"cleanup.policy": "compact", **self.compaction}
        if not self.retention:
            return {"cleanup.policy": "delete"}
        milliseconds = -1 if self.retention == FOREVER else int(self.retention.total_seconds() * 1000)
        return {"cleanup.policy": "delete", "retention.ms": str(milliseconds), "retention.bytes": "-1"}


def log_retention(settings: WorkerSettings) -> timedelta:
    """How long the decision log is kept. A late label becomes an example with the features logged there."""
    if settings.recipe.learns_before_maturity:
        return settings.label_horizon + _SPARE_TIME
    return settings.time_to_mature + _SPARE_TIME


def needs(settings: WorkerSettings, partitions: int) -> dict[str, Needs]:
    """Each topic's needs, by its name, where the transactions topic has this many partitions."""
    topics = Topics.of(settings)
    retention = log_retention(settings)
    by_topic = {
        topics.transactions: Needs(partitions, is_input=not topics.source),
        topics.labels: Needs(1, is_input=True),
        topics.labelled: Needs(1),
        topics.alerts: Needs(1),
        topics.models: Needs(2, is_exact=True, compaction=_BLOB_COMPACTION),
        topics.decisions: Needs(partitions, is_exact=True, retention=retention),
        topics.evidence: Needs(1, is_exact=True, retention=retention),
        topics.activity: Needs(1, is_exact=True, retention=retention),
        topics.rules: Needs(1, is_exact=True, retention=FOREVER),
        topics.lists: Needs(1, is_exact=True, is_input=True),
        topics.answers: Needs(1, is_exact=True),
        topics.findings: Needs(1, is_exact=True, retention=retention),
        topics.incidents: Needs(1, is_exact=True, compaction=_BLOB_COMPACTION),
        topics.processor_events: Needs(1, is_exact=True, retention=retention),
        topics.state: Needs(1, compaction=_BLOB_COMPACTION),
        topics.checkpoints: Needs(3, is_exact=True, compaction=_CHECKPOINT_COMPACTION),
        topics.dead_letters: Needs(1, retention=settings.time_to_mature + _SPARE_TIME),
    }
    if settings.budget:
        by_topic[topics.budget] = Needs(1, is_exact=True, retention=retention)
    if topics.scores:
        by_topic[topics.scores] = Needs(partitions)
    return by_topic


def definitions(settings: WorkerSettings, partitions: int, replicas: int | None) -> dict[str, Definition]:
    replicas = replicas or REPLICAS
    durability = {}
    if replicas > IN_SYNC_REPLICAS:
        durability["min.insync.replicas"] = str(IN_SYNC_REPLICAS)
    return {
        name: {
            "num_partitions": need.partitions,
            "replication_factor": replicas,
            "configs": need.configs | durability,
        }
        for name, need in needs(settings, partitions).items()
    }


def as_command(name: str, definition: Definition) -> str:
    """The command of Kafka's own tool that creates this topic."""
    configs = "".join(f" --config {key}={value}" for key, value in definition["configs"].items())
    return (
        f'kafka-topics.sh --bootstrap-server "$BROKERS" --create --if-not-exists --topic {name} '
        f"--partitions {definition['num_partitions']} --replication-factor "
        f"{definition['replication_factor']}{configs}"
    )


def create_topics(
    cluster: Cluster, partitions: int = DEFAULT_PARTITIONS, replicas: int | None = None
) -> list[str]:
    """Create the topics that are missing, and return their names."""
    missing = missing_topics(cluster, partitions, replicas)
    if missing:
        answers = cluster.admin.create_topics(missing, raise_errors=False)["topics"]
        refusals = _refusals(answers)
        if refusals:
            raise Failure(_explain(refusals))
        cluster.admin.wait_for_topics(list(missing), TIMEOUT_MS)
    return list(missing)


def missing_topics(
    cluster: Cluster, partitions: int = DEFAULT_PARTITIONS, replicas: int | None = None
) -> dict[str, Definition]:
    """The missing topics, in a form that the cluster has agreed to. Nothing is created.

    An existing transactions topic decides the number of partitions.
    """
    existing = set(cluster.admin.list_topics())
    if cluster.topics.transactions in existing:
        partitions = cluster.partitions(cluster.topics.transactions)
    wanted = definitions(cluster.settings, partitions, replicas or possible_replicas(cluster))
    missing = {name: definition for name, definition in wanted.items() if name not in existing}
    refusals = _validate(cluster, missing)
    for optional in _OPTIONAL_CONFIGS:
        for name in refusals:
            configs = missing[name]["configs"]
            missing[name]["configs"] = {key: configs[key] for key in configs if key not in optional}
        refusals = _validate(cluster, {name: missing[name] for name in refusals})
    if refusals:
        raise Failure(_explain(refusals))
    return missing


def possible_replicas(cluster: Cluster) -> int:
    """Three, or the number of brokers if there are fewer."""
    listed = cluster.admin.describe_cluster()["brokers"]
    # Before Kafka 4 a broker that is down is not listed, so those that hold a replica count too.
    holders = set()
    for topic in cluster.admin.describe_topics():
        for partition in topic["partitions"]:
            holders.update(partition["replica_nodes"])
    return min(REPLICAS, max(len(listed), len(holders)))


class _Refusal(NamedTuple):
    error: type[Exception]
    message: str


def _validate(cluster: Cluster, topics: dict[str, Definition]) -> dict[str, _Refusal]:
    if not topics:
        return {}
    return _refusals(cluster.admin.create_topics(topics, validate_only=True, raise_errors=False)["topics"])


def _refusals(answers: list[dict[str, Any]]) -> dict[str, _Refusal]:
    """The refusals among the answers, by topic. A topic that another process has just created is none."""
    return {
        answer["name"]: _Refusal(for_code(answer["error_code"]), answer["error_message"])
        for answer in answers
        if answer["error_code"] not in (0, TopicAlreadyExistsError.errno)
    }


def _explain(refusals: dict[str, _Refusal]) -> str:
    is_policy = any(refusal.error is PolicyViolationError for refusal in refusals.values())
    who = "The cluster's policy" if is_policy else "The cluster"
    lines = [f"{who} refuses to create these topics:"]
    lines += [f"  {name}: {error.__name__}: {message}" for name, (error, message) in refusals.items()]
    lines.append(
        "See `streamcs topics create --help`. With --print, it gives definitions to adapt or to hand on."
    )
    return "\n".join(lines)
