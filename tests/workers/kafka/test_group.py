import time

import pytest

from streamcs_workers.kafka.group import GroupMember, count_members
from tests.harness.broker import Broker
from tests.harness.deployment import Deployment
from tests.harness.processes import wait_for


def test_a_join_that_ends_between_two_polls_is_not_forgotten(deploy):
    site = deploy(partitions=1, kafka={"metadata_max_age_ms": 200})
    group = GroupMember(site.cluster, "scorer", site.topics.transactions)
    wait_for(lambda: group.poll(0.1) or group.assignment, "the first partition")
    coordinator = group.consumer._coordinator
    site.cluster.admin.create_partitions({site.topics.transactions: 2})
    wait_for(coordinator.need_rejoin, "the client to see the new partition")
    group.consumer.poll(1)  # long enough to start the join, and no more
    time.sleep(0.5)
    assignment = wait_for(lambda: group.poll(0.1) or group.assignment, "the second partition", 10)
    assert assignment.partitions == {0, 1}


def test_a_poll_brings_all_that_came_while_the_last_one_was_worked_on(deploy):
    site = deploy(partitions=1)
    topic = site.topics.transactions
    group = GroupMember(site.cluster, "scorer", topic, fetch_max_wait_ms=5000)
    wait_for(lambda: group.poll(0.1) or group.assignment, "the partition")
    group.start(0, 0)
    assert not any(group.poll(0.1) for _ in range(3))  # this leaves a fetch waiting
    site.send(topic, [b"first"])
    time.sleep(0.5)
    assert group.poll(5)[0].records.value.to_pylist() == [b"first"]
    for value in (b"second", b"third"):
        site.send(topic, [value])
        time.sleep(0.2)
    assert group.poll(5)[0].records.value.to_pylist() == [b"second", b"third"]


@pytest.mark.kafka
def test_members_are_counted_on_a_broker_that_has_never_had_a_group(tmp_path):
    with Broker(tmp_path).format() as broker, Deployment(broker.address, tmp_path, partitions=0) as site:
        assert count_members(site.cluster, "any") == 0
