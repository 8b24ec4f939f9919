"""Prices a draft of the rules on the decision log, with the probabilities that were logged."""

import heapq
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamcs.backtesting.rule_prices import PartitionBatch, RulePrices, in_turns
from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER, iso, micros
from streamcs.intake.label_file import LabelFile
from streamcs.intake.label_reading import read_labels
from streamcs.policy.hidden_labels import HiddenLabels
from streamcs.progress import Progress
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Label, Labels
from streamcs.records.verdicts import as_plain_labels
from streamcs.rules.lists import Entries
from streamcs.rules.rule_file import RuleFile
from streamcs.schema import Schema
from streamcs.settings import Settings

from ..errors import Failure
from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.reader import Reader
from ..messages.intake import TopicIntake
from ..rules.editor import Editor
from ..services.loop.decision_log import DecisionReader
from ..timing import wall_time
from .latest_records import give_up


class _KnownLabels(NamedTuple):
    labels: LabelFile
    since: int  # no label from before this time is known


def try_on_log(
    cluster: Cluster,
    draft: RuleFile,
    lists: dict[str, Entries],
    labels: list[Path] | None,
    progress: Progress,
) -> dict[str, Any]:
    """What `rules try --json` prints. `lists` stand in for the published ones of the same names."""
    editor = Editor(cluster)
    settings = cluster.settings
    schema = editor.features.schema
    rulebook = editor.rulebook_for_the_log(draft, lists)
    if labels:
        known = _file_labels(labels, schema, settings, progress)
    else:
        known = _topic_labels(cluster, schema, progress)

    partitions = cluster.partitions(cluster.topics.decisions)
    logs = [
        _live_decisions(cluster, editor.features, partition, known.since) for partition in range(partitions)
    ]
    in_order = heapq.merge(*logs, key=lambda message: message.decisions.scored_at[0])
    prices = RulePrices(rulebook, settings, partitions=partitions)
    mature_until = wall_time() - micros(settings.time_to_mature)
    priced = 0
    immature = 0
    for partition, decisions in in_turns(in_order, settings):
        label = without_hidden(known.labels.verdicts(decisions.id_hash), decisions, settings)
        prices.add(decisions, None, label, partition)
        priced += len(decisions)
        immature += int((decisions.scored_at > mature_until).sum())
    if not priced:
        raise Failure(f"{cluster.topics.decisions} holds no decision to price. Try the draft on a file.")
    if immature:
        progress.warn(
            f"{immature:,} of the {priced:,} transactions are not mature. Some fraud is yet to be reported, "
            "which makes a rule that alerts look worse, and one that passes better."
        )
    without_rules, with_rules, *_ = prices.benefits
    return {
        "transactions": priced,
        "benefit": with_rules,
        "benefit_without_rules": without_rules,
        "rules": prices.summary(),
    }


def without_hidden(label: Array, decisions: Decisions, settings: Settings) -> Array:
    """A payment that we stopped could bring no chargeback. Without a label it is unknown, and not priced."""
    hidden = HiddenLabels.of(settings)
    is_blocked = hidden.is_known_to_be_blocked(decisions.action, decisions.chance)
    is_hidden = (label == Label.NONE) & (is_blocked | hidden.would_stop(decisions))
    return np.where(is_hidden, np.int8(Label.UNKNOWN), label)


def _live_decisions(
    cluster: Cluster, features: FeatureSets, partition: int, since: int
) -> Iterator[PartitionBatch]:
    log = DecisionReader(cluster, features)
    for records in log.reader.read(partition, log.reader.starts()[partition], log.reader.ends()[partition]):
        for logged in map(log.unpack, records):
            if not logged.stamp.is_history and logged.decisions.scored_at[0] >= since:
                yield PartitionBatch(partition, logged.decisions)


def _file_labels(paths: list[Path], schema: Schema, settings: Settings, progress: Progress) -> _KnownLabels:
    with tempfile.TemporaryDirectory(prefix="streamcs-") as scratch:
        read = read_labels(paths, schema, settings, Path(scratch), progress)
    return _KnownLabels(LabelFile(read.labels), since=-NEVER)


def _topic_labels(cluster: Cluster, schema: Schema, progress: Progress) -> _KnownLabels:
    intake = TopicIntake(schema, cluster.settings, give_up)
    reader = Reader(cluster, cluster.topics.labels)
    batches = [intake.labels(records)[0] for records in reader.read_all()]
    if not sum(map(len, batches)):
        raise Failure(f"{reader.topic} holds no label. Give them with --labels FILE.")
    read = Labels.concat(batches)
    labels = as_plain_labels(read[~read.are_step_up_results])
    if not any(reader.starts()):
        return _KnownLabels(LabelFile(labels), since=-NEVER)
    since = int(labels.at.min())
    progress.warn(
        f"{reader.topic} has dropped its labels from before {iso(since)}, so earlier transactions "
        "are left out. To price them too, give --labels FILE."
    )
    return _KnownLabels(LabelFile(labels), since)
