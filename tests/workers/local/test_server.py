"""`streamcs run --state`, as a process: what only one machine has."""

import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pandas as pd
import pytest

import streamcs
from streamcs.simulator import COLUMNS, chargebacks
from streamcs.store.saving import Undo
from streamcs.store.state_file import StateFile
from tests import online_orders
from tests.harness.live import OnKafka
from tests.harness.processes import free_port, no_room
from tests.online_orders import attack, day, in_order, orders, payments_of
from tests.samples import records_of, traces_of, with_card_numbers

SETTINGS = COLUMNS | {"label": None, "label_time": "reported_at", "cost": 20, "hash_key": "a key"}
PAYMENTS = streamcs.simulate(days=22, per_day=400, seed=2)
PAST = PAYMENTS[:8_000]
LATER = PAYMENTS[8_000:].drop(columns="is_fraud")


@pytest.fixture
def past_state(tmp_path, few_trees):
    labels = chargebacks(PAST).assign(reported_at=lambda frauds: PAST.time[frauds.index] + pd.Timedelta("1D"))
    streamcs.backtest(PAST.drop(columns="is_fraud"), labels=labels, state=tmp_path / "past.state", **SETTINGS)
    return tmp_path / "past.state"


@pytest.fixture
def shop(one_machine, past_state):
    """It has learned from the past, and is yet to be started."""
    shop = one_machine(hash_key="a key", deadline="30s")
    shop.start_from(past_state)
    return shop


def payment(id, **fields):
    return records_of(LATER[:1])[0] | {"id": id} | fields


def report(shop, id):
    before = shop.metric("labels", outcome="on_time")
    shop.label({"id": id, "label": 1})
    shop.reaches(before + 1, "labels", outcome="on_time")


def test_given_the_same_members_and_labels_both_drivers_decide_alike(deploy, one_machine, past_state):
    values = {name: value for name, value in SETTINGS.items() if value} | {
        "deadline": "30s",
        "maturity": "9000d",
    }
    replies = []
    for shop in (one_machine(**values), OnKafka(deploy(**values, partitions=1))):
        shop.start_from(past_state)
        shop.start()
        first = [shop.pay(record) for record in records_of(LATER[:40])]
        report(shop, LATER.id.iloc[0])
        time.sleep(1)  # in which its evidence reaches a scorer
        again = LATER[40:80].assign(card=LATER.card.iloc[0])
        replies.append(first + [shop.pay(record) for record in records_of(again)])
    assert replies[0] == replies[1] and len({reply["probability"] for reply in replies[0]}) > 20


def test_a_kill_changes_no_later_decision(shop, one_machine, past_state):
    steady = one_machine(hash_key="a key", deadline="30s", prefix="steady")
    steady.start_from(past_state)
    records = records_of(LATER[:60].assign(card=LATER.card.iloc[0]))
    expected = list(map(steady.start().pay, records))
    replies = []
    for start in (0, 20, 40):
        replies += map(
            shop.start("--snapshot-interval", "1s" if start else "1h").pay, records[start : start + 20]
        )
        shop.kill()
    assert replies == expected


def test_it_starts_from_nothing_but_settings_and_learns_and_writes_no_card_number(one_machine, tmp_path):
    shop = one_machine(deadline="30s")
    payments = with_card_numbers(PAST[:600]).assign(id=PAST.id[:600])
    payments.to_csv(shop.site.folder / "export.csv", index=False)
    (shop.site.folder / "streamcs.toml").unlink()
    assert "STREAMCS_GATEWAY_TOKEN" in shop.run("run", status=2).stderr
    assert "streamcs init" in shop.run("run", status=2, STREAMCS_GATEWAY_TOKEN="a").stderr
    shop.site.run("init", "export.csv", "--entity", "card", "--maturity", "2s")
    shop.start("--deadline", "30s")
    with ThreadPoolExecutor(8) as callers:
        replies = list(callers.map(shop.pay, records_of(payments.drop(columns="is_fraud"))))
    assert replies[0]["cold_start"]
    shop.reaches(600, "ledger_transactions", kind="transactions")  # though nothing more comes
    assert "Another run is using" in shop.run("run", status=2, STREAMCS_GATEWAY_TOKEN="a").stderr
    for file in shop.site.folder.glob("shop.state*"):
        assert not traces_of(payments.card, file.read_bytes()) and not file.stat().st_mode & 0o077
    shop.gateway.stop()
    streamcs.Detector.load(shop.state).save(shop.state)  # which could be undone, until the next answer
    shop.start().pay(records_of(payments[:1].assign(id="later"))[0])
    shop.gateway.stop()
    assert "nothing to undo" in shop.run("undo", status=2).stderr


