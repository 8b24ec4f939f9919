"""Every sum of money reconciles, with the other sums and with the decisions."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx

import streamcs
from streamcs.output import money
from streamcs.records.actions import Action
from streamcs.store.state_file import StateFile
from streamcs_workers.cli.summary import show_summary
from tests import online_orders
from tests.online_orders import reports, shop_of_new_customers

ROWS = st.lists(
    st.tuples(
        st.integers(0, 30),
        st.sampled_from("abc"),
        st.integers(-5_000, 90_000),
        st.sampled_from([0, 1, 1, None]),
        st.sampled_from([0, 1, 1, 200]),
    ),
    min_size=1,
    max_size=30,
)
POLICIES = st.fixed_dictionaries(
    {"cost": st.sampled_from([0, 25, 90.5]), "fraud_fee": st.sampled_from([0, 25, 0.33])},
    optional={
        "budget": st.sampled_from(["1/day", "2/hour"]),
        "suppress_repeats": st.just("2d"),
        "stops_card": st.just("5d"),
    },
)
SLOW = settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])


def frame_of(rows):
    frame = pd.DataFrame(rows, columns=["id", "card", "amount", "fraud", "hours"])
    time = (
        pd.Timestamp("2024-01-30")
        + pd.to_timedelta(frame.pop("hours").cumsum(), "h")
        + pd.to_timedelta(frame.index, "s")
    )
    return frame.assign(time=time, amount=frame.amount / 100, fraud=frame.fraud.astype("Int64"))


def run(frame, **more):
    named = {"id": "id", "label": "fraud", "entity": "card", "base_rate": 0.5, "label_delay": "400d"}
    return streamcs.backtest(frame, decisions="decisions.csv", **named | more), pd.read_csv("decisions.csv")


def figures_in(text):
    return [float(figure.replace(",", "")) for figure in re.findall(r"-?[\d,]+\.\d\d(?![\d%])", text)]


@SLOW
@given(ROWS, POLICIES)
def test_the_json_the_terminal_and_the_report_reconcile(capsys, monkeypatch, rows, policy):
    monkeypatch.setattr("matplotlib.figure.Figure.draw", lambda *_: None)  # slow, and it holds no sum
    summary, decided = run(frame := frame_of(rows), report="report.html", blank_labels="unknown", **policy)
    cent, cost, fee = {"abs": 1e-6}, policy["cost"], policy["fraud_fee"]
    # An id is its last alert or its last payment of another amount, with the last label that it was given.
    # A blank one undoes no fraud.
    booked, labels, replaced_alerts = {}, {}, 0
    for row in frame.assign(alert=decided.alert, is_new=decided.outcome == "alert").itertuples():
        earlier = booked.get(row.id)
        if not earlier or row.is_new or 0 < row.amount != earlier.amount:
            replaced_alerts += earlier.alert if earlier else 0
            booked[row.id] = row
        if not pd.isna(row.fraud) or labels.get(row.id) != 1:
            labels[row.id] = -1 if pd.isna(row.fraud) else row.fraud
    cases = pd.DataFrame(booked.values())
    cases = cases.assign(fraud=cases.id.map(labels)).query("fraud >= 0")
    frauds = cases.query("fraud == 1")
    caught, missed = frauds.query("alert == 1"), frauds.query("alert == 0 and amount > 0")
    assert summary.fraud_amount == approx(frauds.amount.sum(), **cent)
    assert (summary.caught_amount, summary.fees_saved) == approx(
        (caught.amount.sum(), fee * len(caught)), **cent
    )
    assert (summary.missed_amount, summary.fees_lost) == approx(
        (missed.amount.sum(), fee * len(missed)), **cent
    )
    assert summary.benefit == approx(
        caught.amount.sum() + fee * len(caught) - cost * (cases.alert.sum() + replaced_alerts), **cent
    )
    assert summary.predicted_fraud_amount == approx(cases.amount.clip(0).sum() / 2, abs=0.006)
    assert summary.benefit_interval[0] <= summary.benefit <= summary.benefit_interval[1]
    assert 0 <= (summary.stopped_estimate or 0) <= summary.missed + 1e-6
    if "budget" in policy:
        assert (
            summary.benefit - 1e-6 <= summary.perfect_benefit_within_budget <= summary.perfect_benefit + 1e-6
        )
    for name, total in pd.DataFrame(summary.as_json()["by_month"]).sum(axis=1).items():
        assert total == approx(getattr(summary, name), **cent), name

    show_summary(summary, cost)
    printed, page = capsys.readouterr().out, Path("report.html").read_text()
    for title in ("Benefit", "Fraud money"):
        *parts, total = figures_in(page.partition(f"<h2>{title}</h2>")[2].partition("</table>")[0])
        assert sum(parts) == approx(total, **cent) and total == (
            summary.benefit if title == "Benefit" else summary.fraud_amount
        )
    for name, amount in (line for lines in summary.money_lines().values() for line in lines):
        assert re.search(rf"{re.escape(name)} +{money(amount)}", printed)
    *months, whole = map(
        figures_in, page.partition('id="months"')[2].partition("</table>")[0].split("</tr>")[1:-1]
    )
    assert [sum(month[at] for month in months) for at in range(6)] == approx(whole, **cent) and whole[
        -1
    ] == summary.benefit


def test_a_further_slot_adds_what_a_larger_budget_earns(payments, few_trees):
    rows, policy = (
        payments[:7000].rename(columns={"is_fraud": "fraud"}),
        {"cost": 10, "label_delay": "1d", "chunk_size": 1000, "base_rate": 0},
    )
    (two, _), (three, _) = (run(rows, budget=budget, **policy) for budget in ("2/day", "3/day"))
    assert two.further_slots[0] == approx(
        {"alerts": 3, "benefit": three.benefit, "added_per_slot": three.benefit - two.benefit}
    )
    gains = (rows.amount * rows.fraud - 10).clip(0).groupby(rows.time.dt.date).nlargest(2)
    assert two.benefit < three.benefit and two.perfect_benefit_within_budget == approx(gains.sum())
    assert two.as_json()["settings"].items() >= {"budget": "2/day", "cost": 10, "entity": ["card"]}.items()


@pytest.mark.parametrize(("more", "stopped"), [({}, 300 + 20), ({"feedback_delay": "90m"}, 20)])
def test_a_stopped_cards_later_frauds_are_booked_apart(more, stopped):
    rows = [
        (1, "a", 50_000, 1, 0),
        (2, "a", 30_000, 1, 1),
        (3, "b", 1_000, 1, 0),
        (4, "a", 2_000, 1, 1),
        (5, "a", 4_000, 1, 200),
    ]
    summary, _ = run(frame_of(rows), suppress_repeats="1d", stops_card="1d", **more)
    assert (summary.benefit, summary.missed, summary.stopped_estimate) == (410, 370, stopped)


def test_the_report_names_its_source_dates_and_currency():
    frame_of([(1, "a", 50_000, 1, 0), (2, "a", 100, 0, 72)]).assign(currency="nok").to_csv(
        "march.csv", index=False
    )
    run("march.csv", report="report.html")
    assert re.search(
        r"(?s)of march.csv:.*2024-01-30 to 2024-02-02.*Money is in NOK", Path("report.html").read_text()
    )


def test_alerts_whose_chargebacks_are_still_to_come_are_open_and_show_no_loss(capsys, few_trees):
    random, rows = np.random.default_rng(0), 6000
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows) * 125 / rows, "D")
    payments = pd.DataFrame({"id": range(rows), "time": time, "amount": 400.0, "x": random.random(rows)})
    is_fraud = payments.x > 0.95
    reports = payments.assign(at=time + pd.to_timedelta(random.uniform(20, 30, rows), "D"))[is_fraud][
        ["id", "at"]
    ]

    def backtest(labels):
        return streamcs.backtest(
            payments, labels=labels, label_time="at", chunk_size=500, report="report.html"
        )

    complete, cut = backtest(reports), backtest(reports[reports["at"] <= time[-1]])
    assert not complete.open_alerts and list(complete.own_benefits()) == ["streamcs"]
    may = cut.by_month["2024-05"]
    assert (may["frauds"], may["open_alerts"], may["confirmed_benefit"]) == (0, may["priced_alerts"], 0)
    assert may["estimated_benefit"] == approx(complete.by_month["2024-05"]["benefit"], rel=0.3)
    assert cut.benefit < cut.confirmed_benefit < cut.estimated_benefit == approx(complete.benefit, rel=0.1)

    low, high = cut.estimated_interval
    assert cut.benefit <= low < complete.benefit < high

    show_summary(cut, 90)
    for text in (capsys.readouterr().out, Path("report.html").read_text()):
        assert "still to come" in text and money(cut.confirmed_benefit) in text
        assert (
            money(cut.benefit) not in text.replace(f"-{money(cut.benefit)}", "")
            and f">{money(may['benefit'])}" not in text
        )


@pytest.mark.parametrize(
    ("name", "is_used"), [("reported_at", True), ("Dispute Date", True), ("date", False)]
)
def test_the_time_of_each_report_is_found_only_where_its_name_says_so(name, is_used, few_trees):
    time = pd.date_range("2024-01-01", periods=1200, freq="2h")
    payments = pd.DataFrame({"id": range(1200), "time": time, "amount": 400.0})
    reports = pd.DataFrame({"id": range(1200), name: time + pd.Timedelta(days=20)})[::10]

    found = streamcs.backtest(payments, labels=reports)

    assert found.reported_by_day["7"] == approx(0 if is_used else 1, abs=0.05)


def test_in_a_young_shop_where_nothing_blocks_no_alert_is_imagined_to_and_the_range_holds_the_truth(tmp_path):
    frame = shop_of_new_customers(seed=1)
    labels = reports(frame[np.random.default_rng(0).random(len(frame)) > 0.1])
    labels = labels[labels.reported_at < frame.time.max()]
    summary, decided = online_orders.backtest(frame, tmp_path, labels, cost=8, state=tmp_path / "state")

    truth = (decided.amount * decided.is_fraud - 8)[decided.alert == 1].sum()
    low, high = summary.estimated_interval
    assert low < truth < high < 1.7 * truth
    trainer = (
        StateFile(tmp_path / "state").load({"hash_key": online_orders.SETTINGS["hash_key"]}).engine.trainer
    )
    assert trainer.alert_reports[Action.REVIEW].rate == 1
