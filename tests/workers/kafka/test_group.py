import time

import pytest

from streamcs_workers.kafka.group import Group, count_members
from tests.harness.broker import Broker
from tests.harness.deployment import Deployment
from tests.harness.processes import wait_for


def test_a_join_that_ends_between_two_polls_is_not_forgotten(deploy):
    site = deploy(partitions=1, kafka={"metadata_max_age_ms": 200})
    group = Group(site.cluster, "scorer", site.topics.transactions)
    wait_for(lambda: group.poll(0.1) or group.assignment, "the first partition")
    coordinator = group.consumer._coordinator
    site.cluster.admin.create_partitions({site.topics.transactions: 2})
    wait_for(coordinator.need_rejoin, "the client to see the new partition")
    group.consumer.poll(1)  # long enough to start the join, and no more
    time.sleep(0.5)
    assignment = wait_for(lambda: group.poll(0.1) or group.assignment, "the second partition", 10)
    assert assignment.partitions == {0, 1}


@pytest.mark.kafka
def test_members_are_counted_on_a_broker_that_has_never_had_a_group(tmp_path):
    with Broker(tmp_path).format() as broker, Deployment(broker.address, tmp_path, partitions=0) as site:
        assert count_members(site.cluster, "any") == 0
