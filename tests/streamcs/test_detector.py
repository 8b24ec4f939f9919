"""A program's own loop: what it is told, what it survives, and what it keeps."""

import pickle
from dataclasses import fields
from pathlib import Path

import pandas as pd
import pytest

import streamcs
from streamcs.settings import Settings

SETTINGS = {
    "entity": ["card", "merchant"],
    "chunk_size": 1500,
    "label_delay": "1d",
    "pass_through": ["channel"],
    "cost": 20,
}
DAY = pd.Timedelta("1D")
pytestmark = pytest.mark.usefixtures("few_trees")


@pytest.fixture
def days(payments):
    return [day for _, day in payments[:8000].groupby(payments.time.dt.date)]


def after(days, **more):
    detector = streamcs.Detector(**SETTINGS | more)
    for day in days:
        detector.score(day)
    return detector


@pytest.mark.parametrize(
    "more",
    [{"budget": "3/day", "suppress_repeats": "1d", "maturity": "9d"}, {"preset": "paper"}],
    ids=["default", "paper"],
)
def test_saved_or_pickled_it_carries_on_as_if_it_had_never_stopped(days, more):
    Path("rules.toml").write_text(
        '[[rule]]\nname = "known"\nwhen = "channel in @odd and amount > 200"\naction = "alert"'
    )
    more = more | {"rules": "rules.toml", "lists": {"odd": ["online"]}, "hash_key": "a secret"}
    steady, restarted, decided = after(days[:1], **more), after(days[:1], **more), []
    Path("rules.toml").unlink()
    for number, day in enumerate(days[1:]):
        restarted.save("state")
        restarted = (
            streamcs.Detector.load("state", hash_key="a secret")
            if number % 2
            else pickle.loads(pickle.dumps(restarted))
        )
        decided.append(steady.score(day))
        pd.testing.assert_frame_equal(restarted.score(day), decided[-1], check_exact=True)
        assert steady.label(days[number].id[:3]) == restarted.label(days[number].id[:3]) == 0
    assert len(steady.members) > 1 and "known" in set(pd.concat(decided).rule)
    assert b"a secret" not in Path("state").read_bytes()


def test_a_state_that_cannot_be_used_says_why(days):
    after(days[:1], hash_key="k").save("state")
    for changes, cause in (
        ({}, "hash_key"),
        ({"hash_key": "k", "entity": "merchant"}, "entity = card, merchant"),
    ):
        with pytest.raises(streamcs.InputError, match=cause):
            streamcs.Detector.load("state", **changes)
    cheap = streamcs.Detector.load("state", hash_key="k", **SETTINGS | {"cost": 0})
    assert cheap.score(days[1]).alert.all()
    Path("state").write_bytes(Path("state").read_bytes()[:-10_000])
    with pytest.raises(streamcs.InputError, match="damaged"):
        streamcs.Detector.load("state", hash_key="k")


def test_each_decision_has_its_outcome_its_reasons_and_the_fields(days):
    decided = after(days[:6], budget="2/day", cost=5).score(days[6])
    assert decided.channel.tolist() == days[6].channel.tolist()
    reasons = dict(list(decided.groupby("outcome").reasons))
    assert reasons["alert"].str.startswith("Raised by: ").all()
    assert reasons["over_budget"].str.startswith("The budget dropped it").all()
    missed = decided[(days[6].is_fraud == 1) & (decided.outcome == "passed")].reasons
    assert len(missed) and missed.str.contains("an alert needed .*Held down by|too small").all()


def test_a_column_that_is_absent_is_an_error_that_names_the_nearest(days):
    renamed = days[1].rename(columns={"card": "card_no"})
    with pytest.raises(streamcs.InputError, match=r"no column 'card'.*Did you mean 'card_no'"):
        after(days[:1]).score(renamed)
    days[0].to_csv("first.csv", index=False), renamed.to_csv("second.csv", index=False)
    with pytest.raises(streamcs.InputError, match=r"no column 'card' in second.csv. Did you mean 'card_no'"):
        streamcs.backtest(["first.csv", "second.csv"], **SETTINGS)
    assert after(days[:1]).score(days[1].rename(columns=str.upper)).equals(after(days[:1]).score(days[1]))


