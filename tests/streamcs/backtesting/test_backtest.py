import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import streamcs
from streamcs.backtesting.run import BacktestInputs, BacktestOutputs, run_backtest
from streamcs.engine import engine
from streamcs.progress import Progress
from streamcs.settings import Settings
from streamcs.simulator import COLUMNS

SETTINGS = COLUMNS | {"chunk_size": 4000, "label_delay": "1d"}
DAY = pd.Timedelta(days=1)


def decide(frame, **settings):
    summary = streamcs.backtest(frame, decisions="decisions.csv", **SETTINGS | settings)
    return summary, pd.read_csv("decisions.csv", index_col="id")


def test_the_summary_is_what_its_alerts_earn(payments):
    summary, decisions = decide(
        payments.sample(frac=1, random_state=0), measure_from="2020-01-12", fraud_fee=15
    )
    rows = payments[payments.time >= "2020-01-12"].join(decisions[["alert", "probability"]], on="id")
    gain = rows.is_fraud * (rows.amount + 15) - 90
    assert (rows.alert == (rows.probability * (rows.amount + 15) > 90)).all()
    assert (summary.transactions, summary.alerts, summary.frauds) == (
        len(rows),
        rows.alert.sum(),
        rows.is_fraud.sum(),
    )
    assert summary.benefit == pytest.approx(gain[rows.alert == 1].sum())
    assert summary.share_of_perfect > 0.15  # streams of this size earn 0.2 to 0.6, by their seed
    assert summary.perfect_benefit == pytest.approx(gain[gain > 0].sum())
    assert summary.alert_all_benefit == pytest.approx(gain[rows.amount + 15 > 90].sum())
    assert summary.out_of_reach == pytest.approx((gain + 90)[gain <= 0].sum())
    assert summary.members_held_back == 0  # the simulator's shift is real, and is accepted


def assert_same_decisions(part, whole, relabelled):
    """A payment that passed gets a sentence only if it was a miss, so that alone follows its label."""
    whole = whole[: len(part)].copy()
    for decisions in (part, whole):
        decisions.loc[relabelled.to_numpy() & (decisions.outcome == "passed"), "reasons"] = ""
    pd.testing.assert_frame_equal(part, whole, check_exact=True)


@pytest.mark.parametrize(
    "settings", [{}, {"preset": "paper"}, {"feedback_delay": "2h", "budget": "5/day"}], ids=str
)
def test_no_score_depends_on_the_future_or_on_the_size_of_a_block(payments, settings, monkeypatch, few_trees):
    whole = decide(payments, **settings)[1]
    past = payments[:13_137].copy()
    not_due = past.time > past.time.max() - pd.Timedelta(settings.get("feedback_delay", "1D"))
    past.loc[not_due, "is_fraud"] ^= 1
    monkeypatch.setattr(engine, "_LARGEST_BLOCK", 97)
    assert whole.probability.nunique() > 10
    assert_same_decisions(decide(past, **settings)[1], whole, relabelled=not_due)


def test_with_chargebacks_no_score_depends_on_the_future_or_on_the_size_of_a_block(
    payments, monkeypatch, few_trees
):
    rows = payments[::2]
    delays = pd.to_timedelta(np.random.default_rng(0).uniform(0, 14, len(rows)), "D")
    rows = rows.assign(at=(rows.time + delays).where(rows.is_fraud == 1))
    settings = {"label_time": "at", "maturity": "10d"}
    whole, past = decide(rows, **settings)[1], rows[:10_137].copy()
    past.loc[past["at"] > past.time.max(), "is_fraud"] = 0
    monkeypatch.setattr(engine, "_LARGEST_BLOCK", 97)
    assert whole.probability.nunique() > 10
    assert_same_decisions(decide(past, **settings)[1], whole, relabelled=past["at"] > past.time.max())


def test_shuffled_labels_earn_nothing(payments):
    shuffled = payments.assign(is_fraud=np.random.default_rng(0).permutation(payments.is_fraud))
    assert decide(shuffled)[0].share_of_perfect < 0.1


def test_the_defaults_beat_both_trivial_policies_on_a_small_stream():
    summary = streamcs.backtest(streamcs.simulate(days=100, per_day=100, seed=3))
    assert summary.transactions < 10_500 and summary.benefit > max(0, summary.alert_all_benefit)


def test_each_label_arrives_at_its_own_time(payments):
    times = payments.time[0] + pd.to_timedelta([0, 1, 2, 3, 4], "h")
    arrives = [times[2] + pd.Timedelta("1s"), None, None, None, None]
    rows = payments[:5].assign(time=times, card="one", is_fraud=[1, 0, 0, 0, 0], reported=arrives)
    seen, settings = [], Settings(**SETTINGS, label_time="reported")

    def watch(scored, schema):
        seen.extend(scored.decisions.numbers[:, scored.ensemble.layout.numbers.index("card@fraud_run")])

    run_backtest(BacktestInputs(rows), settings, Progress(), BacktestOutputs(observer=watch))
    assert np.nan_to_num(seen).tolist() == [0, 0, 0, 1, 1]


def test_a_chargeback_file_gives_what_the_label_column_gives(payments, caplog, few_trees):
    frauds = payments[payments.is_fraud == 1]
    chargebacks = pd.DataFrame(
        {"ID": [*frauds.id, "nobody"], "opened": [*(frauds.time + DAY), frauds.time.max()]}
    )
    chargebacks.to_csv("chargebacks.csv", index=False)
    joined = decide(
        payments.drop(columns="is_fraud"),
        label=None,
        labels="chargebacks.csv",
        label_time="opened",
        maturity="1d",
    )
    inline = decide(payments)
    for month, lines in inline[0].by_month.items():  # beside these, chargebacks give the open alerts
        assert lines.items() <= joined[0].by_month[month].items()
    assert replace(joined[0], by_month=inline[0].by_month) == inline[0] and joined[1].equals(inline[1])
    assert f"1 of the {len(chargebacks)} labels name an id that no transaction has" in caplog.text


