import base64
import json
import tomllib
from collections import Counter

import pytest
from kafka import TopicPartition

from streamcs.simulator import COLUMNS
from tests.faults import audit
from tests.faults.traffic import POISON
from tests.samples import assert_fits_schema, records_of


def transactions(count, start=0, **fields):
    return [
        {"id": n, "time": 1_700_000_000 + n, "amount": 1000, **fields} for n in range(start, start + count)
    ]


def test_every_bad_record_is_a_dead_letter_and_can_be_sent_again(deploy):
    site = deploy(currency="ccy", rates="USD=1", base_rate=0.5)
    bad = [*POISON, *transactions(2, 100, ccy="EUR", pan="4111111111111111")]
    site.send(
        site.topics.transactions,
        [*transactions(5, ccy="USD"), *bad, *transactions(5, 5, ccy="usd")],
        partition=0,
    )
    scorer = site.start("scorer").reaches(10, "alerts_total").reaches(len(bad), "dead_letters_total")
    letters = site.messages(site.topics.dead_letters)
    assert_fits_schema("dead-letter", letters)
    assert [letter["offset"] for letter in letters] == list(range(5, 5 + len(bad)))
    assert [letter["value"] and base64.b64decode(letter["value"]) for letter in letters[:-2]] == bad[:-2]
    reasons = {
        "bad_json": 2,
        "bad_encoding": 1,
        "empty": 1,
        "missing_field": 2,
        "bad_amount": 1,
        "too_deep": 1,
    }
    assert Counter(letter["reason"] for letter in letters) == reasons | {
        "too_large": 1,
        "unknown_currency": 2,
    }
    listing = site.run("dead-letters", "list").stdout
    assert "unknown_currency" in listing and "4111" not in listing + scorer.log
    scorer.stop()

    assert "Sent 2" in site.run("dead-letters", "resend", "--reason", "unknown_currency").stdout
    assert "Sent 0" in site.run("dead-letters", "resend", "--reason", "unknown_currency").stdout
    site.start("scorer", "--rates", "USD=1,EUR=1.1").reaches(2, "alerts_total")
    assert [alert["amount"] for alert in site.messages(site.topics.alerts)[10:]] == pytest.approx(
        [1100, 1100]
    )


def test_sensitive_fields_are_masked_and_stored_nowhere(deploy):
    settings = {
        "entity": ["pan"],
        "sensitive": ["pan", "email"],
        "categories": ["email"],
        "pass_through": ["pan", "shop"],
    }
    site = deploy(**settings, base_rate=0.5, maturity="0s", chunk_size=10, snapshot_interval="1s")
    # A hash of a card number with no secret can be reversed, so a scorer that can keep no key refuses.
    keyless = site.start("scorer", XDG_CONFIG_HOME=str(site.folder / "streamcs.toml"))
    assert keyless.process.wait(60) == 2 and "STREAMCS_HASH_KEY" in keyless.log
    workers = [site.start(role, STREAMCS_HASH_KEY="secret-key") for role in ("scorer", "labeller", "trainer")]
    fields = {"pan": "4111111111111111", "email": "a@b.example", "shop": "x"}
    # Most are approved, since alerts that get no label tell the trainer nothing.
    site.send(
        site.topics.transactions, transactions(1, **fields) + transactions(19, 1, amount=10, **fields), "pan"
    )
    workers[2].reaches_at_least(2, "members_published_total")
    assert site.messages(site.topics.alerts)[0]["fields"] == {"pan": "***1111", "shop": "x"}
    outputs = (
        getattr(site.topics, name)
        for name in ("alerts", "decisions", "labelled", "evidence", "models", "state")
    )
    written = b"".join(
        (record.value or b"") + (record.key or b"") for topic in outputs for record in site.read(topic)
    )
    written += "".join(worker.log + worker.exposition() for worker in workers).encode()
    assert not any(secret in written for secret in (b"4111111111111111", b"a@b.example", b"secret-key"))


