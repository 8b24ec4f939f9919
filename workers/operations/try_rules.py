"""Prices a draft of the rules on the decision log, with the probabilities that were logged."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from streamcs.backtesting.rule_prices import RulePrices
from streamcs.columns.units import NEVER, iso, micros
from streamcs.errors import InputError, listed
from streamcs.intake.label_file import LabelFile
from streamcs.intake.label_reading import read_labels
from streamcs.progress import Progress
from streamcs.records.decisions import Decisions
from streamcs.records.labels import Labels
from streamcs.rules.lists import Entries
from streamcs.rules.rule_file import RuleFile

from ..errors import Failure
from ..kafka.cluster import Cluster
from ..kafka.reader import Reader
from ..messages.intake import Intake
from ..messages.stored_batches import DECISIONS
from ..rules.editor import Editor
from ..timing import wall_time
from .latest_records import give_up


def try_on_log(
    cluster: Cluster,
    draft: RuleFile,
    lists: dict[str, Entries],
    labels: list[Path] | None,
    progress: Progress,
) -> dict[str, Any]:
    """`lists` stand in for the published ones of the same names."""
    editor, settings = Editor(cluster), cluster.settings
    features, published = editor.features, editor.published.lists
    _date_entries(editor)
    for name, entries in lists.items():
        published.pop(name, None)
        published.change(name, entries)
    if (rulebook := editor.rulebook(draft)).fields_not_logged:
        raise InputError(
            f"The decision log does not keep {listed(rulebook.fields_not_logged)}. Try the draft on a file."
        )
    if labels:
        with tempfile.TemporaryDirectory(prefix="streamcs-") as scratch:
            known, since = (
                LabelFile(read_labels(labels, features.schema, settings, Path(scratch), progress)[0]),
                -NEVER,
            )
    else:
        known, since = _topic_labels(cluster, Intake(features.schema, settings, give_up), progress)
    log, ripe = Reader(cluster, cluster.topics.decisions), wall_time() - micros(settings.time_to_mature)
    prices, priced, young = RulePrices(rulebook, settings, partitions=log.partitions), 0, 0
    for records in log.read_all():
        logged = (DECISIONS.unpack(record.value, features.schema, features.find) for record in records)
        if live := [batch for stamp, batch in logged if not stamp.is_history and batch.scored_at[0] >= since]:
            decisions = Decisions.concat(live)
            prices.add(decisions, None, known.verdicts(decisions.id_hash), records.partition.item(0))
            priced, young = priced + len(decisions), young + int((decisions.scored_at > ripe).sum())
    if not priced:
        raise Failure(f"{log.topic} holds no decision to price. Try the draft on a file.")
    if young:
        progress.warn(
            f"{young:,} of the {priced:,} transactions are not mature. Some fraud is yet to be reported, "
            "which makes a rule that alerts look worse, and one that passes better."
        )
    without, benefit, *_ = prices.benefits
    return {
        "transactions": priced,
        "benefit": benefit,
        "benefit_without_rules": without,
        "rules": prices.summary(),
    }


def _date_entries(editor: Editor) -> None:
    """An entry holds from when it was published until it was removed, or a list would know the future."""
    lists = editor.published.lists
    lists.clear()
    for head, entries in editor.changes().values():
        if head.list is not None:
            entries = entries or Entries.none()
            before = lists.windows(head.list, entries.key)
            was_held = before["until"] > np.maximum(before["since"], head.at)
            since = np.where(was_held, before["since"], np.maximum(entries.since, head.at))
            lists.change(head.list, Entries(entries.key, since, np.maximum(entries.until, head.at)))


def _topic_labels(cluster: Cluster, intake: Intake, progress: Progress) -> tuple[LabelFile, int]:
    """With the time from which the topic has every label."""
    reader = Reader(cluster, cluster.topics.labels)
    batches = [intake.labels(records)[0] for records in reader.read_all()]
    if not sum(map(len, batches)):
        raise Failure(f"{reader.topic} holds no label. Give them with --labels FILE.")
    labels, since = Labels.concat(batches), -NEVER
    if any(reader.starts()):
        since = int(labels.at.min())
        progress.warn(
            f"{reader.topic} has dropped its labels from before {iso(since)}, so earlier transactions "
            "are left out. To price them too, give --labels FILE."
        )
    return LabelFile(labels), since