def test_a_file_too_short_for_a_chunk_runs_and_says_what_to_set(payments, caplog):
    with caplog.at_level(logging.WARNING):
        summary, decisions = decide(
            payments[:50].assign(amount=10.0, is_fraud=[1] + [0] * 49), base_rate=0.25
        )
    assert (
        "--label-delay" in caplog.text
        and set(decisions.ensemble) == {"base-rate"}
        and set(decisions.probability) == {0.25}
    )
    assert (summary.cold_start_transactions, summary.perfect_benefit, summary.share_of_perfect) == (
        50,
        0,
        None,
    )


def test_a_loss_is_shown_as_it_is_and_blank_labels_are_not_priced(payments):
    rows = payments[:4].assign(amount=[1000, 1000, -1000, 0], is_fraud=[0, None, 1, 0])
    summary, decisions = decide(rows, base_rate=1)
    assert decisions.alert.tolist() == [1, 1, 0, 0]
    assert (summary.benefit, summary.unlabelled, summary.fraud_amount) == (-90, 1, -1000)


def test_what_a_budget_suppresses_is_priced(payments, few_trees):
    free, (limited, decisions) = decide(payments)[0], decide(payments, budget="3/day", suppress_repeats="1d")
    assert decisions[decisions.alert == 1].time.str[:10].value_counts().max() == 3
    assert limited.suppressed["over_budget"] and limited.suppressed["repeat"]
    assert limited.alerts + sum(limited.suppressed.values()) == free.alerts
    assert limited.benefit + sum(limited.suppressed_benefit.values()) == pytest.approx(free.benefit)


def test_an_input_is_never_overwritten(payments):
    payments[:10].to_csv("payments.csv")
    with pytest.raises(streamcs.InputError, match="overwritten"):
        streamcs.backtest("payments.csv", decisions="./payments.csv")


def test_the_detector_decides_as_the_backtest_does(payments, few_trees):
    detector = streamcs.Detector(**SETTINGS, hash_key="k")
    scored = pd.concat(detector.score(day) for _, day in payments[:9000].groupby(payments.time.dt.date))
    assert scored.probability.tolist() == decide(payments[:9000], hash_key="k")[1].probability.tolist()
    assert scored.index.equals(payments[:9000].index) and len(detector.members) == 9000 // 4000


def test_the_detector_learns_from_reported_frauds(payments, few_trees):
    detector, gain = streamcs.Detector(chunk_size=4000, maturity="1d"), 0
    for _, day in payments.groupby(payments.time.dt.date):
        alert = detector.score(day.drop(columns="is_fraud")).alert
        gain += (day.amount * day.is_fraud - 90)[alert].sum()
        detector.label(day.id[day.is_fraud == 1])
    assert gain > 5000


@pytest.mark.parametrize("apart", ["1s", "3D"])
def test_a_repeated_id_is_the_same_money(payments, apart):
    times = pd.date_range("2024-01-01", periods=5, freq=apart)
    rows = payments.iloc[[0, 0, 1, 1, 1]].assign(
        id=list("aabbb"), time=times, amount=[100, 100, 100, 400, 400], is_fraud=1
    )
    summary, decisions = decide(rows, base_rate=0.5, report="report.html")
    assert decisions.outcome.tolist() == ["passed", "passed", "passed", "alert", "duplicate"]
    assert decisions.action.tolist()[-2:] == ["review", "review"] and summary.alerts == 1
    assert (summary.frauds, summary.fraud_amount, summary.missed, summary.benefit) == (2, 500, 100, 310)
    assert summary.perfect_benefit == summary.alert_all_benefit == 320


def test_where_the_workers_default_differs_the_backtest_says_what_to_set(payments, caplog):
    with caplog.at_level(logging.INFO):
        decide(payments[:50], maturity="30d"), decide(payments[:50].assign(at=None), label_time="at")
        assert "they agree" not in caplog.text
        decide(payments[:50])
    assert "in the workers after 30d. With --maturity 1d they agree" in caplog.text


def test_labels_beyond_the_window_are_counted(payments, caplog):
    rows = payments[:5000]
    decide(
        rows.assign(at=(rows.time + 3 * DAY).where(rows.index < 7)),
        label_time="at",
        maturity="1d",
        label_window="1d",
    )
    assert "7 labels came too late" in caplog.text


def test_a_slow_stream_is_refreshed_while_its_chunk_fills_whatever_the_size_of_a_block(
    monkeypatch, caplog, few_trees
):
    payments = streamcs.simulate(days=100, per_day=50, seed=3)
    whole = decide(payments, chunk_size=None)[1]
    days_in_use = pd.to_datetime(whole.time).groupby(whole.ensemble).agg(np.ptp) / DAY
    assert days_in_use.max() < 14.5 and not caplog.text

    monkeypatch.setattr(engine, "_LARGEST_BLOCK", 7)
    assert decide(payments[:3001], chunk_size=None)[1].equals(whole[:3001])


def test_a_label_file_with_only_a_header_is_named_as_the_cause(payments):
    payments[["id"]][:0].to_csv("labels.csv", index=False)
    with pytest.raises(streamcs.InputError, match="no labels to read"):
        streamcs.backtest(payments[:50].drop(columns="is_fraud"), labels="labels.csv")
