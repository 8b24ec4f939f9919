"""The incumbent, a challenger, and payments that were blocked."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamcs
from streamcs.ledger.comparison import Comparison, compared

SETTINGS = {"entity": ["card"], "ignore": ["card", "merchant"], "chunk_size": 3000, "label_delay": "1d"}


@pytest.fixture
def rows(payments):
    return payments[:10_000].copy()


def run(rows, **more):
    summary = streamcs.backtest(rows, decisions="decisions.csv", **SETTINGS | more)
    return summary, pd.read_csv("decisions.csv")


def test_the_incumbent_is_priced_as_we_are_and_is_no_feature(rows):
    rows["vendor"] = np.where(
        theirs := (rows.amount > 400) | (rows.is_fraud * rows.index % 2 == 1), "Decline", ""
    )
    summary, decided = run(rows, incumbent="vendor", report="report.html")
    gain, ours, fraud = rows.amount * rows.is_fraud - 90, decided.alert == 1, rows.is_fraud == 1
    assert decided.probability.equals(run(rows.drop(columns="vendor"))[1].probability)
    assert not decided.probability.equals(run(rows, incumbent="vendor", categories=["vendor"])[1].probability)
    figures = summary.comparisons["incumbent"]
    low, high = figures.pop("interval")
    riskiest, at_theirs = decided.risk.nlargest(theirs.sum()).index, figures.pop("benefit_at_rival_alerts")
    shared_out = gain.groupby(np.floor(24 * np.log10(decided.risk.clip(0.01)))).transform("mean")
    assert at_theirs == pytest.approx(shared_out[riskiest].sum(), abs=0.01)
    assert at_theirs == pytest.approx(gain[riskiest].sum(), abs=600)
    assert summary.incumbent_benefit == figures["rival_benefit"] and low < figures["difference"] < high
    assert figures == pytest.approx(
        {
            "benefit": summary.benefit,
            "rival_benefit": gain[theirs].sum(),
            "difference": gain[ours].sum() - gain[theirs].sum(),
            "transactions": len(rows),
            "alerts": ours.sum(),
            "rival_alerts": theirs.sum(),
            "only_ours": (fraud & ours & ~theirs).sum(),
            "only_rival": (fraud & theirs & ~ours).sum(),
            "only_ours_money": rows.amount[fraud & ours & ~theirs].sum(),
            "only_rival_money": rows.amount[fraud & theirs & ~ours].sum(),
            "unknown_rival_alerts": 0,
        }
    )
    assert (
        f"<h1>Over {rows.time.dt.date.nunique()} days, streamcs saves {abs(figures['difference']):,.0f} "
        in Path("report.html").read_text()
    )


def test_a_score_alerts_from_its_threshold_or_else_as_often_as_we_do(rows, few_trees):
    rows["vendor"], gain = rows.amount + rows.index / 1e7, rows.amount * rows.is_fraud - 90
    summary, _ = run(rows, incumbent="vendor")
    assert summary.incumbent_benefit == pytest.approx(gain[rows.vendor.nlargest(summary.alerts).index].sum())
    assert run(rows, incumbent="vendor", incumbent_threshold=300)[0].incumbent_benefit == pytest.approx(
        gain[rows.vendor >= 300].sum()
    )
    with pytest.raises(streamcs.InputError, match="'channel' holds 'chip'"):
        run(rows[rows.channel == "chip"], incumbent="channel")


def test_a_challenger_is_a_second_backtest_at_our_prices(rows, few_trees):
    figures = run(rows, challenger={"chunk_size": 1000, "cost": 200})[0].comparisons["challenger"]
    alert = run(rows, chunk_size=1000, cost=200)[1].alert == 1
    assert (
        figures["rival_benefit"]
        == pytest.approx((rows.amount * rows.is_fraud - 90)[alert].sum())
        != figures["benefit"]
    )


def test_the_interval_covers_the_true_difference_though_frauds_come_in_bursts():
    random, covered = np.random.default_rng(0), 0
    for _ in range(200):
        card = np.repeat(np.arange(300), 5)
        ours, lost = (random.random(300) < 0.5)[card], 500.0 * (random.random(300) < 0.4)[card]
        ones, group = np.ones(len(card)), random.integers(32, size=300)[card]
        gains, action = np.column_stack([0 * lost, lost - 90]), ours.astype(int)
        comparison = Comparison(
            action, 1 - action, ones, group, lost, gains, 0 * action + 1, ones, ours & False
        )
        low, high = compared(comparison.totals())["interval"]
        covered += low < 0 < high
    assert 180 <= covered < 200


def test_a_payment_that_was_blocked_is_neither_honest_nor_held_against_the_incumbent(rows, few_trees):
    is_blocked = rows.amount > 600
    rows["vendor"], rows["is_fraud"] = (
        is_blocked.map({True: "declined", False: "approved"}),
        rows.is_fraud * ~is_blocked,
    )
    summary, decided = run(rows, incumbent="vendor", blocked="vendor")
    assert (
        summary.unlabelled == summary.comparisons["incumbent"]["unknown_rival_alerts"] == is_blocked.sum() > 0
    )
    by_label = rows.drop(columns="vendor").assign(
        is_fraud=rows.is_fraud.astype(str).mask(is_blocked, "blocked")
    )
    assert run(by_label)[0].unlabelled == is_blocked.sum() and summary.incumbent_benefit == 0
    assert (
        decided.probability[is_blocked].mean()
        > run(rows.drop(columns="vendor"))[1].probability[is_blocked].mean()
    )


def test_p_and_the_ledger_stay_true_where_alerts_hide_their_labels_with_a_hold_out_or_without():
    random, size = np.random.default_rng(0), 40_000
    rows = pd.DataFrame(
        {"time": np.arange(size) * 60, "amount": random.uniform(200, 400, size), "x": random.random(size)}
    )
    rows["is_fraud"] = (random.random(size) < np.where(rows.x > 0.8, 0.7, 0.02)) * 1
    settings = {
        "chunk_size": 3000,
        "label_delay": "1h",
        "measure_from": size * 15,
        "decisions": "decisions.csv",
    }

    def calibration(summary):
        return summary.predicted_fraud_amount / summary.fraud_amount

    blind = streamcs.backtest(rows, alerts_block=True, **settings)
    assert calibration(blind) == pytest.approx(1, abs=0.2) and blind.ledger_confirmed_benefit == 0
    assert blind.ledger_benefit == pytest.approx(blind.benefit, rel=0.3)
    held = streamcs.backtest(rows, hold_out=0.1, hold_out_cap=400, **settings)
    low, high = held.ledger_interval
    assert calibration(held) == pytest.approx(1, abs=0.15) and low < held.benefit < high
    decided = pd.read_csv("decisions.csv")
    is_held = decided.outcome == "held_out"
    assert is_held[decided.risk > 90].mean() == pytest.approx(0.1, abs=0.015)
    assert set(decided.chance[decided.risk > 90]) == {0.1} and set(decided.chance[decided.risk <= 90]) == {1}
    cost = (rows.amount * rows.is_fraud - 90)[is_held & (rows.time >= size * 15)].sum()
    assert held.suppressed_benefit["held_out"] == pytest.approx(cost)
    streamcs.backtest(rows[:5000], hold_out=0.25, hold_out_cap=300, **settings)
    decided = pd.read_csv("decisions.csv").query("risk > 90")
    assert (
        set(decided.query("amount > 300").chance) == {0}
        and 0 < decided.query("outcome == 'held_out'").amount.max() <= 300
    )
