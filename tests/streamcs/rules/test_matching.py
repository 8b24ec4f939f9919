"""Lists match what an analyst means, and a rule that could never hit is refused."""

import ipaddress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamcs
from streamcs.columns.hashing import Hasher
from streamcs.columns.units import NEVER
from streamcs.reading.conditions.matching import FieldKeys
from streamcs.rules.lists import ListEntries, Lists

HASHER = Hasher("secret")


def matched(entries, values):
    lists = Lists()
    for change in entries:
        lists.change("x", change)
    field = FieldKeys.of(pa.array(values, pa.string()), HASHER)
    return lists.has_match("x", field, np.zeros(len(values), np.int64)).tolist()


def rules(when):
    Path("rules.toml").write_text(f'[[rule]]\nname = "rule"\nwhen = "{when}"\naction = "alert"')
    return "rules.toml"


@pytest.mark.parametrize(
    ("entry", "hits", "misses"),
    [
        ("Bad.Guy@Example.com", ["bad.guy@example.com", "BAD.GUY@EXAMPLE.COM"], ["badguy@example.com"]),
        ("bad.guy@example.com", ["Bad.Guy@Example.com"], [None]),
        ("Example.COM", ["example.com"], ["example.org"]),
        ("192.0.2.0/24", ["192.0.2.0", "192.0.2.255", "::ffff:192.0.2.7"], ["192.0.3.0", "192.0.2.256", "x"]),
        ("192.0.2.5 - 192.0.2.9", ["192.0.2.5", "192.0.2.8", "192.0.2.9"], ["192.0.2.4", "192.0.2.10"]),
        ("2001:DB8::/32", ["2001:db8:0:0::1"], ["2001:db9::1", "12:30:45"]),
        ("2001:DB8:0::1", ["2001:db8::1"], ["2001:db8::2"]),
        ("4242 4242 4242 4242", ["4242424242424242", "4242-4242-4242-4242"], ["4242424242424241"]),
        ("Noe\u0308l", ["No\u00ebl"], ["Noel"]),
        ("tok_Ab", ["tok_Ab"], ["tok_ab"]),
    ],
)
@pytest.mark.parametrize("use", ["sensitive", "entity", "categories"])
def test_an_entry_matches_each_spelling_whatever_the_fields_use(entry, hits, misses, use):
    payments = pd.DataFrame({"who": [*hits, *misses], "time": 1_700_000_000, "amount": 1})
    detector = streamcs.Detector(rules=rules("who in @x"), lists={"x": [entry]}, **{use: "who"})
    assert detector.score(payments).alert.tolist() == [True] * len(hits) + [False] * len(misses)


@given(
    st.sampled_from([4, 6]).flatmap(lambda version: st.lists(st.ip_addresses(v=version), min_size=2)),
    st.data(),
)
def test_ranges_hold_the_addresses_that_the_standard_library_says(addresses, data):
    lengths = st.integers(0, addresses[0].max_prefixlen)
    ranges = [ipaddress.ip_network((address, data.draw(lengths)), strict=False) for address in addresses[:2]]
    addresses += [block[-1] for block in ranges] + [block[0] - 1 for block in ranges if int(block[0])]
    entries = ListEntries.adding(pa.array([str(block) for block in ranges]), HASHER)
    expected = [any(address in block for block in ranges) for address in addresses]
    assert matched([entries], [address.exploded for address in addresses]) == expected


def test_what_an_earlier_release_stored_as_written_still_matches_and_can_be_removed():
    values = ["Bad.Guy@Example.com", "Noe\u0308l", "4242 4242 4242 4242", "192.0.2.0/24"]
    stored = ListEntries(HASHER(pa.array(values)), np.full(4, -NEVER), np.full(4, NEVER))
    assert all(matched([stored], values))
    assert not any(matched([stored, ListEntries.removing(pa.array(values), HASHER)], values))


def test_text_is_not_compared_as_a_number_but_a_code_is():
    payments = streamcs.simulate(days=2, per_day=20).assign(tier="3", mcc=7995)
    with pytest.raises(streamcs.InputError, match="'channel' is text"):
        streamcs.backtest(payments, rules=rules("channel > 5"))
    with pytest.raises(streamcs.InputError, match="'channel' is text"):
        streamcs.Detector(rules=rules("amount * channel > 5"), ignore="channel").score(payments)
    streamcs.backtest(payments, rules=rules("tier > 2 and mcc > 7000"), categories="tier", state="state")

    later = payments.assign(id=payments.id + "b", time=payments.time + pd.Timedelta("2D"))
    assert streamcs.Detector.load("state").score(later).alert.all()
    assert (
        streamcs.Detector.load("state", rules=rules("tier:number > 2 and mcc > 7000"))
        .score(later)
        .alert.all()
    )
    with pytest.raises(streamcs.InputError, match="'channel' is text"):
        streamcs.Detector.load("state", rules=rules("channel > 5"))
