import gc
import random
import tracemalloc

from kafka import TopicPartition

from streamcs_workers.kafka.lookup import Lookup


def test_records_are_found_by_offset_unless_retention_has_deleted_them(deploy):
    site = deploy(partitions=1)
    topic = site.topics.alerts
    for start in range(0, 300, 10):  # so that a batch holds several
        site.cluster.send((topic, b"%d" % n) for n in range(start, start + 10))
    site.cluster.admin.delete_records({TopicPartition(topic, 0): 25})
    offsets = sorted({24, 25, 299, *random.Random(0).sample(range(300), 100)})
    found = [record and record.value for record in Lookup(site.cluster, topic).at(0, offsets)]
    assert found == [b"%d" % offset if offset >= 25 else None for offset in offsets]


def test_a_burst_of_look_ups_holds_only_the_answers_in_flight(deploy, request):
    site = deploy(partitions=1)
    site.cluster.send([(site.topics.alerts, bytes(60_000))])
    lookup = Lookup(site.cluster, site.topics.alerts)
    request.addfinalizer(gc.enable)
    request.addfinalizer(tracemalloc.stop)
    gc.disable()
    tracemalloc.start()  # a worker collects only between its steps
    assert sum(len(record.value) for record in lookup.at(0, [0] * 500)) == 30_000_000
    assert tracemalloc.get_traced_memory()[0] < 10_000_000
