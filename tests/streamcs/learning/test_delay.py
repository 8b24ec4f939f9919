import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamcs
from streamcs.columns.units import DAY
from streamcs.learning import delay
from streamcs.learning.delay import Delays, Reports
from streamcs.simulator import COLUMNS, report_delays
from tests.samples import examples, in_time


def quick_with_a_long_tail(rows, random):
    days = np.where(random.random(rows) < 0.8, random.lognormal(1.05, 0.6, rows), random.uniform(5, 85, rows))
    return (days * DAY).astype(np.int64)


SHAPES = {
    "lognormal": lambda rows, random: report_delays(rows, 14 * DAY, random),
    "quick": quick_with_a_long_tail,
}


def estimated(arriving):
    return Delays(30 * DAY, 90 * DAY).updated(
        arriving[arriving.is_row], arriving[~arriving.is_row], int(arriving.at[-1])
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("most_reports", [delay.MOST_REPORTS, 4000])
def test_the_curve_and_the_unreported_money_are_near_the_truth(shape, seed, most_reports, monkeypatch):
    monkeypatch.setattr(delay, "MOST_REPORTS", most_reports)
    rows = examples(200_000, seed)
    delays = shape(len(rows), np.random.default_rng(seed + 100))  # not the rows' own draws
    arriving = in_time(rows, delays, days=120)
    estimate = estimated(arriving)
    for days in (7, 30, 60):
        assert estimate.by_day[str(days)] == pytest.approx((delays <= days * DAY).mean(), abs=0.05)
    unreported = rows.amount[rows.fraud].sum() - arriving.amount[arriving.fraud].sum()
    assert estimate.unreported == pytest.approx(unreported, rel=0.2)


def test_the_plain_share_of_reports_so_far_would_not_pass():
    rows = examples(200_000)
    delays = SHAPES["lognormal"](len(rows), np.random.default_rng(100))
    reports = estimated(in_time(rows, delays, days=120)).reports
    assert (reports.at - reports.time <= 30 * DAY).mean() > (delays <= 30 * DAY).mean() + 0.04


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50), st.booleans()), max_size=30))
def test_any_reports_give_a_rising_curve_that_ends_at_one(triples):
    time, delays, alert = np.array(triples, np.int64).reshape(-1, 3).T
    reports = Reports(
        np.arange(len(time), dtype=np.uint64), time, time + delays, alert == 1, np.ones(len(time))
    )
    estimate = Delays(30, 90, now=100, reports=reports)
    for alerted in (False, True):
        shares = estimate.completeness(np.arange(101, -2, -1), np.full(103, alerted))
        assert shares[0] >= 0 and (np.diff(shares) >= 0).all() and shares[-1] == 1


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_backtest_reports_both_estimates(shape, few_trees):
    payments = streamcs.simulate(days=120, per_day=500, seed=5)
    payments["is_fraud"] |= np.random.default_rng(0).random(len(payments)) < 0.08
    delays = shape(len(payments), np.random.default_rng(1))
    reported = (payments.time + pd.to_timedelta(delays, "us")).where(payments.is_fraud == 1)
    settings = COLUMNS | {"entity": (), "label_time": "reported", "chunk_size": 30_000}
    summary = streamcs.backtest(payments.assign(reported=reported), **settings)
    for days in (7, 30, 60):
        assert summary.reported_by_day[str(days)] == pytest.approx((delays <= days * DAY).mean(), abs=0.05)
    unreported = payments.amount[reported > payments.time.max()].sum()
    assert summary.unreported_fraud_amount == pytest.approx(unreported, rel=0.2)


@pytest.mark.parametrize("days", [10, 20, 40])
def test_a_young_curve_allows_for_the_reports_that_are_slower_than_the_stream_is_old(days):
    rows, estimates = examples(20_000), []
    for seed in range(100, 106):
        delays = SHAPES["lognormal"](len(rows), np.random.default_rng(seed))
        estimates.append(estimated(in_time(rows, delays, days=days)).curve(np.array(days * DAY)))
    assert np.mean(estimates) == pytest.approx((delays <= days * DAY).mean(), rel=0.2)


@pytest.mark.parametrize("median", [DAY // 24, DAY])
@pytest.mark.parametrize("spread", [0, 0.8])
def test_quick_labels_soon_outweigh_the_prior(median, spread):
    rows = examples(2000)
    delays = (median * np.random.default_rng(100).lognormal(0, spread, len(rows))).astype(np.int64)
    assert estimated(in_time(rows, delays, days=7)).curve(np.array(7 * DAY)) > 0.9
