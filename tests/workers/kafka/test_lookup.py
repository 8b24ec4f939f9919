import random

from kafka import TopicPartition

from workers.kafka.lookup import Lookup


def test_records_are_found_by_offset_unless_retention_has_deleted_them(deploy):
    site = deploy(partitions=1)
    topic = site.topics.alerts
    for start in range(0, 300, 10):  # so that a batch holds several
        site.cluster.send((topic, b"%d" % n) for n in range(start, start + 10))
    site.cluster.admin.delete_records({TopicPartition(topic, 0): 25})
    offsets = sorted({24, 25, 299, *random.Random(0).sample(range(300), 100)})
    found = [record and record.value for record in Lookup(site.cluster, topic).at(0, offsets)]
    assert found == [b"%d" % offset if offset >= 25 else None for offset in offsets]
