"""Rules and lists on a real broker, under running scorers."""

import json
import time

import pandas as pd

import streamcs
from tests.faults import audit
from tests.samples import assert_fits_schema, records_of

SETTINGS = {
    "entity": ["card", "merchant", "ip"],
    "ignore": ["card", "merchant", "ip", "email"],
    "label": "is_fraud",
}
RULES = """
[[rule]]
name = "staff"
when = "email:domain == 'staff.test'"
action = "pass"

[[rule]]
name = "card-testing"
when = "ip@distinct_card_1h > 20 and amount < 5"
action = "alert"

[[rule]]
name = "stolen"
when = "card in @stolen"
action = "alert"
"""


def payment(id, card, ip="home", amount=1.0, **more):
    return {
        "id": id,
        "time": time.time(),
        "amount": amount,
        "card": card,
        "merchant": "busy",
        "ip": ip,
        **more,
    }


def publish(site, text):
    (site.folder / "rules.toml").write_text(text)
    return site.run("rules", "publish", "rules.toml").stdout


def test_card_testing_is_caught_across_partitions_as_in_the_backtest(deploy):
    site = deploy(partitions=6, **SETTINGS, maturity="1s", fraud_fee=100)
    site.run("lists", "add", "stolen", "honest-3")
    publish(site, RULES)
    scorers, labeller = [site.start("scorer"), site.start("scorer")], site.start("labeller")
    for scorer in scorers:
        scorer.until(
            lambda scorer=scorer: scorer.exposition().count('transactions"} ') == 3, "three partitions"
        )
    sent = []
    for n in range(500):
        sent += [
            payment(f"t{n}", f"tested-{n}", "attacker"),
            payment(f"h{n}", f"honest-{n}", f"ip-{n}", email="a@b"),
        ]
        if n % 5 == 4:
            site.send(site.topics.transactions, sent[-10:], "card")
    labeller.reaches(1000, "ledger_transactions", kind="transactions")
    assert all(scorer.metric("transactions_total") > 100 for scorer in scorers)
    alerts = site.messages(site.topics.alerts)
    assert_fits_schema("alert", alerts)
    tested = {
        int(alert["id"][1:]) for alert in alerts if alert["rule"] == "card-testing" and alert["id"][0] == "t"
    }
    assert len(tested) == len(alerts) - 1 == 500 - 21 and set(range(100, 500)) < tested
    assert audit.unlike_the_library(site) == 0

    frame = pd.DataFrame(sent).assign(is_fraud=lambda rows: (rows.ip == "attacker") * 1)
    rules, lists = site.folder / "rules.toml", {"stolen": ["honest-3"]}
    offline = streamcs.backtest(frame, rules=rules, lists=lists, **SETTINGS, fraud_fee=100).rules
    site.send(site.topics.labels, records_of(frame[frame.is_fraud == 1][["id", "is_fraud"]]), "id")
    labeller.reaches(500, "labels", outcome="late")
    labeller.kill()
    labeller = site.start("labeller").reaches(500, "labels", outcome="late")
    rules.write_text(RULES[RULES.index('[[rule]]\nname = "card') :])
    tried = json.loads(site.run("rules", "try", rules, "--json").stdout)["rules"]
    for name, hits, added in (("card-testing", 479, 479 * 11), ("stolen", 1, -90)):
        assert tried[name] == offline[name] | {"waiting": 0, "added_if_fraud": added}
        assert (offline[name]["hits"], offline[name]["added_benefit"]) == (hits, added)
        assert sum(scorer.metric("rule_hits_total", rule=name) for scorer in scorers) == hits
        assert labeller.metric("rule_added_money", rule=name) == added
    assert labeller.metric("rule_transactions", kind="right") == 479
    assert "Decided by the rule 'stolen'. Of version 2" in site.run("explain", "h3").stdout
    rules.write_text(RULES)
    assert "does not keep 'email:domain'" in site.run("rules", "try", rules, status=2).stderr


