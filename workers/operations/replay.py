"""Feeds a file of past transactions, and their labels, to the topics."""

from collections.abc import Iterator

from streamcs.errors import InputError
from streamcs.intake.history import History
from streamcs.intake.label_file import LabelFile
from streamcs.progress import Progress
from streamcs.reading.derived import Derivations
from streamcs.reading.files.source import Data
from streamcs.records.decisions import Decisions

from ..feature_sets import FeatureSets
from ..kafka.cluster import Cluster
from ..kafka.reader import Reader
from ..messages.stored_batches import DECISIONS
from .feeder import Feeder


def replay(
    cluster: Cluster, data: Data, labels: "Data | None", rate: float, send_labels: str, progress: Progress
) -> Feeder:
    """`labels` may also name transactions that the deployment has decided on already, such as seeded ones."""
    if labels is not None and send_labels == "labelled":
        raise InputError("Labels from a file of their own go through the labeller: use --send-labels all.")
    features = FeatureSets(cluster)  # which settles the hash_key
    has_own_labels = send_labels != "none" and labels is None
    with History(data, cluster.settings, progress, labelled=has_own_labels) as history:
        feeder = Feeder(cluster, history.settings, rate, send_labels)
        _load_for_sending(history)
        label_file = None
        if labels is not None:
            label_file = LabelFile.beside(
                history, labels, cluster.settings, progress, _logged(cluster, features)
            )
            _queue_earlier_labels(label_file, history, feeder)
        for batch in history:
            a_seconds_worth = max(1, int(rate)) if rate else len(batch)
            for rows in batch.pieces(a_seconds_worth):
                feeder.send(label_file.applied_to(rows) if label_file else rows)
                progress.advance("Sending", feeder.transactions, len(history))
        feeder.send_labels()
        return feeder


def _load_for_sending(history: History) -> None:
    """Keeps every field that is known when a transaction happens."""
    schema = history.schema
    known_only_later = (history.settings.label, history.settings.label_time)
    fields = tuple(name for name in history.sample.fields if name not in known_only_later)
    # Numbers go as JSON numbers, unless their spelling matters, as it does in a key or a currency's sign.
    in_entities = (name for entity in schema.entities for name in entity)
    as_written = {*Derivations(history.settings).sources(in_entities), *schema.ages}
    if history.settings.rates and not history.settings.currency:
        as_written.add(schema.amount)
    history.load(fields, numeric=tuple({schema.amount, *schema.numbers}.intersection(fields) - as_written))


def _logged(cluster: Cluster, features: FeatureSets) -> Iterator[Decisions]:
    for records in Reader(cluster, cluster.topics.decisions).read_all():
        for record in records:
            _, decisions = DECISIONS.unpack(record.value, features.schema, features.find)
            yield decisions


def _queue_earlier_labels(label_file: LabelFile, history: History, feeder: Feeder) -> None:
    """Those whose transactions are not among the ones to be sent."""
    for batch in history:
        label_file.verdicts(batch.id_hash)
    labels = label_file.labels[~label_file.is_used]
    ids = label_file.ids_of(labels)
    for id, label, due in zip(ids, labels.label.tolist(), labels.at.tolist(), strict=True):
        feeder.queue_label(id, label, due)
