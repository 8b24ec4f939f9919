"""Kinds, derived fields and links, from an export to decisions."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mmdb_writer import MMDBWriter
from netaddr import IPSet

import streamcs
from benchmarks import payers
from streamcs.simulated_shop import shop_days
from tests.harness.processes import environment
from tests.harness.release import installed
from tests.states import logged

SHOP = pd.concat(shop_days(12, 200, seed=1), ignore_index=True)


def rule(when):
    Path("rules.toml").write_text(f"[[rule]]\nname = 'it'\nwhen = {json.dumps(when)}\naction = 'review'\n")
    return "rules.toml"


def orders(**columns):
    rows = len(next(iter(columns.values())))
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows), "h")
    return pd.DataFrame({"id": [f"o{at}" for at in range(rows)], "time": time, "amount": 10.0, **columns})


def hits(frame, when, entries=None, **settings):
    lists = {"x": entries} if entries else None
    return streamcs.Detector(rules=rule(when), lists=lists, **settings).score(frame).alert.tolist()


def features_of(detector, frame):
    detector.score(frame)
    detector.save("state")
    layout = detector._state.engine.ensemble.layout
    return pd.DataFrame(logged("state").numbers, columns=layout.numbers)


def test_the_defaults_earn_what_true_identities_do(few_trees):
    earned = {name: its["benefit"] for name, its in payers.earnings(0, days=90, per_day=400).items()}
    assert earned["default"] >= 0.97 * earned["true identities"]
    assert earned["default"] > 1.1 * earned["as written"]


def test_an_export_with_an_address_in_several_columns_needs_no_flag():
    frame = SHOP.drop(columns=["billing_address", "shipping_address", "is_fraud"]).rename(
        columns={"email": "Contact", "ip": "Remote", "phone": "Billing Phone"}
    )
    for role in ("Billing", "Shipping"):
        frame[f"{role} Address1"] = [f"{at % 90} Mill Lane" for at in range(len(frame))]
        frame[f"{role} Address2"] = ""
        frame[f"{role} Zip"] = 10_000 + frame.index % 7
        frame[f"{role} Country"] = "US" if role == "Billing" else "United States"
    frame.loc[5, ["Shipping Address1", "Shipping Address2"]] = "5 MILL LN", "Apt 2"
    frame.loc[6, ["Shipping Address1", "Shipping Country"]] = "6 mill ln.", "ng"
    detector = streamcs.Detector()
    features = features_of(detector, frame)
    settings = detector._state.settings
    assert [settings.kinds[name] for name in ("Contact", "Remote", "Billing Phone")] == [
        "email",
        "ip",
        "phone+1",
    ]
    assert settings.entity[-1] == "full_delivery_address" and "Contact:domain" in settings.categories
    assert features.ships_elsewhere.to_numpy().nonzero()[0].tolist() == [5]
    assert features.ships_abroad.to_numpy().nonzero()[0].tolist() == [6]
    assert features["customer_id@count_30d"][frame.customer_id == 0].isna().all(), "a guest is nobody"
    assert (features["Contact:throwaway"] == frame.Contact.str.contains("mailinator")).all()


def test_links_count_cards_and_addresses_and_name_the_frauds_on_other_cards():
    frame = orders(
        card=["a", "b", "b", "c", "a"],
        email=["x.y@gmail.com", "xy+1@gmail.com", "XY@gmail.com", "z@shop.example", "xy@gmail.com"],
        shipping_address=["1 High St", "1 high street", "2 Low Rd", "1 HIGH ST.", "1 High St"],
    )
    detector = streamcs.Detector(entity=["card", "email", "shipping_address"])
    detector.score(frame[:3])
    detector.label(["o0", "o1"])
    features = features_of(detector, frame[3:])
    assert features["email@distinct_card_30d"].round().tolist() == [0, 1, 2, 0, 2]
    assert features["email@new_card"].tolist() == [1, 1, 0, 1, 0]
    assert features["email@distinct_shipping_address_30d"].round().tolist() == [0, 1, 1, 0, 2]
    assert features["email:respelling"].tolist() == [1, 2, 0, 0, 0]
    assert features["shipping_address@frauds_of_others"].tolist() == [0, 0, 0, 2, 1]
    detector.label(["o1"], fraud=False)
    later = frame[3:4].assign(id="o5", time=frame.time.max() + pd.Timedelta(hours=1))
    assert features_of(detector, later)["shipping_address@frauds_of_others"].iloc[-1] == 1


def test_a_reason_names_the_link(few_trees):
    shop = pd.concat(shop_days(50, 400, seed=2), ignore_index=True)
    streamcs.backtest(shop, decisions="decisions.csv", cost=20, label_delay="2d")
    reasons = pd.read_csv("decisions.csv").reasons.dropna()
    assert reasons.str.contains(r"this shipping_address had (?:one|\d).* frauds? on other cards").any()
    assert not reasons.str.contains(r"\w@\w+\.\w|\d \w+ (?:St|Rd|Ave)\b").any()


@pytest.mark.parametrize(
    ("field", "values", "entry"),
    [
        ("phone", ["+44 20 7946 0958", "020 7946 0958", "+44 20 7946 0959"], "+442079460958"),
        ("phone", ["+44 20 7946 0958", "020 7946 0958", "+44 20 7946 0959"], "020-7946-0958"),
        ("email", ["a.b@gmail.com", "AB+x@gmail.com", "a.b@shop.example"], "ab+y@googlemail.com"),
        ("email", ["a@m.shop.example", "a@shop.example", "a@myshop.example"], "*.shop.example"),
        ("email", ["a@Shop.example", "b@shop.example", "a@m.shop.example"], "*@shop.example"),
        ("email", ["test@test.com", "TEST@test.com", "none@none.com"], "test@test.com"),
        ("ip", ["192.0.2.7:80", "192.0.2.9, 10.0.0.1", "192.0.3.7"], "192.0.2.0/24"),
        ("country", ["NG", "Nigeria", "NE"], "ng"),
        ("address", ["1 High St #2", "Flat 2, 1 high street", "1 High St #3"], "1 HIGH STREET, Apt 2"),
        ("last_name", ["Núñez", "NUNEZ", "Nunes"], "Nunez"),
        ("holder", ["José O'Brien", "OBRIEN, JOSE", "Jo O'Brien"], "jose o'brien"),
        (
            "iban",
            ["GB82WEST12345698765432", "GB82 WEST 1234 5698 7654 32", "GB82WEST12345698765433"],
            "gb82 west 12345698765432",
        ),
    ],
)
def test_a_list_and_a_rule_match_any_spelling(field, values, entry):
    frame = orders(**{field: values})
    assert hits(frame, f"{field} in @x", [entry]) == [True, True, False]
    assert hits(frame, f'{field} == "{entry}"') == [True, True, False]


def test_a_code_matches_without_its_leading_zero_and_a_range_of_bins_matches():
    assert hits(orders(eci=["05", "06", "07"]), "eci in (5, 6)") == [True, True, False]
    cards = orders(pan=["4111111111111111", "4012888888881881", "5555555555554444"])
    assert hits(cards, "pan:first6 in @x", ["411100-411199", "401288"]) == [True, True, False]


@pytest.mark.parametrize(
    ("field", "entry", "needs"),
    [
        ("ip", "192.0.2.*", "an IP address"),
        ("email", "ann*@shop.example", "an email address"),
        ("email:domain", "ann@shop.example", "a domain"),
        ("ip:first6", "41111111", "6 characters"),
        ("ip:first6", "400000-499999", "up to 10,000 BINs"),
    ],
)
def test_an_entry_that_can_never_match_is_refused_by_its_line(field, entry, needs):
    Path("x.txt").write_text(f"# A comment.\n\n{entry}  # another\n")
    with pytest.raises(
        streamcs.InputError, match=f"x.txt, line 3: this can never match {field}.*{needs}"
    ) as error:
        hits(orders(ip=["192.0.2.1"], email=["a@shop.example"]), f"{field} in @x", "x.txt")
    assert entry not in str(error.value)


def test_a_rule_that_never_hits_is_pointed_out(caplog):
    streamcs.backtest(SHOP[:300], rules=rule('category == "Games"'))
    assert "No transaction met the condition of 'it'" in caplog.text


def test_derived_fields_serve_as_features_entities_and_in_rules():
    frame = orders(
        card=["a"] * 3, items=["2", "4", ""], first=["Ann", "ann", "Bo"], last=["Lee", "LEE", "Lee"]
    )
    derived = {"each": "amount / items", "bulk": "items > 3", "who": "join(first, last)"}
    settings = {"derived": derived, "kinds": {"who": "name"}, "entity": ["card", "who"]}
    features = features_of(streamcs.Detector(**settings, numbers=["each"], categories=["bulk"]), frame)
    np.testing.assert_array_equal(features.each, [5, 2.5, np.nan])
    assert features["who@count_30d"].round().tolist() == [0, 1, 0]
    assert hits(frame, "each < 3 or who == 'BO LEE'", **settings) == [False, True, True]
    assert hits(frame, "bulk == false", **settings) == [True, False, False]


@pytest.mark.parametrize(
    ("derived", "cause"),
    [
        ({"a": "b + 1", "b": "a * 2"}, "made from itself"),
        ({"a": "amount /"}, "'a', character 9"),
        ({"a": "exec(card)"}, "'a', character 5"),
        ({"a": "amonut * 2"}, "no column 'amonut'.*amount"),
        ({"a": "is_fraud * 2"}, "not known when"),
        ({"card": "amount * 2"}, "name of a column"),
    ],
)
def test_a_mistake_in_a_derived_field_is_named(derived, cause):
    with pytest.raises(streamcs.InputError, match=cause):
        streamcs.backtest(SHOP[:50], derived=derived)


def test_a_column_that_only_looks_like_a_part_is_still_a_column():
    frame = orders(**{"shop:country": ["NO", "SE"]})
    assert hits(frame, "`shop:country` == 'SE'") == [False, True]


def test_a_maxmind_file_adds_a_country_and_an_owner():
    writer = MMDBWriter()
    writer.insert_network(IPSet(["10.0.0.0/17"]), {"country": {"iso_code": "NO"}, "isp": "A Net"})
    writer.to_db_file("own.mmdb")
    frame = orders(ip=["10.0.1.1:80", "10.1.0.1", "2001:db8::1", ""], country=["Norway"] * 4)
    when = "ip:country == country and ip:owner == 'A Net'"
    assert hits(frame, when, geoip="own.mmdb") == [True, False, False, False]
    for settings, cause in (
        ({}, "needs the geoip setting"),
        ({"geoip": "rules.toml"}, "Cannot read rules.toml"),
    ):
        with pytest.raises(streamcs.InputError, match=cause):
            hits(frame, when, **settings)


RELEASE = """
import pandas, streamcs
lists = {name: open(name).read().splitlines() for name in ("emails", "phones", "addresses")}
streamcs.backtest("past.csv", state="state", rules="rules.toml", lists=lists, entity=["card", "email"])
streamcs.Detector.load("state").score(pandas.read_csv("next.csv", dtype=str)).to_csv("expected.csv")
"""


def test_a_state_of_0_3_keeps_its_histories_and_its_lists_and_gains_a_derived_field():
    past, coming = SHOP[:2_000], SHOP[2_000:].drop(columns="is_fraud")
    past.to_csv("past.csv", index=False), coming.to_csv("next.csv", index=False)
    for at, (name, column) in enumerate(
        {"emails": "email", "phones": "phone", "addresses": "billing_address"}.items()
    ):
        Path(name).write_text("\n".join(coming[column][at:90:3]))
    rule("email in @emails or phone in @phones or billing_address in @addresses or email@count_30d > 1.5")
    subprocess.run(
        [sys.executable, "-c", RELEASE], env=environment(PYTHONPATH=installed("7fe26f7")), check=True
    )
    expected = pd.read_csv("expected.csv")
    assert expected.rule.notna().sum() > 90

    before = streamcs.Detector.load("state")
    detector = streamcs.Detector.load(
        "state", derived={"big": "amount > 100"}, numbers=["big", "email:respelling"]
    )
    assert detector.members == before.members
    decided = detector.score(coming)
    assert (decided.rule == "it")[expected.rule.notna().to_numpy()].all()
    np.testing.assert_allclose(decided.probability[:50], expected.probability[:50])
    detector.save("state")
    features = features_of(streamcs.Detector.load("state"), coming[-1:].assign(id="last", amount=500.0))
    assert features.big.iloc[-1] == 1 and features.big[: len(past)].isna().all()
    with pytest.raises(streamcs.InputError, match="another name"):
        streamcs.Detector.load("state", derived={"big": "amount > 5"})
