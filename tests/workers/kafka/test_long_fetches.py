"""These fetches would outlast each test's waits, so whatever had to queue behind one would fail."""

import pytest

from streamcs_workers.kafka import long_fetches
from streamcs_workers.kafka.group import GroupMember
from streamcs_workers.kafka.reader import Reader
from tests.harness.processes import wait_for

SECONDS = 30


@pytest.fixture
def site(deploy, monkeypatch):
    monkeypatch.setattr(long_fetches, "_LONG_WAIT_MS", 100_000)
    return deploy(partitions=2, kafka={"request_timeout_ms": 200_000})


def rest(reader):
    wait_for(lambda: not reader.poll() and reader.is_quiet, "a long fetch")


def next_values(poll, partition):
    return wait_for(poll, "a record", SECONDS)[partition].records.value.to_pylist()


def test_a_reader_at_rest_gets_a_record_and_answers_about_offsets(site):
    reader = Reader(site.cluster, site.topics.transactions)
    reader.follow({0: 0})
    rest(reader)
    assert reader.ends() == [0, 0] and reader.is_quiet
    site.send(reader.topic, [b"first"], partition=0)
    assert reader.poll(SECONDS)[0].records.value.to_pylist() == [b"first"]


def test_neither_a_seek_nor_another_partition_waits_for_a_long_fetch(site):
    reader = Reader(site.cluster, site.topics.transactions)
    site.send(reader.topic, [b"of 0"], partition=0)
    site.send(reader.topic, [b"of 1"], partition=1)
    reader.follow({0: 1, 1: 0})
    reader.set_paused(1, True)
    rest(reader)
    reader.set_paused(1, False)
    assert next_values(reader.poll, 1) == [b"of 1"]
    rest(reader)
    reader.follow({0: 0, 1: 1})
    assert next_values(reader.poll, 0) == [b"of 0"]


def test_a_member_at_rest_shares_its_partitions_with_one_that_joins(site):
    first = GroupMember(site.cluster, "scorer", site.topics.transactions)
    wait_for(lambda: first.poll(0.1) or first.assignment, "the partitions")
    for partition in (0, 1):
        first.start(partition, 0)
    wait_for(lambda: not first.poll(0.1) and first.consumer.long_fetches.is_quiet, "a long fetch")
    second = GroupMember(site.cluster, "scorer", site.topics.transactions)

    def have_one_each():
        for member in (first, second):
            member.poll(0.1)
        return all(one.assignment and len(one.assignment.partitions) == 1 for one in (first, second))

    wait_for(have_one_each, "the rebalance", SECONDS)
