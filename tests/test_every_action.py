"""With all four actions, the backtest, daily files and the workers agree with sums made from the input."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamcs
from streamcs.daily import score_files
from streamcs.policy.hidden_labels import HiddenLabels
from streamcs.progress import Progress
from streamcs.records.actions import Action
from streamcs.records.decisions import Decisions
from streamcs.settings import Settings
from streamcs.simulator import COLUMNS
from streamcs.store.state_file import StateFile
from tests import gains
from tests.samples import assert_fits_schema, records_of

COSTS = {"cost": 30, "fraud_fee": 15, "margin": 0.3}
COSTS |= {"step_up_fee": 4, "step_up_stops": 0.6, "step_up_abandons": 0.4}
SETTINGS = COLUMNS | COSTS | {"actions": "review,step_up,decline", "base_rate": 0.2, "entity": ("card",)}
SETTINGS |= {"hash_key": "a secret"}
PRICED = Settings.of(SETTINGS)


@pytest.fixture
def stream():
    rows = streamcs.simulate(days=6, per_day=200, seed=6)
    rows["is_fraud"] |= (rows.amount > 250) | (rows.index % 11 == 0)
    return rows


def benefits(rows, actions):
    totals = dict.fromkeys(gains.ACTIONS, 0)
    for action, is_fraud, amount in zip(actions, rows.is_fraud, rows.amount, strict=True):
        totals[action] += gains.gain(action, is_fraud, amount, PRICED)
    return totals


def test_a_backtest_prices_by_the_truth_and_learns_nothing_of_what_it_stopped(stream, few_trees):
    learning = {"label_delay": "6h", "chunk_size": 300}
    summary = streamcs.backtest(stream, decisions="out.csv", report="out.html", **SETTINGS | learning)
    decided = pd.read_csv("out.csv")
    best = [
        gains.best(p, amount, PRICED) for p, amount in zip(decided.probability, stream.amount, strict=True)
    ]
    assert decided.action.tolist() == best and set(best) == set(gains.ACTIONS) and summary.members_trained > 2
    assert (decided.alert == (decided.action != "approve")).all()

    due = benefits(stream, best)
    assert summary.actions == {
        action: {"count": best.count(action), "benefit": pytest.approx(due[action], abs=0.01)}
        for action in due
    }
    assert summary.benefit == pytest.approx(sum(due.values()), abs=0.03)
    assert summary.benefit == pytest.approx(summary.recovered - summary.cost_of_alerts, abs=0.001)
    assert summary.perfect_benefit == pytest.approx((stream.amount + 15)[stream.is_fraud == 1].sum())

    stops = decided.action.map({"approve": 0, "review": 1, "step_up": 0.6, "decline": 1})
    turns_away = decided.action.map({"approve": 0, "review": 0, "step_up": 0.4, "decline": 1})
    through = np.where(stream.is_fraud, 1 - stops, 1 - turns_away)
    assert summary.traffic["fraud_rate_by_count"] == pytest.approx(
        np.average(stream.is_fraud, weights=through), abs=1e-6
    )
    by_money = np.average(stream.is_fraud, weights=through * stream.amount)
    assert summary.traffic["fraud_rate_by_money"] == pytest.approx(by_money, abs=1e-6)
    assert summary.traffic["honest_turned_away"] == pytest.approx(turns_away[stream.is_fraud == 0].sum())
    for other, margin in zip(summary.other_margins, (0.15, 0.3, 0.6), strict=True):
        truth = Settings.of(SETTINGS | {"margin": margin})
        rows = list(zip(best, decided.probability, stream.is_fraud, stream.amount, strict=True))
        as_decided = sum(gains.gain(action, fraud, amount, truth) for action, _, fraud, amount in rows)
        if_set = sum(
            gains.gain(gains.best(p, amount, truth), fraud, amount, truth) for _, p, fraud, amount in rows
        )
        expected = {"margin": margin, "benefit": as_decided, "benefit_if_set": if_set}
        assert other == pytest.approx(expected, abs=0.05)

    # Whatever the declined payments were, no P changes. That is not so of the approved ones.
    for action, is_same in (("decline", True), ("approve", False)):
        flipped = stream.assign(
            is_fraud=stream.is_fraud ^ ((decided.action == action) & (stream.index % 2 == 0))
        )
        streamcs.backtest(flipped, decisions="flipped.csv", **SETTINGS | learning)
        assert pd.read_csv("flipped.csv").probability.equals(decided.probability) == is_same

    # A detector decides alike, given the chargebacks that would have come.
    frauds = stream[stream.is_fraud == 1][["id", "is_fraud"]]
    payments = stream.drop(columns="is_fraud")
    summary = streamcs.backtest(payments, labels=frauds, state="state", **SETTINGS | learning)
    engine = StateFile("state").load({"hash_key": "a secret"}).engine
    logged = Decisions.concat(engine.log.batches)
    reported = stream.assign(is_fraud=stream.is_fraud * ~HiddenLabels.of(PRICED).would_stop(logged))
    detector = streamcs.Detector(**SETTINGS | learning)
    scored = pd.concat(detector.score(reported[start : start + 250]) for start in range(0, len(stream), 250))
    assert scored.action.tolist() == np.take(gains.ACTIONS, logged.action).tolist()
    assert set(scored.action) == set(gains.ACTIONS) and summary.members_trained > 2


def test_an_incumbents_verdicts_and_a_rules_hits_are_priced_as_the_actions_that_they_are(stream):
    verdicts = np.resize(["approved", "Declined", "manual review", "challenge", "approved"], len(stream))
    theirs = np.resize(["approve", "decline", "review", "step_up", "approve"], len(stream))
    Path("rules.toml").write_text(
        '[[rule]]\nname = "fuel"\nwhen = "category == \'fuel\'"\naction = "decline"\n'
    )
    settings = SETTINGS | {"incumbent": "old", "label_delay": "400d", "rules": "rules.toml"}
    summary = streamcs.backtest(stream.assign(old=verdicts), **settings)
    assert summary.incumbent_benefit == pytest.approx(sum(benefits(stream, theirs).values()), abs=0.01)

    fuel = stream[stream.category == "fuel"]
    without = benefits(fuel, [gains.best(0.2, amount, PRICED) for amount in fuel.amount])
    added = benefits(fuel, ["decline"] * len(fuel))["decline"] - sum(without.values())
    assert summary.rules["fuel"]["added_benefit"] == pytest.approx(added, abs=0.02)
    with pytest.raises(streamcs.InputError, match=r"(?s)rule 'fuel'.*margin: What"):
        streamcs.backtest(stream, rules="rules.toml", **COLUMNS)


def test_daily_files_and_the_workers_decide_and_book_alike(stream, deploy):
    """No label comes until all is decided, and then each does. Some step-ups get a result as well."""
    settings = SETTINGS | {"label": None, "label_time": "at", "maturity": "30d"}
    payments = stream.drop(columns="is_fraud")
    due = [gains.best(0.2, amount, PRICED) for amount in stream.amount]
    challenged = stream[np.equal(due, "step_up")][::2]
    results = challenged[["id"]].assign(
        step_up_result=np.resize(["passed", "Failed", "abandoned"], len(challenged))
    )
    passed = stream.id.isin(results.id[results.step_up_result == "passed"])
    as_it_went = np.select([passed, stream.id.isin(results.id)], ["approve", "decline"], due)
    benefit = sum(benefits(stream, as_it_went).values()) - len(results) * COSTS["step_up_fee"]
    counts = Counter(results.step_up_result.str.lower())
    stops = max(0, 1 - stream.is_fraud[passed].sum() / (0.2 * len(results)))
    abandons = 1 - (1 - stream.is_fraud[passed]).sum() / (0.8 * len(results))

    first = payments[:1].assign(id="first", time=payments.time.min() - pd.Timedelta(hours=1))
    streamcs.backtest(
        first, labels=first[["id"]].assign(at=first.time, is_fraud=0), state="state", **settings
    )
    later = payments[-3:].assign(
        id=["x", "y", "z"], amount=0, time=payments.time.max() + pd.Timedelta(days=31)
    )
    stream[["id", "is_fraud"]].assign(at=payments.time.max()).to_csv("labels.csv", index=False)
    results.to_csv("results.csv", index=False)
    actions = []
    for day, labels in ((payments[:600], None), (payments[600:], ["results.csv"]), (later, ["labels.csv"])):
        state = StateFile("state").load({"hash_key": "a secret"})
        actions += [
            one
            for table in score_files(state, day, labels, Progress(), force=True)
            for one in table["action"].to_pylist()
        ]
        StateFile("state").save(state)
    ledger = StateFile("state").load({"hash_key": "a secret"}).engine.labeller.ledger
    assert actions[:-3] == due and set(due) == set(gains.ACTIONS)
    assert ledger.benefit == pytest.approx(benefit, abs=0.01)
    assert ledger.step_up_rates == pytest.approx((*counts.values(), stops, abandons), abs=1e-5)
    assert {action.word: its.mature for action, its in ledger.by_action({}).items()} == Counter(
        due
    ) - Counter(approve=len(due))

    site = deploy(**settings | {"maturity": "1s"}, scores_topic="every-action-scores")
    site.send(site.topics.labels, records_of(results), "id")
    site.send(site.topics.transactions, records_of(payments), "card")
    scorer = site.start("scorer").reaches(len(stream), "transactions_total")
    labeller = site.start("labeller")
    site.send(site.topics.labels, records_of(stream[["id", "is_fraud"]]), "id")
    labeller.reaches(len(stream) + len(results), "labels")
    labeller.reaches(len(stream), "ledger_transactions", kind="transactions")
    alerts, scores = site.messages(site.topics.alerts), site.messages(site.topics.scores)
    assert {score["id"]: score["action"] for score in scores} == dict(zip(stream.id, due, strict=True))
    assert {one["id"]: one["action"] for one in alerts} == {
        s["id"]: s["action"] for s in scores if s["alert"]
    }
    assert_fits_schema("alert", alerts)
    for account in ("recovered", "cost", "missed", "perfect", "predicted"):
        assert labeller.metric("ledger_money", account=account) == pytest.approx(
            ledger.money(account), abs=0.01
        )
    for action in (Action.REVIEW, Action.STEP_UP, Action.DECLINE):
        confirmed = labeller.metric("action_money", action=action.word, account="confirmed")
        assert confirmed == pytest.approx(ledger.by_action({})[action].confirmed, abs=0.01) != 0
        assert scorer.metric("actions_total", action=action.word) == due.count(action.word)
    assert {result: labeller.metric("step_up_results", result=result) for result in counts} == counts
    assert labeller.metric("step_up_setting_ratio", rate="stops") == 0.6
    (explained,) = site.run("explain", results.id.iloc[0], "--json").stdout.splitlines()
    assert json.loads(explained)["action"] == "step_up"


def test_two_scorers_use_one_budget_though_one_partition_has_most_of_the_traffic(deploy):
    rows = streamcs.simulate(days=4, per_day=500, seed=1).drop(columns="is_fraud")
    rows["card"] = rows.card.where(np.random.default_rng(0).random(len(rows)) > 0.68, "the busy one")
    site = deploy(**SETTINGS | {"budget": "40/day", "cost": 15}, partitions=6)
    scorers = [site.start("scorer"), site.start("scorer")]
    for _, day in rows.groupby(rows.time.dt.floor("6h")):
        site.send(site.topics.transactions, records_of(day), "card")
        if day.time.iloc[0].day == 7 and day.time.iloc[0].hour >= 18:
            scorers[0].kill()
        scorers[1].until(
            lambda day=day: len(site.logged()) and len(site.decisions()) > day.index[-1], "decisions"
        )

    by_partition = Counter(record.partition for record in site.read(site.topics.transactions))
    assert max(by_partition.values()) >= 0.7 * len(rows)
    reviews = Counter(
        one["time"][:10] for one in site.messages(site.topics.alerts) if one["action"] == "review"
    )
    assert len(reviews) == 4 and max(reviews.values()) <= 40 and reviews.total() >= 0.9 * 160
