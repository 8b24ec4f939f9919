"""These fetches would outlast each test's waits, so whatever had to queue behind one would fail."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from streamcs_workers.kafka import long_fetches
from streamcs_workers.kafka.cluster import Cluster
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


def test_a_loop_at_rest_is_woken_by_a_record_of_any_topic_that_it_polls(site, monkeypatch):
    monkeypatch.setattr(long_fetches, "_SECONDS_TO_SETTLE", SECONDS)
    readers = [Reader(site.cluster, topic) for topic in (site.topics.transactions, site.topics.lists)]
    for reader in readers:
        reader.follow({0: 0})
        reader.poll()
    assert not site.cluster.rest.take(SECONDS)  # their first fetches are short ones
    for reader in readers:
        rest(reader)

    with ThreadPoolExecutor() as threads:
        resting = threads.submit(site.cluster.rest.take, 2 * SECONDS)
        assert not wait([resting], 0.3).done
        site.send(site.topics.lists, [b"news"], partition=0)
        assert resting.result(SECONDS)
    assert next_values(readers[1].poll, 0) == [b"news"]
    rest(readers[1])
    assert not site.cluster.rest.take(SECONDS)  # the record may have started some work


def test_a_member_at_rest_is_woken_when_another_joins(site):
    first = GroupMember(site.cluster, "scorer", site.topics.transactions)
    wait_for(lambda: first.poll(0.1) or first.assignment, "the partitions")
    for partition in (0, 1):
        first.start(partition, 0)
    wait_for(lambda: not first.poll(0.1) and first.is_quiet, "a long fetch")
    with ThreadPoolExecutor() as threads, Cluster(site.settings) as elsewhere:
        resting = threads.submit(site.cluster.rest.take, 2 * SECONDS)
        GroupMember(elsewhere, "scorer", site.topics.transactions).poll(0.1)
        assert resting.result(SECONDS) and not first.is_quiet
