"""Card numbers are recognised, hidden and hashed with a key, with no setting."""

import logging
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamcs
from streamcs.columns.hashing import Hasher
from streamcs.intake.hash_key import key_file
from streamcs.intake.masks import Masks
from streamcs.reading.values.cards import is_card_number
from streamcs.settings import Settings
from tests.samples import traces_of, with_card_numbers, with_check_digit

PAYMENTS = with_card_numbers(streamcs.simulate(days=12, per_day=40, seed=4))
SETTINGS = {
    "entity": "card",
    "pass_through": "card",
    "label_delay": "1d",
    "chunk_size": 150,
    "base_rate": 0.5,
}
pytestmark = pytest.mark.usefixtures("few_trees")


@pytest.fixture(autouse=True)
def _no_key_yet(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("home")))


def test_each_schemes_published_test_number_is_a_card_and_no_slip_in_it_is():
    cards = ["4242424242424242", "5555555555554444", "2223003122003222", "378282246310005"]
    cards += ["6011111111111117", "3056930009020004", "3566002020360505", "6200000000000005"]
    slips = [card[:-1] + str((int(card[-1]) + 1) % 10) for card in cards]
    others = [with_check_digit(digits) for digits in ("100000000000000", "900000000000000", "42424242424242")]
    assert is_card_number(pa.array([*cards, "4242-4242-4242-4242"])).all()
    assert not is_card_number(pa.array([*slips, *others, ""])).any()


@pytest.mark.parametrize("more", [{}, {"categories": "card"}], ids=["unnamed", "named as a feature"])
def test_no_output_of_a_backtest_has_a_card_number_or_its_unkeyed_hash(more, caplog):
    lines = PAYMENTS.assign(order=PAYMENTS.id[::-1].tolist()).to_csv(index=False).splitlines()
    lines[5] += ",too many"
    lines[6] = lines[6].replace("2020-", "never-")
    Path("payments.csv").write_text("\n".join(lines))
    Path("rules.toml").write_text('[[rule]]\nname = "stolen"\nwhen = "card in @stolen"\naction = "alert"')
    outputs = {
        "decisions": "decisions.csv",
        "report": "report.html",
        "rejects": "rejects.csv",
        "state": "state",
    }
    settings = SETTINGS | more | {"pass_through": ["card", "order"]}
    with caplog.at_level(logging.INFO):
        lists = {"stolen": PAYMENTS.card[:3]}
        summary = streamcs.backtest("payments.csv", rules="rules.toml", lists=lists, **outputs, **settings)

    assert summary.rejected == 2
    for name in outputs.values():
        assert not traces_of(PAYMENTS.card, Path(name).read_bytes()), name
    assert not traces_of(PAYMENTS.card, (caplog.text + repr(summary)).encode())
    decisions = pd.read_csv("decisions.csv", dtype=str).merge(PAYMENTS, on="id", suffixes=("", "_given"))
    assert len(decisions) == len(PAYMENTS) - 2 and (decisions.rule == "stolen").any()
    assert (decisions.card == "***" + decisions.card_given.str[-4:]).all()
    assert decisions.order.isin(PAYMENTS.id).all()  # of which one in ten passes for a card


def test_the_search_for_card_numbers_finds_them_where_they_are_left():
    cards = PAYMENTS.drop_duplicates("card")
    as_ids = cards.assign(id=cards.card)  # an id is kept as it is
    streamcs.backtest(as_ids, state="state", decisions="decisions.csv", id="id", **SETTINGS)
    assert traces_of(cards.card, Path("state").read_bytes())
    assert traces_of(cards.card, Path("decisions.csv").read_bytes())
    assert len(traces_of(cards.card, b"odd" + Hasher()(pa.array(cards.card.tolist())).tobytes())) == len(
        cards
    )


def test_a_key_is_made_when_hashes_of_cards_are_first_stored_and_is_needed_to_open_them(caplog, monkeypatch):
    streamcs.backtest(PAYMENTS, **SETTINGS)
    assert not key_file().exists()
    detector = streamcs.Detector(**SETTINGS)
    assert detector.score(PAYMENTS[:200]).card.str.fullmatch(r"\*\*\*\d{4}").all()
    detector.save("state")
    assert str(key_file()) in caplog.text and stat.S_IMODE(key_file().stat().st_mode) == 0o600
    key = key_file().read_text().strip()
    assert key.encode() not in Path("state").read_bytes() and key not in caplog.text
    assert not traces_of(PAYMENTS.card, Path("state").read_bytes())
    expected = detector.score(PAYMENTS[200:])
    assert streamcs.Detector.load("state").score(PAYMENTS[200:]).equals(expected)

    monkeypatch.setenv("XDG_CONFIG_HOME", "another machine")
    with pytest.raises(streamcs.InputError, match="STREAMCS_HASH_KEY"):
        streamcs.Detector.load("state")
    assert streamcs.Detector.load("state", hash_key=key).score(PAYMENTS[200:]).equals(expected)


def test_a_state_with_no_key_opens_beside_a_key_file():
    streamcs.backtest(PAYMENTS[:200].assign(card=PAYMENTS.card.str[-6:]), state="unkeyed", **SETTINGS)
    streamcs.backtest(PAYMENTS[:200], state="keyed", **SETTINGS)
    assert key_file().exists() and streamcs.Detector.load("unkeyed").members


def test_where_no_key_can_be_kept_nothing_is_stored_without_one(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("XDG_CONFIG_HOME", "file")
    with pytest.raises(streamcs.InputError, match="Set STREAMCS_HASH_KEY"):
        streamcs.backtest(PAYMENTS, state="state", **SETTINGS)
    assert not Path("state").exists()


def test_records_that_come_one_at_a_time_show_which_columns_are_cards():
    masks = Masks(Settings(pass_through="order"))
    shown = [
        masks.shown(pa.StructArray.from_arrays([[card], [id]], ["card", "order"]), np.array([0]))[0]
        for card, id in zip(PAYMENTS.card[:60], PAYMENTS.id[:60], strict=True)
    ]
    assert [row["card"] for row in shown] == ["***" + card[-4:] for card in PAYMENTS.card[:60]]
    assert [row["order"] for row in shown[2:]] == PAYMENTS.id[2:60].tolist()
