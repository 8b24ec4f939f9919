"""A write that the broker refuses is split, ends the worker, or shows as a stall. It never loops unseen."""

import json

import pyarrow as pa
import pytest
from kafka import errors
from kafka.admin import ConfigResource

from streamcs_workers.kafka.bulk import Bulk
from streamcs_workers.kafka.cluster import abandon
from streamcs_workers.kafka.errors import is_fatal
from tests.harness.processes import wait_for

ALERTING = [{"id": f"t{number}", "time": 1_700_000_000, "amount": 1e6} for number in range(300)]
# Turns the broker's answers about one topic into UNKNOWN_SERVER_ERROR, which may or may not pass.
FAILING_WRITES = """
from kafka.producer.sender import Sender
complete, left = Sender._complete_batch, [{times}]
def complete_or_fail(sender, batch, response):
    if batch.topic_partition.topic == {topic!r} and left[0]:
        left[0] -= 1
        response.error_code = -1
    complete(sender, batch, response)
Sender._complete_batch = complete_or_fail
"""


def configure(site, topic, configs):
    """Change a topic's settings, and wait until the broker shows them."""
    admin = site.cluster.admin
    admin.alter_configs([ConfigResource("TOPIC", topic, configs)])

    def are_shown():
        shown = admin.describe_configs([ConfigResource("TOPIC", topic)])["topic"][topic]
        return all(shown.get(key, {}).get("value") == value for key, value in configs.items())

    wait_for(are_shown, "the topic's new settings")


def ending(worker, recoveries=3):
    """Its exit status, or None if it goes back to its last commit this often without ending."""
    wait_for(
        lambda: worker.process.poll() is not None or worker.log.count("Going back") >= recoveries,
        "the worker to end or to loop",
    )
    return worker.process.poll()


@pytest.mark.parametrize(
    "code", [17, 18, 21, 32, 43, 44, 76, 87], ids=lambda code: errors.for_code(code).message
)
def test_no_retry_cures_these_refusals(code):
    refusal = errors.for_code(code)()
    assert not refusal.retriable
    assert is_fatal(refusal)
    assert is_fatal(errors.KafkaError(f"Cannot execute transactional method: {refusal}"))


def test_a_worker_whose_records_are_invalid_ends_and_names_the_topic(deploy):
    site = deploy(base_rate=0.5)
    configure(site, site.topics.decisions, {"cleanup.policy": "compact"})  # which needs keys
    site.send(site.topics.transactions, ALERTING, "id")
    scorer = site.start("scorer")
    assert ending(scorer) == 1
    assert f"{site.topics.decisions} refuses what was written" in scorer.log
    assert "InvalidRecordError" in scorer.log and "without key" in scorer.log
    assert "Traceback" not in scorer.log


@pytest.mark.parametrize("delivery", ["exactly-once", "at-least-once"])
def test_a_scorer_splits_its_alerts_to_fit_their_topic(deploy, delivery):
    site = deploy(base_rate=0.5, delivery=delivery, partitions=1)
    configure(site, site.topics.alerts, {"max.message.bytes": "8000"})
    site.send(site.topics.transactions, ALERTING, "id")
    scorer = site.start("scorer")
    wait_for(lambda: scorer.process.poll() is not None or scorer.metric("alerts_total") >= 300, "the alerts")
    assert scorer.process.poll() is None, scorer.log
    assert [alert["id"] for alert in site.messages(site.topics.alerts)] == [one["id"] for one in ALERTING]
    assert scorer.metric("recoveries_total") == 0


def test_records_that_were_split_apart_keep_their_order_and_know_their_offsets(deploy):
    site = deploy(partitions=1)
    topic = site.topics.alerts
    configure(site, topic, {"max.message.bytes": "2000"})
    producer = site.cluster.new_producer(linger_ms=60_000)
    site.callback(abandon, producer)
    values = [json.dumps(record).encode() for record in ALERTING]
    (bulk,) = producer.send_bulk(topic, Bulk.of_values(pa.array(values[:200]), values[:200]))
    singles = [producer.send(topic, value, partition=0) for value in values[200:]]  # in the same batch
    producer.flush(30)
    assert bulk.succeeded()
    assert [single.get(0).offset for single in singles] == list(range(200, 300))
    assert [record.value for record in site.read(topic)] == values


def test_one_record_that_is_too_large_fails_all_that_were_sent_in_bulk_with_it(deploy):
    site = deploy(partitions=1, delivery="at-least-once")
    topic = site.topics.alerts
    configure(site, topic, {"max.message.bytes": "2000"})
    producer = site.cluster.new_producer()
    site.callback(abandon, producer)
    values = [b"small", b"large" * 1000, b"small"]
    (bulk,) = producer.send_bulk(topic, Bulk.of_values(pa.array(values), values))
    producer.flush(30)
    assert bulk.failed() and is_fatal(bulk.exception)
    assert f"{topic} refuses what was written" in str(bulk.exception)


def test_a_worker_that_only_goes_back_to_its_last_commit_shows_its_lag_and_stalls(deploy):
    site = deploy(base_rate=0.5, partitions=1, stall_timeout="8s")
    site.send(site.topics.transactions, ALERTING, "id")
    scorer = site.start("scorer", patch=FAILING_WRITES.format(topic=site.topics.alerts, times=10**6))
    scorer.until(lambda: scorer.log.count("Going back") >= 2, "two recoveries")
    assert scorer.metric("consumer_lag_records", topic=site.topics.transactions) == 300
    scorer.until(lambda: scorer.status("/healthz") == 503, "a failing health check", 8)
    assert scorer.process.wait(20) == 1 and "No progress for" in scorer.log


def test_a_producer_that_an_error_has_ended_is_replaced(deploy):
    site = deploy(base_rate=0.5, partitions=1, entity=["card", "shop"])
    site.send(site.topics.transactions, [one | {"card": one["id"], "shop": "s"} for one in ALERTING], "card")
    scorer = site.start("scorer", patch=FAILING_WRITES.format(topic=site.topics.activity, times=1))
    scorer.until(
        lambda: scorer.metric("transactions_total") >= 300 or scorer.metric("recoveries_total") > 5,
        "the decisions, or a loop",
    )
    assert scorer.metric("transactions_total") == 300
    assert len(site.decisions()) == 300
    assert "UnknownError" in scorer.log
