"""What rules decide in a backtest, and what they are said to earn."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamcs
from streamcs.backtesting.draft_price import PartitionBatch, in_turns
from streamcs.columns.units import HOUR
from streamcs.settings import Settings
from streamcs.simulator import COLUMNS
from tests.samples import decided

PAYMENTS = streamcs.simulate(days=12, per_day=500, seed=4, card_testing=True)
SETTINGS = COLUMNS | {"entity": ("card", "merchant", "ip"), "ignore": ("card", "merchant", "ip")}
SETTINGS |= {"chunk_size": 2500, "label_delay": "1d", "cost": 30, "base_rate": 0.1, "hash_key": "k"}
SETTINGS |= {"kinds": {}}
LISTS = {"trusted": PAYMENTS.merchant.unique()[::3], "stolen": PAYMENTS.card[PAYMENTS.is_fraud == 1][:20]}
RULES = [
    {"name": "night", "when": "@hour < 5 and amount > 100", "action": "alert", "shadow": True},
    {"name": "trusted", "when": "merchant in @trusted", "action": "pass"},
    {"name": "testing", "when": "ip@distinct_card_1h > 20", "action": "alert"},
    {"name": "stolen", "when": "card in @stolen", "action": "alert"},
]


def written(rules):
    tables = ("".join(f"{key} = {json.dumps(value)}\n" for key, value in rule.items()) for rule in rules)
    Path("rules.toml").write_text("".join(f"[[rule]]\n{table}" for table in tables))
    return "rules.toml"


def backtest(rules, **more):
    return streamcs.backtest(PAYMENTS, rules=written(rules), lists=LISTS, **SETTINGS | more)


@pytest.mark.parametrize("policy", [{}, {"budget": "4/day", "suppress_repeats": "6h", "fraud_fee": 15}])
def test_a_rules_added_benefit_is_the_difference_between_two_backtests(policy, few_trees):
    whole = backtest(RULES, **policy)
    assert (
        whole.members_trained
        and whole.benefit_without_rules == streamcs.backtest(PAYMENTS, **SETTINGS | policy).benefit
    )
    for rule in RULES:
        if rule.get("shadow"):
            difference = (
                backtest([one | {"shadow": False} for one in RULES], **policy).benefit - whole.benefit
            )
        else:
            difference = whole.benefit - backtest([one for one in RULES if one is not rule], **policy).benefit
        assert whole.rules[rule["name"]]["added_benefit"] == pytest.approx(difference, abs=0.005) != 0


def test_the_first_live_rule_decides_and_the_files_say_which(few_trees):
    summary = backtest(RULES, decisions="decisions.csv", report="report.html")
    decided = pd.read_csv("decisions.csv")
    trusted, stolen = PAYMENTS.merchant.isin(LISTS["trusted"]), PAYMENTS.card.isin(LISTS["stolen"])
    assert (decided.rule == "trusted").equals(trusted) and not decided.alert[trusted].any()
    assert decided.alert[stolen & ~trusted].all() and "night" not in set(decided.rule)
    assert (decided.alert == (decided.risk > 30))[decided.rule.isna()].all()
    assert decided.rules_hit.str.contains("stolen", na=False).equals(stolen)
    assert summary.rules["stolen"]["hits"] == stolen.sum()
    assert summary.rules["stolen"]["precision"] == round(PAYMENTS.is_fraud[stolen].mean(), 4)
    assert summary.rules["trusted"]["precision"] == round(1 - PAYMENTS.is_fraud[trusted].mean(), 4)
    losing = sum(rule["added_benefit"] < 0 for rule in summary.rules.values())
    assert Path("report.html").read_text().count('class="loss"') == losing > 0

    detector = streamcs.Detector(rules="rules.toml", lists=LISTS, **SETTINGS)
    scored = pd.concat(detector.score(day) for _, day in PAYMENTS.groupby(np.arange(len(PAYMENTS)) // 700))
    assert (
        scored.alert.equals(decided.alert == 1)
        and scored.rule.fillna("").tolist() == decided.rule.fillna("").tolist()
    )


def test_a_rule_is_outside_the_budget_but_not_outside_repeats_or_duplicates():
    rows = [
        ("a", "trusted", 900),
        ("b", "stolen", 1),
        ("b", "stolen", 1),
        ("c", "stolen", 1),
        ("d", "trusted", 900),
    ]
    rows += [("e", "one", 900), ("f", "two", 900), ("g", "lost", 1)]
    frame = pd.DataFrame(rows, columns=["id", "card", "amount"]).assign(time=range(8), is_fraud=0)
    rules = [
        {"name": "=trusted", "when": "card == 'trusted'", "action": "pass"},
        {"name": "listed", "when": "card in ('stolen', 'lost')", "action": "alert"},
    ]
    policy = {"budget": "1/day", "suppress_repeats": "1h", "base_rate": 0.5}
    streamcs.backtest(
        frame, rules=written(rules), id="id", entity="card", decisions="decisions.csv", **policy
    )
    decided = pd.read_csv("decisions.csv")
    assert " ".join(decided.outcome) == "passed alert duplicate repeat passed alert over_budget alert"
    assert decided.rule[0] == "'=trusted"


def test_partitions_that_share_a_budget_are_priced_in_short_turns():
    hours = [(hour, partition) for hour in (0, 0, 2, 4) for partition in (0, 1)]
    log = [PartitionBatch(partition, decided([1], at=hour * HOUR)) for hour, partition in hours]

    def turns(settings):
        return [(partition, len(decisions)) for partition, decisions in in_turns(log, settings)]

    assert turns(Settings()) == [(0, 4), (1, 4)]
    assert turns(Settings(budget="5/day")) == [(0, 2), (1, 2), (0, 1), (1, 1), (0, 1), (1, 1)]


@pytest.mark.parametrize(
    ("expires", "zone", "end"),
    [
        ("2024-01-05", None, "2024-01-05"),
        ("2024-01-05", "Asia/Tokyo", "2024-01-04 15:00"),
        ("2024-01-05T18:00:00+01:00", "Asia/Tokyo", "2024-01-05 17:00"),
    ],
)
def test_a_rule_hits_until_it_expires(expires, zone, end, few_trees):
    Path("rules.toml").write_text(
        f'[[rule]]\nname = "all"\nwhen = "amount > 0"\naction = "approve"\nexpires = {expires}'
    )
    time = pd.date_range("2024-01-04", periods=200, freq="20min", tz="UTC")
    payments = pd.DataFrame({"id": range(200), "time": time, "amount": 10.0})
    decided = streamcs.Detector(rules="rules.toml", time_zone=zone).score(payments)
    assert list(decided.rule.notna()) == list(time < pd.Timestamp(end, tz="UTC"))
