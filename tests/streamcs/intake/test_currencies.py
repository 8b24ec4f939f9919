"""A second currency that comes late is never priced as the first."""

from contextlib import closing

import pandas as pd
import pytest

import streamcs
from streamcs.daily import score_files
from streamcs.progress import Progress
from streamcs.store.formats import HEAD
from streamcs.store.loading import current_run
from streamcs.store.state_file import StateFile

PAYMENTS = streamcs.simulate(days=4, per_day=40, seed=3).drop(columns="is_fraud")
IN_DOLLARS = {
    "a column": (PAYMENTS.assign(currency="usd"), {"amount": 30_000, "currency": "JPY"}),
    "a sign": (PAYMENTS.assign(amount=PAYMENTS.amount.map("${:.2f}".format)), {"amount": "¥30000"}),
}


def days(form):
    """A first day in dollars, and a second whose last payment is in yen."""
    payments, yen = IN_DOLLARS[form]
    return payments[:40], pd.concat([payments[40:99], payments[99:100].assign(**yen)])


@pytest.mark.parametrize("form", IN_DOLLARS)
def test_a_detector_a_loaded_state_and_a_daily_file_all_reject_it(form, caplog):
    first, second = days(form)
    detector = streamcs.Detector(base_rate=0.5)
    detector.score(first)
    detector.save("state")
    for decisions in (detector.score(second), streamcs.Detector.load("state").score(second)):
        assert (decisions.outcome == "rejected").tolist() == [False] * 59 + [True]
        assert not decisions.alert.iloc[-1] and "see the rates setting" in decisions.reasons.iloc[-1]
    second.to_csv("day.csv", index=False)
    assert sum(map(len, score_files(StateFile("state").load({}), ["day.csv"], None, Progress()))) == 59
    assert "line 61: amount is in a currency that has no rate" in caplog.text


def test_a_rate_that_is_given_later_prices_it():
    first, second = days("a column")
    detector = streamcs.Detector()
    detector.score(first)
    detector.save("state")
    assert streamcs.Detector.load("state", rates="USD=1,JPY=0.01").score(second).amount.iloc[-1] == 300


def test_a_state_that_stored_no_currency_finds_it_in_its_decisions():
    first, second = days("a column")
    streamcs.backtest(first.assign(label=0), state="state")
    with closing(StateFile("state").open(to_write=True)) as database, database.writing():
        head = current_run(database).head
        del head.settings["rates"]
        head.lacks_currency = True  # as the upgrade marks it
        database.rows("UPDATE runs SET head = ?", HEAD.pack(head))
    assert (streamcs.Detector.load("state").score(second).outcome == "rejected").tolist() == [False] * 59 + [
        True
    ]


@pytest.mark.parametrize("form", IN_DOLLARS)
def test_one_file_is_refused_even_if_its_sample_misses_the_second_currency(form, monkeypatch):
    monkeypatch.setattr("streamcs.reading.inference.sample._MOST_ROWS", 20)
    with pytest.raises(streamcs.InputError, match=r"mixed currencies.*--rates"):
        streamcs.backtest(pd.concat(days(form)).assign(label=0))


@pytest.mark.parametrize(
    ("minor_units", "currency", "amount"),
    [
        *[("stripe", "isk", 50), ("stripe", "ugx", 50), ("stripe", "mga", 5000), ("stripe", "jpy", 5000)],
        *[("adyen", "ISK", 50), ("adyen", "CLP", 50), ("adyen", "IDR", 5000), ("adyen", "CVE", 5000)],
        *[
            ("currency", "ISK", 5000),
            ("currency", "BGN", 50),
            ("currency", "HRK", 50),
            ("currency", "ANG", 50),
        ],
    ],
)
def test_minor_units_are_those_of_the_processor_that_is_named(minor_units, currency, amount):
    payment = pd.DataFrame({"time": [1_700_000_000], "amount": 5000, "currency": currency})
    assert streamcs.Detector(minor_units=minor_units).score(payment).amount.item() == amount


@pytest.mark.parametrize("minor_units", [2, "currency"])
def test_the_warning_about_minor_units_names_the_processors(minor_units, caplog):
    streamcs.Detector(minor_units=minor_units).score(PAYMENTS.assign(currency="isk"))
    assert "'ISK'" in caplog.text and "'stripe' or 'adyen'" in caplog.text