def test_a_budget_and_a_repeated_id_hold_across_a_restart(deploy):
    site = deploy(budget="10/day", base_rate=0.5)
    site.send(site.topics.transactions, transactions(3), partition=0)
    site.start("scorer").reaches(3, "alerts_total").kill()
    site.send(site.topics.transactions, transactions(20, time=1_700_000_060), partition=0)
    scorer = site.start("scorer").reaches(20, "transactions_total")
    assert [alert["id"] for alert in site.messages(site.topics.alerts)] == list("0123456789")
    assert [
        scorer.metric("suppressed_alerts_total", reason=reason) for reason in ("duplicate", "over_budget")
    ] == [3, 10]


def test_records_that_retention_deleted_stop_the_scorer(deploy):
    site = deploy(partitions=1)
    site.send(site.topics.transactions, transactions(5))
    site.start("scorer").reaches(5, "transactions_total").stop()
    site.send(site.topics.transactions, transactions(5, 5))
    site.cluster.admin.delete_records({TopicPartition(site.topics.transactions, 0): 8})
    scorer = site.start("scorer")
    assert scorer.process.wait(60) == 1 and "retention deleted" in scorer.log
    site.start("scorer", "--on-gap", "continue").reaches(2, "transactions_total").stop()
    assert audit.lost_and_doubled(site, map(str, range(10)))["transactions lost"] == 3

    site.cluster.admin.delete_groups([f"{site.settings.prefix}.scorer"])
    site.cluster.admin.delete_topics([site.topics.checkpoints])
    scorer = site.start("scorer")
    assert scorer.process.wait(60) == 1 and f"{site.topics.checkpoints} does not exist" in scorer.log
    site.run("topics", "create")
    scorer = site.start("scorer")
    assert scorer.process.wait(60) == 1 and "alerts would repeat" in scorer.log


def test_topics_create_and_doctor_say_what_to_fix(deploy, payments):
    site = deploy(**COLUMNS, partitions=0)
    scorer = site.start("scorer")
    assert scorer.process.wait(60) == 1 and "streamcs topics create" in scorer.log
    wrong = {"num_partitions": 1, "replication_factor": 1, "configs": {"retention.ms": "1000"}}
    site.cluster.admin.create_topics({site.topics.decisions: wrong})
    complaints = site.run("topics", "create", "--partitions", 3, status=1).stderr
    assert "has 1 partitions, and needs 3" in complaints and "retention.ms=1000" in complaints

    site = deploy(**COLUMNS)
    site.send(site.topics.transactions, records_of(payments[:2000]), "card")
    assert "FIX" not in site.run("doctor").stdout
    site.run(
        "init",
        "--topic",
        site.topics.transactions,
        "--output",
        "found.toml",
        "--config",
        "/dev/null",
        STREAMCS_BROKERS=site.values["brokers"],
    )
    assert tomllib.loads((site.folder / "found.toml").read_text())["entity"] == ["card", "merchant"]
    site.send(site.topics.transactions, records_of(payments[2000:9000].drop(columns="channel")), "id")
    findings = site.run("doctor", status=1).stdout
    assert "not keyed by card" in findings and "readable channel" in findings
    assert "not keyed by card" in site.start("scorer").reaches_at_least(1, "miskeyed_transactions_total").log


def test_the_trainer_holds_back_a_broken_chunk_and_takes_no_row_without_its_features(deploy, payments):
    site = deploy(**COLUMNS | {"entity": ()}, chunk_size=3000)
    flipped = payments[3000:6000].assign(is_fraud=lambda rows: 1 - rows.is_fraud)
    site.send(site.topics.labelled, records_of(payments[:3000]) + records_of(flipped))
    trainer = site.start("trainer").reaches(1, "members_held_back_total", reason="labels")
    trainer.until(lambda: "Held back" in trainer.log, "the log line")
    assert site.manifests()[-1].members == site.manifests()[-2].members

    site = deploy(**COLUMNS)
    site.send(site.topics.labelled, records_of(payments[:3]))
    site.start("trainer").reaches(3, "dead_letters_total", reason="no_features")
    assert (
        "labels_topic"
        in json.loads(site.run("dead-letters", "list", "--json").stdout.splitlines()[0])["detail"]
    )
