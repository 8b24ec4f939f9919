import numpy as np
import pandas as pd
import pytest

from tests.online_orders import attack, backtest, day, in_order, orders

pytestmark = pytest.mark.usefixtures("few_trees")

BREAKAGES = {
    "amounts in cents": ("amount", lambda rows: rows.amount * 100, "changed_units"),
    "amounts in hundreds": ("amount", lambda rows: rows.amount / 100, "changed_units"),
    "a blank category": ("country", lambda rows: None, "blank_field"),
    "a blank number": ("issuer", lambda rows: np.nan, "blank_field"),
    "a blank entity": ("card", lambda rows: None, "blank_field"),
    "a blank sensitive field": ("ip", lambda rows: None, "blank_field"),
    "another spelling": ("product", lambda rows: rows["product"].str.upper(), "changed_values"),
    "a number in other units": ("basket", lambda rows: rows.basket * 1000, "changed_units"),
}


def time_of(text):
    return pd.Timestamp(text).tz_localize(None)


@pytest.mark.parametrize(("field", "broken", "kind"), BREAKAGES.values(), ids=BREAKAGES)
def test_a_broken_field_is_one_incident_within_100_payments_and_closes(tmp_path, field, broken, kind):
    frame = orders(20, 300)
    is_broken = frame.time.between(day(14.5), day(16.5))
    frame[field] = frame[field].mask(is_broken, broken(frame))
    summary, _ = backtest(frame, tmp_path, sensitive=("ip",))
    (incident,) = summary.incidents
    assert incident["kind"] == kind and field in incident["fields"]
    assert day(14.5) < time_of(incident["opened"]) <= frame.time[is_broken].iloc[99]
    assert day(16.5) < time_of(incident["closed"]) < day(17)
    assert bool(summary.about_suspect_amounts) == (field == "amount")


def test_a_lasting_change_becomes_the_usual_and_makes_no_surge(tmp_path):
    frame = orders(34, 300)
    frame["product"] = frame["product"].mask(frame.time > day(14), frame["product"].str.upper())
    (incident,) = backtest(frame, tmp_path)[0].incidents
    assert day(20.9) <= time_of(incident["closed"]) < day(22)


def test_a_storm_of_odd_payments_is_a_surge_and_no_broken_feed(tmp_path):
    frame = in_order(orders(20, 300), attack("it", 15, 0.5, 3_000, (1, 1.5), country=None))
    summary, _ = backtest(frame, tmp_path)
    assert [incident["kind"] for incident in summary.incidents] == ["surge"]
    assert summary.members_held_back == 0


def test_payments_that_stop_are_reported_within_three_usual_silences(tmp_path):
    frame = orders(20, 300)
    frame = frame[~frame.time.between(day(14.5), day(15.5))]
    (incident,) = backtest(frame, tmp_path)[0].incidents
    usual = frame.time[frame.time < day(14)].diff().max()
    assert incident["kind"] == "no_payments"
    assert time_of(incident["opened"]) - time_of(incident["since"]) <= 3 * usual
    assert time_of(incident["closed"]) == frame.time[frame.time > day(15.5)].min()


def test_a_shop_that_closes_each_night_and_weekend_is_soon_left_alone(tmp_path):
    frame = orders(56, 200)
    frame = frame[frame.time.dt.hour.between(9, 17) & (frame.time.dt.day_of_week < 5)]
    incidents = backtest(frame, tmp_path)[0].incidents
    assert all(time_of(incident["opened"]) < day(14) for incident in incidents)


def test_reports_that_stop_are_reported_and_hold_the_members(tmp_path):
    frame = orders(50, 200, fraud_rate=0.04)
    frauds = frame[frame.is_fraud]
    labels = pd.DataFrame({"id": frauds.id, "reported_at": frauds.time + pd.Timedelta(days=2)})
    summary, _ = backtest(frame, tmp_path, labels[~labels.reported_at.between(day(30), day(44))])
    (incident,) = summary.incidents
    assert incident["kind"] == "no_labels" and day(30) < time_of(incident["opened"]) < day(32.5)
    assert summary.members_held_back >= 1
