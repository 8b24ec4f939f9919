import re

import numpy as np
import pandas as pd
import pytest

import streamcs
from tests.online_orders import SETTINGS, attack, backtest, day, in_order, orders, payments_of

pytestmark = pytest.mark.usefixtures("few_trees")

ATTACKS = {
    "a numeric code": (300, {"days": 3, "payments": 150, "issuer": 777}, {"issuer": "777"}),
    "a mail domain": (
        300,
        {"days": 3, "payments": 150, "email": lambda card: f"x{card}@box.example"},
        {"email:domain": "box.example"},
    ),
    "a network": (
        300,
        {"days": 3, "payments": 150, "ip": lambda card: f"203.0.113.{card % 250}"},
        {"ip:network": "203.0.113.0/24"},
    ),
    "three common values together": (
        300,
        {"days": 3, "payments": 150, "country": "DE", "product": "games", "channel": "phone"},
        {"country": "DE", "product": "games", "channel": "phone"},
    ),
    "a burst of tiny amounts": (
        300,
        {"days": 0.01, "payments": 200, "amounts": (1, 1.9)},
        {"amount": "1 to 2"},
    ),
    "a slow ring in a shop of 100 a day": (
        100,
        {"days": 9, "payments": 70, "issuer": 777},
        {"issuer": "777"},
    ),
}


@pytest.mark.parametrize(("per_day", "planted", "segment"), ATTACKS.values(), ids=ATTACKS)
def test_an_attack_is_one_incident_by_its_25th_payment_and_closes(tmp_path, per_day, planted, segment):
    frame = in_order(orders(36, per_day), attack("it", 20.3, **planted))
    summary, decided = backtest(frame, tmp_path, labels=pd.DataFrame({"id": ["o0"], "reported_at": [day(1)]}))
    (incident,) = summary.incidents
    own = decided[decided.attack == "it"]
    assert own.incident.iloc[24:].eq(incident["id"]).all()
    assert incident["segment"] == segment and incident["closed"]
    assert len(own) <= incident["payments"] <= 1.2 * len(own) and incident["usual_payments"] < 0.2 * len(own)
    assert abs(pd.Timestamp(incident["since"]).tz_localize(None) - own.time.min()) < pd.Timedelta(days=1)
    assert not own.alert.any(), "a surge alone stops nobody"


def test_an_incident_says_its_figures_as_they_are_in_the_input(tmp_path):
    frame = in_order(orders(30, 300), attack("it", 20, 3, 150, (200, 600), issuer=777))
    summary, decided = backtest(frame, tmp_path)
    (incident,) = summary.incidents
    own = decided[decided.attack == "it"]
    assert incident["payments"] == 150 and incident["amount"] == pytest.approx(own.amount.sum())
    assert incident["stopped_amount"] == pytest.approx(own.amount[own.alert == 1].sum())
    assert incident["summary"].startswith("150 payments where issuer is 777")
    assert incident["frauds"] >= 10 and not incident["estimated"]


def weekly_billing(frame):
    mondays = [
        attack("", 7 * week + 0.1, 0.05, 80, is_fraud=False, seed=week, product="plan") for week in range(6)
    ]
    return in_order(frame, *mondays)


def a_sale(frame):
    more = orders(2, 1_500, seed=5)
    return in_order(frame, more.assign(time=more.time + pd.Timedelta(days=30)))


def one_busy_card(frame):
    return in_order(frame, attack("", 30, 0.5, 300, card="c1", issuer=777, country="BR"))


@pytest.mark.parametrize("with_it", [lambda frame: frame, weekly_billing, a_sale, one_busy_card])
def test_these_are_no_incident(tmp_path, with_it):
    summary, _ = backtest(with_it(orders(40, 300)), tmp_path)
    assert [one["summary"] for one in summary.incidents if one["since"] > "2024-01-03"] == []


def test_a_field_whose_values_change_each_day_soon_stops_raising_incidents(tmp_path):
    frame = orders(30, 300)
    has_campaign = np.random.default_rng(0).random(len(frame)) < 0.3
    frame["channel"] = frame.channel.where(~has_campaign, "campaign " + frame.time.dt.strftime("%j"))
    summary, _ = backtest(frame, tmp_path)
    assert 1 <= len(summary.incidents) <= 5


@pytest.mark.parametrize(
    "planted",
    [
        {"issuer": 777},
        {"amounts": (1, 3.9), "country": "DE"},
        {"email": lambda card: f"x{card}@box.example", "ip": lambda card: f"203.0.113.{card % 250}"},
        {"product": 'say "hello"'},
        {"product": "ann@shop.example"},
        {"device": "one device"},
    ],
)
def test_the_drafted_rule_hits_the_segment_and_its_past_is_as_stated(tmp_path, planted):
    frame = in_order(orders(24, 300), attack("it", 20, 2, 150, **planted))
    summary, decided = backtest(frame, tmp_path)
    (incident,) = summary.incidents
    rules = tmp_path / "rules.toml"
    rules.write_text(
        f"[[rule]]\nname = 'drafted'\naction = 'review'\nwhen = '''{incident['rule']['when']}'''"
    )
    backtest(frame, tmp_path, rules=rules)
    is_hit = pd.read_csv(tmp_path / "decisions.csv").rule.notna()
    assert is_hit[frame.attack == "it"].all() and is_hit[decided.incident.notna()].all()
    is_earlier = frame.time < pd.Timestamp(incident["since"]).tz_localize(None)
    assert incident["rule"]["earlier_payments"] == pytest.approx((is_hit & is_earlier).sum(), abs=1)
    assert not re.search("ann@|one device", str(incident))


def test_what_is_expected_closes_and_is_remembered(tmp_path):
    launches = [attack("", start, 1, 100, is_fraud=False, seed=start, product="new") for start in (20, 70)]
    frame = payments_of(in_order(orders(72, 100), *launches))
    incidents = {}
    for is_told in (False, True):
        detector = streamcs.Detector(**SETTINGS)
        detector.score(frame[frame.time < day(20.6)])
        if is_told:
            detector._state.engine.watcher.take_as_expected(1)
            assert detector.incidents[0]["closed"] and detector.incidents[0]["expected"]
        detector.score(frame[frame.time >= day(20.6)])
        incidents[is_told] = len(detector.incidents)
    assert incidents == {False: 2, True: 1}


def test_on_a_wide_schema_it_chooses_the_codes_among_the_quantities(tmp_path):
    frame = in_order(orders(16, 300), attack("it", 12, 2, 100, issuer=777))
    random = np.random.default_rng(0)
    noise = {
        f"a{at}": random.poisson(1, len(frame)) if at % 2 else random.random(len(frame)) for at in range(150)
    }
    frame = pd.concat([frame, pd.DataFrame(noise)], axis=1)
    summary, _ = backtest(frame, tmp_path, numbers=("issuer", *noise))
    assert [incident["segment"] for incident in summary.incidents] == [{"issuer": "777"}]