def test_changes_reach_a_running_scorer_and_can_be_rolled_back(deploy):
    site, turns = deploy(**SETTINGS, hash_key="secret", scores_topic="scores-of-rules"), iter(range(1, 99))
    scorer = site.start("scorer").ready()

    def decided_by(version, card, **more):
        scorer.reaches(version, "rules_version")
        site.send(site.topics.transactions, [payment(turn := next(turns), card, **more)], "card")
        scorer.reaches(turn, "transactions_total")
        (score,) = (one for one in site.messages(site.topics.scores) if one["id"] == str(turn))
        return score.get("rule"), score["alert"]

    (site.folder / "rules.toml").write_text(RULES)
    assert "no list 'stolen'" in site.run("rules", "publish", "rules.toml", status=2).stderr
    (site.folder / "cards.txt").write_text("".join(f"card-{n}\n" for n in range(60_000)))  # several messages
    assert "60,000 entries" in site.run("lists", "load", "stolen", "cards.txt").stdout
    assert decided_by(1, "card-5") == (None, False)
    assert "version 2" in publish(site, RULES)
    assert decided_by(2, "card-5") == ("stolen", True)
    assert decided_by(2, "card-5", email="a@Staff.test", amount=1e6) == ("staff", False)

    changes = [
        {"list": "stolen", "add": "new", "remove": ["card-5"]},
        {"list": "stolen", "ad": "secret-card"},
    ]
    site.send(site.topics.lists, [*changes, b"\xff"])
    assert [decided_by(3, card)[1] for card in ("new", "card-5")] == [True, False]
    letters = site.messages(site.topics.dead_letters)
    assert [one["reason"] for one in letters] == ["bad_list_change"] * 2 and "secret-card" not in scorer.log
    site.send(site.topics.lists, [{"list": "stolen", "add": [7], "expires": "1h"}], timestamp_ms=1000)
    assert not decided_by(4, "7")[1]
    for _ in range(2):
        site.run("lists", "rollback", "stolen")
    assert [decided_by(6, card)[1] for card in ("new", "card-5")] == [False, True]

    (site.folder / "rules.toml").write_text("# nothing yet\n")
    assert "turn all rules off" in site.run("rules", "publish", "rules.toml", status=2).stderr
    site.run("rules", "rollback", "0")
    assert decided_by(7, "card-5") == (None, False)
    site.run("rules", "rollback", "2")
    assert (
        site.run("rules", "show").stdout == RULES
        and "back to version 2" in site.run("rules", "history").stdout
    )
    assert not any(b"card-5" in record.value for record in site.read(site.topics.rules))
    scorer.stop()
    assert [stamp.rules for _, stamp, some in site.logged() if len(some.rule_hits())] == [2, 2, 3, 6]

    scorer = site.start("scorer", "--entity", "card").ready()
    assert scorer.metric("rules_refused") == 1 and "Refused rule 'card-testing'" in scorer.log
    site.send(site.topics.transactions, [payment("last", "card-5")], "card")
    scorer.reaches(1, "rule_hits_total", rule="stolen")
    assert scorer.metric("rules_version") == 8
    assert "refuse the rule 'card-testing'" in site.run("doctor", "--entity", "card", status=1).stdout
    assert (
        "another hash_key"
        in site.run("lists", "add", "stolen", "x", status=1, STREAMCS_HASH_KEY="other").stderr
    )


def test_a_slip_is_refused_and_addresses_match_in_any_spelling(deploy):
    site = deploy(partitions=1, categories=["channel"], sensitive=["email", "ip"])
    assert (
        "No published rule uses @blocked" in site.run("lists", "add", "blocked", "Bad.Guy@Example.com").stderr
    )
    assert "Did you mean 'blocked'" in site.run("lists", "add", "blokced", "x", status=2).stderr
    site.run("lists", "add", "blocked2", "x", "--new")
    rule = '[[rule]]\nname = "blocked"\nwhen = "{}"\naction = "alert"'
    (site.folder / "rules.toml").write_text(rule.format("channel > 5"))
    assert "'channel' is text" in site.run("rules", "publish", "rules.toml", status=2).stderr
    publish(site, rule.format("email in @blocked or ip in @blocked"))
    assert not site.run("lists", "add", "blocked", "192.0.2.0/24").stderr
    assert "yes" in site.run("lists", "show", "192.0.2.77").stdout

    site.send(site.topics.lists, [{"list": "blokced", "add": "x"}])
    fields = [
        {"email": "bad.guy@example.com"},
        {"ip": "192.0.2.9"},
        {"ip": "192.0.3.9", "email": "x@example.com"},
    ]
    site.send(
        site.topics.transactions,
        [{"id": row, "time": 1, "amount": 1} | some for row, some in enumerate(fields)],
    )
    site.start("scorer").reaches(3, "transactions_total").reaches(
        1, "dead_letters_total", reason="bad_list_change"
    )
    assert [alert["id"] for alert in site.messages(site.topics.alerts)] == ["0", "1"]
