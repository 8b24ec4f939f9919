"""The entities that are chosen for a user who names none."""

import logging

import numpy as np
import pandas as pd
import pytest

import streamcs
from streamcs.intake.history import History
from streamcs.progress import Progress
from streamcs.settings import Settings
from streamcs.store.state_file import StateFile
from tests.samples import with_card_numbers

PAYMENTS = streamcs.simulate(days=5, per_day=500, seed=1)
CARD = PAYMENTS.card.str[1:].astype(int)


def chosen(payments, **settings):
    with History(payments, Settings(**settings), Progress(), chooses_entities=True) as history:
        return history.settings.entity


def renamed(card, merchant):
    return PAYMENTS.rename(columns={"card": card, "merchant": merchant})


CASES = {
    "by name": (PAYMENTS, ("card", "merchant")),
    "by longer names": (renamed("payer.customerId", "Terminal No"), ("payer.customerId", "Terminal No")),
    "by codes that recur": (renamed("kunde", "laden"), ("kunde", "laden")),
    "by card numbers": (with_card_numbers(PAYMENTS).rename(columns={"card": "x"}), ("x", "merchant")),
    "by emails": (PAYMENTS.assign(contact=PAYMENTS.card + "@mail.test"), ("card", "merchant", "contact")),
    "not a brand": (PAYMENTS.assign(card=np.resize(["visa", "amex"], len(CARD))), ("merchant",)),
    "not a token for one use": (PAYMENTS.assign(device_id=PAYMENTS.id + "d"), ("card", "merchant")),
    "not a quantity": (PAYMENTS.assign(orders_per_device=CARD, zip=CARD), ("card", "merchant")),
    "a card's number within its user": (
        PAYMENTS.assign(user=CARD // 3, card=CARD % 3),
        ("user+card", "user", "merchant"),
    ),
    "an issuer's cards, parted by address": (
        PAYMENTS.assign(card=CARD // 10, addr1=CARD % 25),
        ("card", "card+addr1", "merchant"),
    ),
}


@pytest.mark.parametrize(("payments", "entities"), CASES.values(), ids=CASES)
def test_the_choice(payments, entities):
    assert chosen(payments) == entities


def test_what_the_user_says_stands():
    assert chosen(PAYMENTS, entity="merchant") == ("merchant",)
    assert chosen(PAYMENTS, ignore="card") == ("merchant",)
    assert (
        chosen(PAYMENTS, entity="none")
        == chosen(PAYMENTS, entity=[])
        == chosen(PAYMENTS, preset="paper")
        == ()
    )


def test_only_the_earliest_rows_count_in_whatever_order_the_file_has_them(monkeypatch):
    monkeypatch.setattr("streamcs.reading.inference.entities._ROWS_JUDGED", 1000)
    payments = PAYMENTS.assign(device=PAYMENTS.card.where(PAYMENTS.index >= 1000))
    assert chosen(payments) == chosen(payments[::-1]) == chosen(payments[:1200]) == ("card", "merchant")
    assert chosen(payments[1000:]) == ("card", "merchant", "device")


def test_the_choice_is_printed_and_decides_as_the_same_entities_do_when_they_are_named(few_trees, caplog):
    payments, settings = PAYMENTS.assign(card=CARD), {"label_delay": "1d", "chunk_size": 1000}
    with caplog.at_level(logging.INFO):
        streamcs.backtest(payments, decisions="chosen.csv", **settings)
    assert "Keeping a history for 'card' and 'merchant'" in caplog.text
    streamcs.backtest(payments, decisions="named.csv", entity=["card", "merchant"], **settings)
    assert pd.read_csv("chosen.csv").equals(pd.read_csv("named.csv"))


def test_a_detector_chooses_from_one_row_and_a_state_keeps_what_it_has():
    for settings, entities in (({}, ("card", "merchant")), ({"entity": "none"}, ())):
        detector = streamcs.Detector(**settings)
        detector.score(PAYMENTS[:1])
        detector.save("state")
        detector = streamcs.Detector.load("state")
        detector.score(PAYMENTS[1:200])
        detector.save("state")
        assert StateFile("state").load({}).settings.entity == entities