def test_a_bare_id_is_one_label_and_unknown_ids_are_counted(days, caplog):
    one, other = after(days[:2]), after(days[:2])
    assert one.label(days[1].id.iloc[0]) == 0 and not caplog.text
    assert other.label([days[1].id.iloc[0], "nobody", 7]) == 2 and "2 of the 3 ids" in caplog.text
    assert one.score(days[2]).equals(other.score(days[2]))


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        ({"amount": None}, "rejected"),
        ({"time": pd.NaT}, "rejected"),
        ({"time": pd.Timestamp("2001-01-01")}, "passed"),
        ({"time": pd.Timestamp("2099-01-01")}, "passed"),
    ],
    ids=["no amount", "no time", "late", "future"],
)
def test_a_bad_row_costs_that_row(days, change, outcome, caplog):
    bad = (
        days[3][:1]
        .assign(**{"id": "bad", "card": "own", "merchant": "own", "amount": 1.0, "is_fraud": 0} | change)
        .set_axis([-1])
    )
    clean, troubled = after(days[:3]), after(days[:3])
    decided = troubled.score(pd.concat([days[3][:9], bad, days[3][9:]]))
    assert decided.outcome[-1] == outcome and not decided.alert[-1] and caplog.text
    assert decided.outcome.drop(-1).isin(["alert", "passed"]).all()
    caplog.clear(), clean.score(days[3])
    ours, theirs = (pd.concat(map(detector.score, days[4:])) for detector in (troubled, clean))
    assert not caplog.text and troubled.members == clean.members
    assert ours.probability.corr(theirs.probability) > 0.9  # the row shifts each chunk by one


def test_after_a_long_pause_the_clock_follows_even_single_rows(days, caplog):
    detector = after(days[:1])
    for rows in range(4):
        caplog.clear(), detector.score(days[1][rows : rows + 1].assign(time=lambda row: row.time + 30 * DAY))
        assert bool(caplog.text) == (rows < 2)


def test_a_frame_that_would_erase_the_past_needs_force(days):
    detector, ahead = after(days[:2]), days[2].assign(time=days[2].time + 365 * DAY)
    with pytest.raises(streamcs.InputError, match="leap 365 days ahead"):
        detector.score(ahead)
    assert detector.score(days[2]).equals(after(days[:2]).score(days[2]))
    assert len(detector.score(ahead.assign(id="next " + ahead.id), force=True)) == len(ahead)


@pytest.mark.parametrize("documented", [streamcs.Detector, streamcs.backtest])
def test_help_gives_every_setting_with_its_default(documented):
    assert "cost : default 90\n    What one review costs." in documented.__doc__
    assert all(f"\n{item.name} : " in documented.__doc__ for item in fields(Settings))


def test_dicts_get_the_decisions_that_a_dataframe_gets(days):
    Path("rules.toml").write_text('[[rule]]\nname = "large"\nwhen = "amount > 300"\naction = "alert"')
    by_frame = after(days[:-1], rules="rules.toml")
    by_list, one_by_one = (pickle.loads(pickle.dumps(by_frame)) for _ in range(2))
    day = days[-1][:300].astype({"amount": object})
    day.iloc[5, day.columns.get_loc("amount")] = "lots"
    day = pd.concat([day, day[:2]])  # which are retries

    frame = by_frame.score(day)
    expected = frame.astype(object).where(frame.notna(), None).to_dict("records")
    assert by_frame.members and {"alert", "rejected"} < set(frame.outcome) and "large" in set(frame.rule)
    payments = day.to_dict("records")
    assert by_list.score(payments) == expected
    assert list(by_list.score(payments[0])) == list(frame)
    without_blanks = [{name: value for name, value in one.items() if value == value} for one in payments]
    assert [one_by_one.score(payment) for payment in without_blanks] == expected


def test_a_dict_may_be_nested_and_anything_else_is_refused():
    detector = streamcs.Detector(entity="card.id", base_rate=0.5)
    decision = detector.score({"id": 7, "time": "2024-05-01T10:00:00", "amount": 400, "card": {"id": "c"}})
    assert decision["id"] == "7" and decision["alert"] is True and decision["incident"] is None
    assert detector.score([]) == []
    for mistake in ({}, "a payment", [1, 2], None):
        with pytest.raises(streamcs.InputError, match="Give a dict"):
            detector.score(mistake)
    with pytest.raises(streamcs.InputError, match=r"no column 'card\.id' in the payments"):
        detector.score({"id": 8, "time": "2024-05-01T10:00:01", "amount": 400})
