"""One awkward stream gives the same result through a backtest, a Detector, a saved state and the workers.

It has a hold-out, a rule whose alerts block, a payment in a second currency, and a stray date.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamcs
from streamcs.engine.engine import Engine
from streamcs.learning.trainer import Trainer
from streamcs.records.actions import OUTCOMES
from streamcs.records.examples import Examples
from streamcs.simulator import COLUMNS
from streamcs_workers.messages.stored_batches import EXAMPLES
from tests.faults import audit
from tests.samples import records_of

RULES = '[[rule]]\nname = "fuel"\nwhen = "category == \'fuel\' and amount > 80"\naction = "alert"\n'
SETTINGS = COLUMNS | {"entity": ("card",), "currency": "currency", "hash_key": "a secret"}
SETTINGS |= {"hold_out": 0.25, "base_rate": 0.3, "cost": 30}
IN_DOLLARS = {"rates": {"USD": 1}}
STRAY_AMOUNT = 12.345


@pytest.fixture
def stream():
    rows = streamcs.simulate(days=6, per_day=200, seed=6).assign(currency="USD")
    rows["is_fraud"] |= rows.amount > 250
    rows.loc[900, ["currency", "amount"]] = "JPY", 30_000
    rows.loc[len(rows) - 1, ["time", "amount"]] = rows.time.max() + pd.Timedelta(days=365), STRAY_AMOUNT
    Path("rules.toml").write_text(RULES)
    return rows


@pytest.fixture
def through_the_engine(stream, monkeypatch):
    """A function that gives each way's decisions and training examples, and the backtest's summary."""
    engines, examples = [], []
    start, add = Engine.__init__, Trainer.add
    monkeypatch.setattr(Engine, "__init__", lambda one, *a, **k: engines.append(one) or start(one, *a, **k))
    monkeypatch.setattr(Trainer, "add", lambda trainer, some: examples.append(some) or add(trainer, some))

    def result(decisions):
        engines[-1].receive(engines[-1].take_expected())
        engines[-1].train()
        taken = Examples.concat(list(examples))
        examples.clear()
        scored = decisions[decisions.outcome != "rejected"]
        return scored[["id", "probability", "outcome"]].to_records(index=False).tolist(), described(taken)

    def run(**more):
        settings = SETTINGS | more | {"rules": "rules.toml"}
        with pytest.raises(streamcs.InputError, match="JPY"):
            streamcs.backtest(stream, **settings)
        summary = streamcs.backtest(stream, decisions="out.csv", **settings | IN_DOLLARS)
        results = {"backtest": result(pd.read_csv("out.csv"))}

        alerts = pd.read_csv("out.csv").query("alert == 1").id
        reported = stream.assign(is_fraud=stream.is_fraud * ~stream.id.isin(alerts))  # the others are blocked
        frames = [reported[start : start + 300] for start in range(0, len(stream), 300)]
        detector = streamcs.Detector(**settings)
        results["detector"] = result(pd.concat(map(detector.score, frames)))

        detector, decided = streamcs.Detector(**settings), []
        for frame in frames:
            decided.append(detector.score(frame))
            detector.save("state")
            detector = streamcs.Detector.load("state", hash_key=SETTINGS["hash_key"])
        results["saved state"] = result(pd.concat(decided))
        return results, summary

    return run


def described(examples):
    columns = (examples.id_hash, examples.kind, examples.fraud, examples.chance, examples.action)
    numbers = np.nan_to_num(examples.numbers, nan=-1)
    numbers[examples.amount == STRAY_AMOUNT] = 0  # its history is read as of when it is scored
    features = map(bytes, numbers)
    return sorted(zip(*(column.tolist() for column in columns), features, strict=True))


def test_they_agree_while_members_learn(stream, through_the_engine, few_trees):
    results, summary = through_the_engine(label_delay="6h", chunk_size=300)
    decisions, examples = results["backtest"]
    assert results["detector"] == results["saved state"] == (decisions, examples)
    assert summary.members_trained > 3 and summary.rejected == 1 and len(decisions) == len(stream) - 1
    assert len({id_hash for id_hash, *_ in examples}) == len(decisions) - summary.alerts


def test_the_workers_agree_too(stream, through_the_engine, deploy):
    """Live, the moment decides which member and which labels a row meets. So all labels come at the end."""
    results, summary = through_the_engine(label_delay="400d")
    site = deploy(**SETTINGS, rates="USD=1", maturity="1s", partitions=1)
    site.run("rules", "publish", Path("rules.toml").resolve())
    site.send(site.topics.transactions, records_of(stream.drop(columns="is_fraud")), "card")
    site.start("scorer").reaches(len(stream) - 1, "transactions_total")
    logged = site.decisions()
    labeller = site.start("labeller").reaches_at_least(
        len(logged) - summary.alerts, "ledger_transactions", kind="transactions"
    )
    went_through = stream[stream.id.isin(logged[~logged.alert].id.to_pylist())]
    site.send(site.topics.labels, records_of(went_through[["id", "is_fraud"]]), "id")
    labeller.reaches(len(went_through), "labels")

    outcomes = [OUTCOMES[outcome] for outcome in logged.outcome]
    decisions = list(zip(logged.id.to_pylist(), logged.probability.tolist(), outcomes, strict=True))
    examples = Examples.concat([batch for _, batch in site.batches(site.topics.labelled, EXAMPLES)])
    assert set(outcomes) == {"passed", "alert", "held_out"} and summary.rules["fuel"]["hits"] > 5
    for way, result in results.items():
        assert result == (decisions, described(examples)), way
    assert [letter["reason"] for letter in site.messages(site.topics.dead_letters)] == ["unknown_currency"]
    labeller.until(
        lambda: labeller.metric("ledger_transactions", kind="pending_transactions") == 0, "maturity"
    )
    assert audit.ledger_benefit([labeller]) == pytest.approx(summary.ledger_benefit, abs=0.01) != 0


def test_while_members_learn_the_workers_earn_about_what_the_backtest_does(deploy):
    """Each day's frauds are reported at its end. Live, a day meets only what was learned before it began."""
    payments = streamcs.simulate(days=12, per_day=800, seed=5)
    payments["is_fraud"] |= (payments.amount > 150) & (payments.channel == "online")
    day = payments.time.dt.floor("D")
    reports = payments[["id", "is_fraud"]].assign(reported_at=day + pd.Timedelta("1D"))
    reports, frauds = reports[reports.is_fraud == 1], payments[payments.is_fraud == 1]
    settings = COLUMNS | {"label_time": "reported_at", "chunk_size": 800, "cost": 20, "hash_key": "a secret"}
    measured = day >= day.unique()[4]
    payments = payments.drop(columns="is_fraud")
    summary = streamcs.backtest(
        payments, labels=reports, maturity="12h", measure_from=day[measured].min(), **settings
    )

    site = deploy(**settings, maturity="100ms")
    scorer, labeller, trainer = (site.start(role) for role in ("scorer", "labeller", "trainer"))
    for today, rows in payments.groupby(day):
        sent = int((day <= today).sum())
        site.send(site.topics.transactions, records_of(rows), "card")
        site.send(site.topics.labels, records_of(reports[reports.id.isin(rows.id)]), "id")
        labeller.reaches(sent, "ledger_transactions", kind="transactions")
        chunks = sent // 800
        trainer.until(lambda: max((one.chunks for one in site.manifests()), default=0) == chunks, "chunks")  # noqa: B023
        if version := site.manifests() and site.manifests()[-1].version:
            scorer.reaches(1, "ensemble_info", version=version)

    alerts = {alert["id"] for alert in site.messages(site.topics.alerts)} & set(payments.id[measured])
    live_benefit = frauds.amount[frauds.id.isin(alerts)].sum() - 20 * len(alerts)
    assert summary.benefit > 0.6 * summary.perfect_benefit
    assert live_benefit == pytest.approx(summary.benefit, abs=0.05 * summary.perfect_benefit)
