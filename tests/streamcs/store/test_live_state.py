"""A state with default settings believes real labels, and is not misled by its own rows."""

import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamcs
from streamcs.daily import score_files
from streamcs.progress import Progress

START = pd.Timestamp("2024-03-01")
DAY = pd.Timedelta("1D")
ALERTS = {"base_rate": 0.5, "entity": "card", "chunk_size": 100_000, "preset": "default"}


def day(number, rows=10, amount=1000.0, **columns):
    """Too few to train a member, so that P stays at the base rate."""
    ids = [f"{number}-{row}" for row in range(rows)]
    time = START + number * DAY + pd.to_timedelta(np.arange(rows), "min")
    return pd.DataFrame({"id": ids, "time": time, "amount": amount, "card": ids, **columns})


def ledger_of(detector):
    return detector._state.engine.labeller.ledger


def score_file(detector, rows, **options):
    """What `streamcs score` does."""
    tables = score_files(detector._state, rows, options.pop("labels", None), Progress(), force=True)
    return [table.to_pandas() for table in tables]


def score_frame(detector, rows):
    return detector.score(rows)


@pytest.fixture
def backtested():
    streamcs.backtest(day(0, is_fraud=[1] + [0] * 9), state="state", **ALERTS)
    return streamcs.Detector.load("state")


@pytest.mark.parametrize("score", [score_file, score_frame])
@pytest.mark.parametrize("not_yet", [0, None], ids=["zero", "blank"])
def test_a_rows_zero_or_blank_undoes_no_chargeback_and_leaves_no_row_out(backtested, score, not_yet):
    score(backtested, day(1, is_fraud=pd.array([not_yet] * 10, "Int64")))
    backtested.label(["1-0", "1-1", "1-2"])
    score(backtested, day(40, rows=3, amount=1.0, is_fraud=0))
    ledger = ledger_of(backtested)
    assert (ledger.benefit, ledger.totals["transactions"], ledger.totals["unknown"]) == (3000 - 900, 10, 0)


def test_a_backtests_last_zeros_undo_no_chargeback_either(backtested):
    backtested.label("0-5")
    backtested.score(day(20, is_fraud=0))
    probe = backtested.score(day(21, rows=1, is_fraud=0).assign(card="0-5"))
    features = backtested._state.engine.log.batches[-1].numbers[-1]
    assert (
        len(probe) == 1
        and features[backtested._state.engine.ensemble.layout.numbers.index("card@fraud_run")] == 1
    )


def test_a_later_export_that_marks_a_fraud_is_learned_from(backtested):
    score_file(backtested, day(1, is_fraud=0))
    score_file(backtested, pd.concat([day(1, is_fraud=[1] + [0] * 9), day(2, amount=1.0, is_fraud=0)]))
    score_file(backtested, day(40, amount=1.0, is_fraud=0))
    assert ledger_of(backtested).money("recovered") == 1000


@pytest.mark.parametrize("start", ["backtest", "nothing"])
def test_it_matures_after_thirty_days_and_takes_a_chargeback_on_day_seventy(backtested, start):
    detector = backtested if start == "backtest" else streamcs.Detector(**ALERTS)
    matured = []
    for number in (1, 30, 32, 71):
        detector.score(day(number, amount=1000.0 if number == 1 else 1.0, is_fraud=0))
        matured.append(ledger_of(detector).totals["alerts"])
    assert matured == [0, 0, 10, 10]
    assert detector.label("1-0") == 0 and ledger_of(detector).benefit == 100


def test_a_user_who_says_how_late_labels_come_is_believed():
    detector = streamcs.Detector(**ALERTS, label_delay="7d")
    detector.score(day(1)), detector.score(day(9))
    assert ledger_of(detector).totals["transactions"] == 10


@pytest.mark.parametrize(
    ("before", "after", "matured"), [("3d", "40d", [0, 0, 10]), ("40d", "3d", [10, 20, 30])]
)
def test_maturity_can_be_changed_later(before, after, matured):
    detector = streamcs.Detector(**ALERTS, maturity=before)
    detector.score(day(1)), detector.save("state")
    try:
        detector = streamcs.Detector.load("state", maturity=after)
    except streamcs.InputError as refusal:
        pytest.fail(str(refusal))
    seen = []
    for number in (5, 20, 42):
        detector.score(day(number))
        seen.append(ledger_of(detector).totals["transactions"])
    assert seen == matured
    detector.score(day(95))
    assert detector.label("1-0") == 0  # a case takes labels for the longer of the two


@pytest.mark.parametrize("score", [score_file, score_frame])
@pytest.mark.parametrize("is_alone", [False, True])
def test_one_row_dated_six_days_ahead_matures_nothing(score, is_alone):
    detector = streamcs.Detector(**ALERTS, maturity="5d")
    detector.score(day(1))
    score(detector, day(8, rows=1) if is_alone else pd.concat([day(2), day(8, rows=1)]))
    assert ledger_of(detector).totals["transactions"] == 0
    score(detector, day(9))
    assert ledger_of(detector).totals["transactions"] >= 10


def test_a_weekend_near_the_end_of_a_long_file_is_no_stray_date(caplog):
    past = pd.concat([day(number, rows=100, amount=1.0) for number in (*range(10), 13)])[:-70]
    streamcs.backtest(past.assign(is_fraud=0), state="state", entity="none")
    assert (
        streamcs.Detector.load("state")._state.engine.log.batches[-1].scored_at[-1]
        == past.time.max().value // 1000
    )


def test_a_budgets_day_is_the_shops():
    times = pd.to_datetime(["2024-03-01 08:00", "2024-03-01 20:00", "2024-03-02 08:00"])
    detector = streamcs.Detector(**ALERTS, budget="1/day", time_zone="America/Los_Angeles")
    decided = detector.score(day(0, rows=3).assign(time=times, amount=[1000, 2000, 3000]))
    assert decided.outcome.tolist() == ["alert", "over_budget", "alert"]


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Asia/Kolkata"])
def test_the_hour_in_a_reason_is_the_shops(zone, few_trees):
    times = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(3000) * 10, "min"))
    is_fraud = (times + pd.Timedelta("30min" if zone == "Asia/Kolkata" else 0)).dt.hour == 3
    payments = pd.DataFrame({"id": range(3000), "time": times, "amount": 500, "is_fraud": is_fraud})
    streamcs.backtest(payments, decisions="out.csv", time_zone=zone, label_delay="1h", entity="none")
    hours = "02:30 and 03:30" if zone == "Asia/Kolkata" else "03:00 and 04:00"
    assert f"it was between {hours} {zone}" in pd.read_csv("out.csv")[is_fraud].reasons.iloc[-1]


@pytest.mark.parametrize("maker", ["backtest", "detector"])
def test_a_new_state_is_keyed_and_only_its_owner_can_read_it(maker, monkeypatch, tmp_path):
    for _ in range(2):
        if maker == "backtest":
            streamcs.backtest(day(0, is_fraud=0), state="state")
        else:
            (detector := streamcs.Detector()).score(day(0)), detector.save("state")
    assert [stat.S_IMODE(path.stat().st_mode) for path in Path().glob("state*")] == [0o600]
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "another machine"))
    with pytest.raises(streamcs.InputError, match="hash_key that is not here"):
        streamcs.Detector.load("state")


def test_with_no_home_for_a_key_a_detector_scores_but_does_not_save(monkeypatch, tmp_path):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "a file"))
    detector = streamcs.Detector(**ALERTS)
    assert detector.score(day(0)).alert.all()
    with pytest.raises(streamcs.InputError, match="STREAMCS_HASH_KEY"):
        detector.save("state")
