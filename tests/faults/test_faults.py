"""The short form of `make faults`, and single faults at the worst moments."""

import signal

import pytest

from streamcs_workers.kafka.cluster import abandon
from tests.faults import audit, scenario
from tests.harness.broker import Broker
from tests.harness.deployment import Deployment
from tests.harness.processes import wait_for

RECORDS = [{"id": str(n), "time": n, "amount": 500} for n in range(50)]
# Each runs the real command, with one step of the commit broken.
DIES_BEFORE_COMMITTING = """
import os
from streamcs_workers.kafka.outbox import Outbox
flush = Outbox.flush
Outbox.flush = lambda self, *topic: os._exit(9) if self._unconfirmed and flush(self, *topic) else {}
"""
DIES_WITH_PARTITION_1 = """
import os
from streamcs_workers.kafka.producer import Producer
send = Producer.send_offsets_to_transaction
def send_and_die(self, offsets, generation):
    send(self, offsets, generation)
    if self.config["transactional_id"].endswith(".1") and any(one.offset for one in offsets.values()):
        os._exit(9)
Producer.send_offsets_to_transaction = send_and_die
"""
DROPS_ALERTS = """
from streamcs_workers.kafka.outbox import Outbox
send = Outbox.send_bulk
Outbox.send_bulk = lambda self, topic, *rest: "alerts" in topic or send(self, topic, *rest)
"""
COUNTS_TWICE = """
from streamcs_workers.monitoring.metrics import ScorerMetrics
count = ScorerMetrics.count
ScorerMetrics.count = lambda *given: (count(*given), count(*given))
"""


def test_nothing_is_lost_or_doubled_through_a_fault_of_each_kind(tmp_path, few_trees):
    counts, _ = scenario.run(tmp_path, scenario.SHORT, seed=1)
    assert counts == dict.fromkeys(counts, 0)


@pytest.mark.parametrize(("delivery", "doubled"), [("exactly-once", 0), ("at-least-once", 50)])
def test_a_death_before_the_commit_doubles_alerts_only_at_least_once(deploy, delivery, doubled):
    site = deploy(partitions=1, delivery=delivery, base_rate=0.5)
    site.send(site.topics.transactions, RECORDS)
    assert site.start("scorer", patch=DIES_BEFORE_COMMITTING).process.wait(60) == 9
    site.start("scorer").reaches(50, "transactions_total")
    assert audit.lost_and_doubled(site, [record["id"] for record in RECORDS]) == {
        "transactions lost": 0,
        "decisions doubled": doubled,
        "alerts lost": 0,
        "alerts doubled": doubled,
    }


def test_a_successor_ends_the_transaction_that_a_dead_scorer_left_open(deploy):
    """The successor's own transactional id is another, since it has partition 0 too."""
    never_times_out = "from streamcs_workers.kafka import outbox; outbox._SESSIONS_PER_TRANSACTION = 15\n"
    site = deploy(base_rate=0.5)
    scorers = [site.start("scorer", patch=never_times_out + DIES_WITH_PARTITION_1) for _ in range(2)]
    wait_for(lambda: any("Owns partitions [1]" in scorer.log for scorer in scorers), "the two to share")
    site.send(site.topics.transactions, RECORDS, partition=1)
    wait_for(lambda: any(scorer.process.poll() == 9 for scorer in scorers), "one to die")
    (successor,) = [scorer for scorer in scorers if scorer.process.poll() is None]
    successor.reaches(50, "transactions_total", seconds=30)
    assert not any(audit.lost_and_doubled(site, [record["id"] for record in RECORDS]).values())


def test_the_audit_reports_alerts_that_a_broken_commit_lost(deploy):
    site = deploy(partitions=1, base_rate=0.5)
    site.send(site.topics.transactions, RECORDS)
    site.start("scorer", patch=DROPS_ALERTS).reaches(50, "transactions_total")
    assert audit.lost_and_doubled(site, [])["alerts lost"] == 50


def test_a_wait_for_a_count_fails_when_a_worker_counts_twice(deploy):
    site = deploy(partitions=1)
    site.send(site.topics.transactions, RECORDS)
    scorer = site.start("scorer", patch=COUNTS_TWICE).reaches_at_least(100, "transactions_total")
    with pytest.raises(AssertionError, match=r"is 100\.0, and not 50"):
        scorer.reaches(50, "transactions_total")


def test_a_zombie_frozen_inside_its_transaction_is_fenced(deploy):
    freezes = """
import os, signal
from streamcs_workers.kafka.producer import Producer
send = Producer.send_offsets_to_transaction
def frozen_once(self, offsets, generation):
    if any(offset.offset == 50 for offset in offsets.values()):
        Producer.send_offsets_to_transaction = send
        print("freezing", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
    send(self, offsets, generation)
Producer.send_offsets_to_transaction = frozen_once
"""
    site = deploy(partitions=1, base_rate=0.5)
    site.send(site.topics.transactions, RECORDS)
    zombie = site.start("scorer", patch=freezes)
    zombie.until(lambda: "freezing" in zombie.log, "the freeze")
    site.start("scorer").reaches(50, "transactions_total")
    zombie.process.send_signal(signal.SIGCONT)
    zombie.reaches_at_least(1, "recoveries_total").ready()
    assert zombie.metric("transactions_total") == 0
    assert not any(audit.lost_and_doubled(site, [record["id"] for record in RECORDS]).values())


@pytest.mark.parametrize("role", ["labeller", "trainer"])  # the scorer shares the labeller's loop
def test_a_worker_is_not_ready_while_it_waits_for_its_group(deploy, role):
    site = deploy()
    waiting = site.start(role).ready()
    frozen = site.start(role, "--session-timeout", "90s").ready()
    waiting.ready()
    frozen.process.send_signal(signal.SIGSTOP)
    newcomer = site.start(role)  # its rebalance cannot end without the frozen member
    waiting.until(lambda: waiting.status("/readyz") == 503, "it to be unready", 45)
    frozen.process.send_signal(signal.SIGCONT)
    for worker in (waiting, frozen, newcomer):
        worker.ready()


def test_a_worker_that_cannot_make_progress_fails_its_health_check_and_exits(tmp_path):
    with (
        Broker(tmp_path).format() as broker,
        Deployment(broker.address, tmp_path, stall_timeout="12s") as site,
    ):
        workers = [site.start(role).ready() for role in ("scorer", "labeller", "trainer")]
        assert [worker.status("/healthz") for worker in workers] == [200] * 3
        broker.kill()
        wait_for(
            lambda: all(worker.status("/healthz") == 503 for worker in workers), "the health checks to fail"
        )
        for worker in workers:
            assert worker.process.wait(30) == 1 and "No progress" in worker.log
        (line,) = site.run("scorer", "--metrics-port", 0, status=1).stderr.splitlines()
        assert f"Cannot connect to Kafka at {broker.address}" in line


def test_the_audit_waits_for_an_abandoned_transaction_that_hides_a_commit(deploy):
    site = deploy()
    abandoned = site.cluster.new_producer(transactional_id=site.settings.prefix, transaction_timeout_ms=2000)
    site.callback(abandon, abandoned)
    abandoned.init_transactions()
    abandoned.begin_transaction()
    abandoned.send(site.topics.alerts, b'"aborted"').get(30)
    site.send(site.topics.alerts, [{"id": "committed"}])
    assert site.messages(site.topics.alerts) == [{"id": "committed"}]
