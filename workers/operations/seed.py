"""Starts a deployment from the past: trained members, warm entities, and no alert for what has been.

Every check is made, and all the learning is done, before anything is written or deleted.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from streamcs.errors import InputError
from streamcs.features.featuriser import layout_of
from streamcs.intake.hash_key import with_new_key
from streamcs.progress import Progress
from streamcs.reading.files.source import Data
from streamcs.rules.changes import RuleChange
from streamcs.schema import Schema

from ..errors import Failure
from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.group import GroupOffsets, count_members
from ..kafka.provisioning import create_topics, missing_topics
from ..kafka.reader import Reader
from ..kafka.topic_checks import topic_problems
from ..messages.intake import TopicIntake
from ..models.store import Store
from ..rules.editor import Editor
from ..rules.parts import messages_of
from . import start_over
from .latest_records import give_up
from .seed_learning import Learned, learn_from_files, learn_from_state
from .seed_writing import SeedWriter


class Past(NamedTuple):
    """What to learn from: files of transactions, perhaps with labels apart, or else a saved state."""

    files: Data
    labels: "Data | None"
    state: Path | None


class Seeded(NamedTuple):
    transactions: int
    members: int
    pending: int  # the transactions that are not yet mature


def seed(
    cluster: Cluster, past: Past, progress: Progress, *, after_group: str | None, starts_over: bool
) -> Seeded:
    """Scoring will begin with the next transaction to arrive, or where `after_group` stopped."""
    if not starts_over:
        _check_is_unused(cluster)
    _check_workers_are_stopped(cluster)
    _check_workers_could_start(cluster)
    input_offsets = _input_offsets(cluster, after_group)

    learned = _learn(cluster, past, progress, starts_over)
    cluster.settings = replace(cluster.settings, hash_key=learned.engine.settings.hash_key)
    _check_workers_are_stopped(cluster)  # again, since learning takes a while

    lists_offset = start_over.start_over(cluster) if starts_over else None
    with Cluster(cluster.settings) as fresh:  # whose clients remember no deleted topic
        created = create_topics(fresh)
        if created:
            progress.note(f"Created {', '.join(created)}.")
        features = FeatureSets(fresh, finds_key=False)
        if features.layout != layout_of(learned.engine.schema):
            raise Failure("Workers have run here with other features. Seed with --start-over.")
        input_offsets = input_offsets or Reader(fresh, fresh.topics.incoming).starts()
        _publish_rules(fresh, learned.rule_changes, progress)
        SeedWriter(fresh, features, learned.engine).write(input_offsets, lists_offset)
    return Seeded(learned.transactions, len(learned.engine.trainer.members), len(learned.engine.pending))


def _publish_rules(cluster: Cluster, history: Sequence[RuleChange], progress: Progress) -> None:
    """A state's rules and lists come with it, unless some have been published here first."""
    if history and Editor(cluster).changes():
        progress.warn(f"{cluster.topics.rules} has rules or lists already, so the state's are left behind.")
    else:
        cluster.send(message for change in history for message in messages_of(change, cluster.topics.rules))


def _check_is_unused(cluster: Cluster) -> None:
    topics = cluster.topics
    is_used = cluster.has(topics.decisions) and any(Reader(cluster, topics.decisions).ends())
    if not is_used and cluster.has(topics.models):
        store = Store(cluster)
        store.refresh()
        is_used = store.catalog.latest(cluster.settings.site) is not None
    if is_used:
        raise Failure(
            f"The prefix {cluster.settings.prefix!r} is already in use. Seed a new one, or add --start-over "
            "to delete what this one has learned and booked."
        )


def _check_workers_are_stopped(cluster: Cluster) -> None:
    running = [group for group in start_over.group_ids(cluster) if count_members(cluster, group)]
    if running:
        raise Failure(
            f"Workers are running in {', '.join(running)}. Stop them first. One that was killed stays in "
            "its group until its session_timeout has passed."
        )


def _check_workers_could_start(cluster: Cluster) -> None:
    """Refuse now the settings and topics that a worker would refuse later."""
    TopicIntake(Schema.of(cluster.settings), cluster.settings, give_up, cluster.settings.pass_through)
    missing_topics(cluster)
    problems = list(topic_problems(cluster, may_be_missing=True))
    if problems:
        raise Failure("\n  ".join(["Nothing was seeded, because of these topics:", *problems]))


def _input_offsets(cluster: Cluster, after_group: str | None) -> list[int] | None:
    """Where scoring will begin in the user's topic, or None if that topic is yet to be created."""
    topic = cluster.topics.incoming
    if after_group is None:
        return Reader(cluster, topic).ends() if cluster.has(topic) else None
    offsets = GroupOffsets(cluster, after_group, topic).get()
    if None in offsets:
        raise InputError(f"The group {after_group!r} has no offset for some partition of {topic}.")
    return [offset or 0 for offset in offsets]


def _learn(cluster: Cluster, past: Past, progress: Progress, starts_over: bool) -> Learned:
    if past.state:
        return learn_from_state(past.state, cluster.settings, progress)
    if starts_over or not cluster.has(cluster.topics.checkpoints):
        cluster.settings = with_new_key(cluster.settings, progress)
        schema = Schema.of(cluster.settings)
    else:  # a worker or a list may have settled the key already
        schema = FeatureSets(cluster).schema
    return learn_from_files(past.files, past.labels, schema, cluster.settings, progress)
