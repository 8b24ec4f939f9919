"""Prices a draft of the rules on the decision log, with the probabilities that were logged."""

import heapq
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from streamcs.backtesting.draft_price import DraftPrice, PartitionBatch, price_draft
from streamcs.columns.compiled import Array
from streamcs.columns.units import NEVER, iso
from streamcs.engine.decision_log import fetched
from streamcs.intake.label_file import LabelFile
from streamcs.intake.label_reading import read_labels
from streamcs.progress import Progress
from streamcs.records.labels import Labels
from streamcs.records.standing_label import label_that_stands
from streamcs.rules.rulebook import Rulebook
from streamcs.schema import Schema
from streamcs.settings import Settings
from streamcs.store.state_file import StateFile

from ..errors import Failure
from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.reader import Reader
from ..messages.intake import TopicIntake
from ..rules.change_log import ChangeLog
from ..rules.editor import Editor
from ..services.loop.decision_log import DecisionReader
from ..timing import wall_time
from .latest_records import give_up


class _KnownLabels(NamedTuple):
    labels: LabelFile
    since: int  # no label from before this time is known


def try_on_log(
    editor: Editor, rulebook: Rulebook, labels: list[Path] | None, progress: Progress
) -> dict[str, Any]:
    """What `rules try --json` prints."""
    cluster = editor.cluster
    settings = cluster.settings
    schema = editor.schema
    if labels:
        known = _file_labels(labels, schema, settings, progress)
    else:
        known = _topic_labels(cluster, schema, progress)

    partitions = cluster.partitions(cluster.topics.decisions)
    logs = [
        _live_decisions(cluster, editor.features, partition, known.since) for partition in range(partitions)
    ]
    in_order = heapq.merge(*logs, key=lambda message: message.decisions.scored_at[0])
    price = price_draft(
        rulebook, settings, in_order, known.labels.verdicts, partitions=partitions, now=wall_time()
    )
    return _as_json(price, cluster.topics.decisions, progress)


def try_on_state(
    path: Path, editor: ChangeLog, rulebook: Rulebook, labels: list[Path] | None, progress: Progress
) -> dict[str, Any]:
    """The same for a state, by its own labels unless files of them are given."""
    state = StateFile(path).load({"hash_key": editor.settings.hash_key})

    def labels_of(ids: Array) -> Array:
        return label_that_stands(state.engine.labeller.cases.get(ids)["label"])

    known = (
        _file_labels(labels, state.schema, state.settings, progress).labels.verdicts if labels else labels_of
    )
    log = (PartitionBatch(0, fetched(piece)) for piece in state.engine.log.pieces)
    price = price_draft(rulebook, state.settings, log, known, partitions=1, now=editor.now())
    return _as_json(price, str(path), progress)


def _as_json(price: DraftPrice, source: str, progress: Progress) -> dict[str, Any]:
    if not price.transactions:
        raise Failure(f"{source} holds no decision to price. Try the draft on a file.")
    if price.immature:
        progress.warn(
            f"{price.immature:,} of the {price.transactions:,} transactions are not mature. Some fraud is "
            "yet to be reported, which makes a rule that alerts look worse, and one that passes better."
        )
    return {
        "transactions": price.transactions,
        "benefit": price.benefit,
        "benefit_without_rules": price.benefit_without_rules,
        "rules": price.rules,
    }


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
    labels = Labels.concat(batches)
    if not any(reader.starts()):
        return _KnownLabels(LabelFile(labels), since=-NEVER)
    since = int(labels.at.min())
    progress.warn(
        f"{reader.topic} has dropped its labels from before {iso(since)}, so earlier transactions "
        "are left out. To price them too, give --labels FILE."
    )
    return _KnownLabels(LabelFile(labels), since)
