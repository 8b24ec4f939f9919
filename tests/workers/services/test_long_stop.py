"""What a worker needs outlasts its group's offsets, compaction, and a trainer's memory being saved rarely."""

import time

import pytest
from kafka import TopicPartition
from kafka.admin import OffsetSpec

from streamcs.features.featuriser import layout_of
from streamcs.learning.trainer import Trainer
from streamcs.simulator import COLUMNS
from streamcs_workers.kafka.cluster import abandon
from streamcs_workers.kafka.reader import Reader
from streamcs_workers.messages.stored_batches import EXAMPLES
from streamcs_workers.services.loop.checkpoints import SNAPSHOT
from tests.faults import audit
from tests.faults.traffic import Traffic
from tests.harness.processes import wait_for


def test_deleted_offsets_expired_labels_and_lost_files_lose_nothing(deploy):
    site = deploy(**COLUMNS, chunk_size=1000, maturity="1s", base_rate=0.2, cases_in_memory=200)
    admin = site.cluster.admin
    traffic = Traffic(site, seed=1)
    roles = ("scorer", "labeller", "trainer")

    def work_off(count, *flags):
        scorer, labeller, trainer = (site.start(role, *flags) for role in roles)
        traffic.send(count)
        traffic.stop()
        labeller.reaches(len(traffic.records), "ledger_transactions", kind="transactions")
        labeller.reaches(len(traffic.labels), "labels")
        trainer.until(lambda: audit.chunk_faults(site) == (0, len(traffic.records)), "every chunk")
        return scorer, labeller, trainer

    scorer, labeller, trainer = work_off(5000)
    # Each partition has dropped the labels that the other claimed, by the time that it is saved.
    time.sleep(1)
    labeller.stop()
    scorer.kill()
    trainer.kill()
    saved = [record for record in site.read(site.topics.state) if record.value]
    snapshots = {
        one.key[:10]: SNAPSHOT.unpack(one.value)[1]
        for one in saved
        if one.key.count(b"/") == 3 and one.key.startswith(b"labeller")
    }
    assert [len(arrays["waiting_until"]) for arrays in snapshots.values()] == [0, 0]
    assert len({manifest.state for manifest in site.manifests() if manifest.chunks}) == 1

    groups = [f"{site.settings.prefix}.{role}" for role in roles[:2]]
    wait_for(
        lambda: admin.delete_groups(groups) and not any(admin.list_group_offsets(groups).values()),
        "no offsets",
    )
    ends = admin.list_partition_offsets({TopicPartition(site.topics.labels, 0): OffsetSpec.LATEST})
    admin.delete_records({place: end.offset for place, end in ends.items()})

    _, labeller, _ = work_off(2000, "--state-dir", site.folder / "elsewhere")
    frauds = {one["id"]: one["amount"] for one in traffic.records if one["id"] in traffic.frauds}
    assert "Fetched" in labeller.log and audit.unlike_the_library(site) == 0
    assert not any(audit.lost_and_doubled(site, [one["id"] for one in traffic.records]).values())
    assert audit.ledger_benefit([labeller]) == pytest.approx(
        audit.independent_benefit(site, frauds), abs=0.005
    )

    undisturbed = Trainer(layout_of(site.schema), site.settings)
    for _, examples in site.batches(site.topics.labelled, EXAMPLES):
        undisturbed.add(examples)
    members = site.store.members(site.manifests()[-1])
    assert [one.packed for one in members.values()] == [one.packed for one in undisturbed.members.values()]


def test_a_topic_is_read_past_the_empty_markers_that_compaction_leaves(deploy):
    site = deploy(partitions=0)
    topic = site.topics.checkpoints
    admin = site.cluster.admin
    eager = {
        "cleanup.policy": "compact",
        "segment.ms": "100",
        "delete.retention.ms": "0",
        "min.cleanable.dirty.ratio": "0",
    }
    admin.create_topics(
        {topic: {"num_partitions": 1, "replication_factor": 1, "configs": eager}}, wait_for_metadata=True
    )
    producer = site.cluster.new_producer(transactional_id=site.settings.prefix)
    site.callback(abandon, producer)
    producer.init_transactions()
    for value in (b"first", b"second"):
        producer.begin_transaction()
        producer.send(topic, value, b"key")
        producer.commit_transaction()
    reader = Reader(site.cluster, topic)
    for _ in range(12):  # the cleaner takes a pass for the records, and more for their markers
        site.send(topic, [b"last"])
        time.sleep(0.5)
        values = [record.value for records in reader.read_all() for record in records]
    assert set(values) == {b"last"}
