"""Three brokers, of which one goes."""

import pytest

from streamcs_workers.kafka.group import GroupMember
from streamcs_workers.kafka.lookup import Lookup
from streamcs_workers.kafka.outbox import Outbox
from streamcs_workers.kafka.reader import Reader
from streamcs_workers.kafka.topic_checks import durability_problems
from tests.harness.broker import IMPATIENT, ThreeBrokers
from tests.harness.deployment import Deployment
from tests.harness.processes import wait_for

pytestmark = pytest.mark.kafka


def test_clients_and_topics_with_a_broker_lost_and_back(tmp_path):
    properties = IMPATIENT | {"broker.session.timeout.ms": 4000, "broker.heartbeat.interval.ms": 1000}
    with (
        ThreeBrokers(tmp_path, properties) as brokers,
        Deployment(brokers.address, tmp_path, 3, session_timeout="60s") as site,
        Deployment(brokers.address, tmp_path, 0) as other,
    ):
        admin = site.cluster.admin
        reader = Reader(site.cluster, site.topics.transactions)
        group = GroupMember(site.cluster, "scorer", site.topics.transactions)
        outbox = Outbox(site.cluster, "scorer", group)
        wait_for(lambda: group.poll(0.1) or group.assignment, "a place in the group")
        outbox.take_over(group.assignment)
        assert reader.ends() == [0, 0, 0] and not list(durability_problems(site.cluster))
        assert reader.offset_at(0, timestamp=0) is None
        site.cluster.send((site.topics.decisions, b"%d" % n, None, None, n) for n in range(3))
        lookup = Lookup(site.cluster, site.topics.decisions)

        def look_up_each_partition():
            return [record.value for n in range(3) for record in lookup.at(n, [0])]

        assert look_up_each_partition() == [b"0", b"1", b"2"]

        # A transaction whose coordinator dies under it.
        outbox.send(site.topics.alerts, b"1")
        outbox.flush()
        coordinator = outbox._producer._transaction_manager._transaction_coordinator
        (lost := brokers.nodes[int(coordinator[-1]) - 1]).kill()
        outbox._producer.commit_transaction()
        assert site.messages(site.topics.alerts) == [1]
        assert look_up_each_partition() == [b"0", b"1", b"2"]

        wait_for(
            lambda: any(one["is_fenced"] for one in admin.describe_cluster()["brokers"]),
            "the cluster to miss it",
        )
        other.cluster.admin.create_topics(
            {
                other.topics.alerts: {"num_partitions": 1, "replication_factor": 2},
                other.topics.labels: {"num_partitions": 1, "replication_factor": 3},
            }
        )
        assert sorted(other.run("topics", "create").stderr.splitlines()) == [
            f"Warning: {other.topics.alerts} has a replication factor of 2, and needs 3.",
            f"Warning: {other.topics.labels} has min.insync.replicas=1, and needs 2.",
        ]
        assert "replication factor of 2" in other.run("doctor", status=1).stdout

        # This reader still takes it for a leader, and it comes back as a follower.
        lost.start()
        brokers.wait_until_in_sync()
        assert reader.ends() == [0, 0, 0]