def test_it_can_be_looked_after_while_it_runs(shop):
    shop.start()
    first = shop.pay(payment("a"))["ensemble"]
    assert "A server has it" in shop.run("doctor").stdout

    newer = shop.run("models", "train").stdout.removeprefix("Trained ").strip(".\n")
    shop.reaches(1, "ensemble_info", version=newer)
    assert shop.pay(payment("b"))["ensemble"] == newer != first
    shop.run("models", "rollback")
    shop.reaches(1, "ensemble_info", version=first, pinned="true")
    shop.kill()
    assert "No server has it" in shop.run("doctor", status=1).stdout
    assert shop.start().pay(payment("c"))["ensemble"] == first
    listed = json.loads(shop.run("models", "list", "--json").stdout)
    assert [(one["version"], one["pinned"]) for one in listed[-2:]] == [(first, True), (newer, False)]
    shop.run("models", "resume")
    shop.reaches(1, "ensemble_info", version=newer)
    assert newer in shop.run("models", "show").stdout
    assert list(json.loads(shop.run("explain", "b", "--json").stdout)["members"])[-1] == newer

    (shop.site.folder / "draft.toml").write_text(
        '[[rule]]\nname = "all"\nwhen = "amount > 0"\naction = "review"'
    )
    assert json.loads(shop.run("rules", "try", "draft.toml", "--json").stdout)["rules"]["all"]["hits"] == 3


def test_a_pin_outlasts_its_decisions_and_a_change_of_features(shop):
    oldest = json.loads(shop.run("models", "list", "--json").stdout)[0]["version"]
    shop.run("models", "pin", oldest)
    for flags in (["--ignore", "channel"], ["--snapshot-interval", "1s"], []):
        assert shop.start(*flags).pay(payment(str(flags)))["ensemble"] == oldest
        shop.run("models", "train")
        shop.kill()


def test_a_save_keeps_the_members_that_score_meanwhile_though_they_have_had_no_payment(past_state):
    file = StateFile(past_state)
    state = file.load({"hash_key": "a key"})
    for _ in range(5):  # in a quiet spell, until no logged decision names any of the members
        (trained,) = state.engine.trainer.train_now()
        file.save(state, Undo.NOTHING)
        stored = file.load({"hash_key": "a key"}).run
        for name, member in state.engine.ensemble.members.items():
            assert stored.member(name) == member.packed
        state.engine.adopt(trained)


def test_a_backup_made_meanwhile_is_whole_and_can_be_served(shop):
    shop.start("--console", "--console-port", free_port())
    answer = shop.pay(payment("a"))
    shop.run("lists", "add", "stolen", "C1")
    shop.run("backup", "copy.state")
    shop.pay(payment("after the backup"))
    shop.kill()

    shop.state = shop.site.folder / "copy.state"
    assert shop.start().pay(payment("a")) == answer
    assert shop.decisions().id.to_pylist() == ["a"] and "@stolen" in shop.run("lists", "show").stdout
    with closing(sqlite3.connect(shop.site.folder / "copy.state.console")) as console:
        assert console.execute("SELECT name FROM people").fetchall() == [("admin",)]


def test_a_full_disk_gives_the_fallback_and_fails_the_health_check_and_loses_nothing(shop):
    shop.start("--deadline", "1s")
    before = shop.pay(payment("before"))
    with no_room(shop.gateway.process.pid):
        replies = [shop.pay(payment(id)) for id in ("a", "b")]
        assert all(reply["fallback"] and not reply["accepted"] for reply in replies)
        assert shop.pay(payment("before")) == before
        assert shop.gateway.status("/healthz") == 503
    shop.reaches(3, "transactions_total")
    assert shop.gateway.status("/healthz") == 200
    shop.kill()
    assert not shop.start().pay(payment("a")).get("fallback")
    decisions = shop.decisions()
    assert decisions.id.filter(~decisions.is_correction).to_pylist() == ["before", "a", "b"]


