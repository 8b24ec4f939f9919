"""Compares what the workers committed with what went in. It reads the topics with read_committed."""

from collections import Counter, defaultdict
from decimal import Decimal

import numpy as np

from streamcs.columns.batches import Evidence
from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.featuriser import layout_of
from streamcs.scoring.scorer import Scorer
from workers.kafka.records import Records
from workers.messages.intake import Intake
from workers.messages.stored_batches import EVIDENCE, EXAMPLES


def lost_and_doubled(deployment, ids):
    logged = deployment.decisions()
    decided = Counter(logged.id.to_pylist())
    alerted = Counter(alert["id"] for alert in deployment.messages(deployment.topics.alerts))
    return {
        "transactions lost": len(set(ids) - decided.keys()),
        "decisions doubled": decided.total() - len(decided),
        "alerts lost": len(set(logged[logged.alert].id.to_pylist()) - alerted.keys()),
        "alerts doubled": alerted.total() - len(alerted),
    }


def independent_benefit(deployment, frauds):
    """From the alert topic and `frauds`, which maps each id that ends up a fraud to its amount."""
    alerted = {alert["id"] for alert in deployment.messages(deployment.topics.alerts)}
    recovered = sum(Decimal(str(frauds[id])) for id in alerted & frauds.keys())
    return float(recovered - Decimal(str(deployment.settings.cost)) * len(alerted))


def ledgers_shown(labellers):
    """One for each partition, unless a labeller has yet to learn that it lost some."""
    return sum(labeller.exposition().count("streamcs_labels_read{") for labeller in labellers)


def ledger_benefit(labellers):
    def total(account):
        return sum(labeller.metric("ledger_money", account=account) for labeller in labellers)

    return total("recovered") - total("reversed") - total("cost")


def unlike_the_library(deployment):
    """How many logged decisions differ, in a feature, P or the outcome, from an undisturbed library run.

    That run reads the input topic, and takes each batch's ensemble and evidence offset from the log.
    """
    schema, settings, topics = deployment.schema, deployment.settings, deployment.topics
    inputs = defaultdict(list)
    for record in deployment.read(topics.transactions):
        inputs[record.partition].append(record)
    evidence = [
        (record.offset, EVIDENCE.unpack(record.value, schema)[1])
        for record in deployment.read(topics.evidence)
    ]
    ensembles = {"base-rate": Ensemble({}, layout_of(schema), "", settings.base_rate)}
    for manifest in deployment.manifests():
        ensembles[manifest.version] = Ensemble(
            deployment.store.members(manifest), layout_of(schema), manifest.version
        )
    logged, different = deployment.logged(), 0
    for partition, records in inputs.items():
        rows, _ = Intake(schema, settings, None).transactions(Records.of_client(records))
        scorer, learned = (
            Scorer(schema, settings, partition, deployment.cluster.partitions(topics.transactions)),
            None,
        )
        for stamp, decisions in (batch[1:] for batch in logged if batch[0] == partition):
            if learned is None or stamp.evidence_offset < learned:  # a new owner can be behind the last
                risk, learned = EntityRisk(schema, settings.time_to_mature), 0
            if news := [batch for offset, batch in evidence if learned <= offset < stamp.evidence_offset]:
                risk.learn(Evidence.concat(news))
            learned = stamp.evidence_offset
            expected = scorer.score(
                rows[: len(decisions)], ensembles[stamp.ensemble], risk, decisions.scored_at
            )
            rows = rows[len(decisions) :]
            if len(expected) != len(decisions):
                different += len(decisions)
                continue
            same = (expected.numbers == decisions.numbers) | (
                np.isnan(expected.numbers) & np.isnan(decisions.numbers)
            )
            same = same.all(axis=1) & (expected.categories == decisions.categories).all(axis=1)
            same &= (expected.probability == decisions.probability) & (expected.outcome == decisions.outcome)
            different += int((~same).sum())
    return different


def chunk_faults(deployment):
    """Each manifest's offsets must stand after exactly the rows of its chunks: no gap, and no overlap."""
    settings = deployment.settings
    batches = [
        (record.offset, EXAMPLES.unpack(record.value, deployment.schema)[1].is_row)
        for record in deployment.read(deployment.topics.labelled)
    ]
    is_row = np.concatenate([rows for _, rows in batches])
    faults, chunks = 0, 0
    for manifest in deployment.manifests():
        ((offset, used),) = manifest.offsets
        before = sum(len(rows) for at, rows in batches if at < offset) + used
        faults += before != manifest.rows or manifest.chunks not in (chunks, chunks + 1)
        if manifest.chunks > chunks:
            faults += int(is_row[:before].sum()) != manifest.chunks * settings.rows_per_chunk
        faults += len(manifest.members) > settings.members_kept
        chunks = manifest.chunks
    return faults + (chunks != int(is_row.sum()) // settings.rows_per_chunk), int(is_row.sum())


def frauds_mistaught(deployment, frauds):
    """How many ids the trainer's last word on differs from `frauds`, the ids that end up as such."""
    taught = {}
    for record in deployment.read(deployment.topics.labelled):
        examples = EXAMPLES.unpack(record.value, deployment.schema)[1]
        taught |= zip(examples.id_hash.tolist(), examples.fraud.tolist(), strict=True)
    return len({id for id, fraud in taught.items() if fraud} ^ set(map(deployment.schema.hasher.one, frauds)))