def test_features_can_be_changed_and_the_past_goes_with_them(shop):
    shop.start("--maturity", "9000d").pay(payment("a"))
    shop.kill()
    refused = shop.run("run", "--categories", "country", status=2, STREAMCS_GATEWAY_TOKEN="a").stderr
    assert "The state also uses 'category'" in refused

    flags = ["--categories", "country", "--categories", "category", "--ignore", "channel"]
    shop.start(*flags, *("--entity", "card", "--entity", "merchant", "--entity", "country"))
    reply = shop.pay(payment("b", country="NO"))
    assert "warnings" not in reply and not reply["cold_start"]
    report(shop, "a")
    shop.run("models", "train")
    features = json.loads(shop.run("explain", "b", "--json").stdout)["features"]
    assert features["country@count_1h"] == 0 and features["card@count_1h"] >= 1


def test_an_incident_keeps_its_words_through_a_kill_and_ten_verdicts_stop_the_attack(one_machine, tmp_path):
    frame = in_order(orders(11, 200), attack("it", 10, 1, 50, (200, 600), product="gift cards"))
    past, today = frame[frame.time < day(10)], frame[frame.time >= day(10)]
    online_orders.backtest(past, tmp_path, state=tmp_path / "past.state")
    shop = one_machine(hash_key=online_orders.SETTINGS["hash_key"], deadline="30s")
    shop.start_from(tmp_path / "past.state")
    shop.start()
    assert not any(shop.pay(record)["alert"] for record in records_of(payments_of(today[:-20])))
    shop.reaches(1, "incidents_open")
    shop.kill()
    shop.start()
    assert "product is gift cards" in shop.run("incidents").stdout

    attacks = today[today.attack != ""]
    for id in attacks.id[:10]:
        shop.label({"id": id, "analyst_verdict": "fraud"})
    shop.reaches(1, "incidents_raising_p")
    reply = shop.pay(records_of(payments_of(attacks[-1:]))[0])
    assert reply["alert"] and reply["reasons"][0]["text"].startswith("10 of the last")
    shop.run("incidents", "--expected", 1)
    shop.gateway.until(lambda: not shop.metric("incidents_open"), "it to close")


def test_seed_moves_a_served_state_to_kafka_with_its_rules_lists_verdicts_and_people(shop, deploy, tmp_path):
    more = ("category", "channel", *(f"new{number}" for number in range(20)))
    flags = [word for name in more for word in ("--categories", name)]
    shop.start("--console", "--console-port", free_port(), "--maturity", "9000d", *flags)
    (shop.site.folder / "rules.toml").write_text(
        '[[rule]]\nname = "listed"\nwhen = "card in @stolen"\naction = "review"'
    )
    shop.run("lists", "add", "stolen", "C1")
    shop.run("rules", "publish", "rules.toml")
    shop.pay(payment("a", card="C1", amount=500))
    shop.label({"id": "a", "analyst_verdict": "fraud"})
    shop.kill()

    values = {name: value for name, value in SETTINGS.items() if value}
    moved = OnKafka(
        deploy(
            **values | {"categories": more}, deadline="30s", maturity="9000d", state_dir=str(tmp_path / "dir")
        )
    )
    assert "The console's people" in moved.run("seed", "--state", shop.state).stdout
    assert moved.start().pay(payment("b", card="C1"))["rule"] == "listed"
    assert "Its label is fraud" in moved.run("explain", "a").stdout
    moved.reaches(500, "ledger_money", account="pending_recovered")


def test_with_no_broker_to_reach_run_says_how_to_do_without(one_machine):
    shop = one_machine(brokers=f"127.0.0.1:{free_port()}")
    assert "run --state" in shop.site.run("run", "--metrics-port", 0, status=1).stderr
