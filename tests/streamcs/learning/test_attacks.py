"""What an attack or a storm does to the members."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamcs
from streamcs.store.state_file import StateFile
from tests.online_orders import SETTINGS, attack, backtest, day, in_order, orders, payments_of, reports
from tests.storm import COST, earned_after_it, shop_with_a_storm


def test_after_a_storm_ordinary_payments_earn_what_they_would_have(tmp_path, few_trees):
    shop = shop_with_a_storm()

    def earned(payments):
        labels = shop.reports[shop.reports.id.isin(payments.id)]
        path = tmp_path / "decisions.csv"
        streamcs.backtest(payments.drop(columns="is_fraud"), labels=labels, decisions=path, **shop.settings)
        return earned_after_it(shop, pd.read_csv(path).query("alert == 1").id)

    without = earned(shop.ordinary)
    assert without > 100 * COST
    assert earned(shop.payments) >= 0.95 * without


def test_the_gate_keeps_every_report_of_a_large_attack_and_of_its_days(tmp_path, few_trees):
    frame = in_order(orders(70, 300), attack("it", 30, 8, 2_500, (100, 600), issuer=777, country="XX"))
    labels = reports(frame)
    backtest(frame, tmp_path, labels, state=tmp_path / "state", chunk_size=1_000)

    state = StateFile(tmp_path / "state").load({"hash_key": SETTINGS["hash_key"]})
    memory = state.engine.trainer.memory
    reported = labels.id[labels.reported_at < day(66)]
    assert len(reported) > 2_000
    assert np.isin(state.schema.hasher(pa.array(list(reported))), memory.id_hash[memory.fraud]).all()


@pytest.mark.parametrize("chunk_size", [5_000, 6_040])
def test_a_member_can_be_asked_for_now(chunk_size, few_trees):
    frame = in_order(orders(20, 300), attack("it", 18, 2, 40, (200, 600), issuer=777))
    detector = streamcs.Detector(**SETTINGS, chunk_size=chunk_size)
    for _, rows in frame.groupby(frame.time.dt.date):
        detector.score(payments_of(rows))
        detector.label(rows.id[rows.is_fraud])
    before = detector.members

    assert detector.train()
    assert detector.members[-1] not in before
    newest = detector._state.engine.ensemble.members[detector.members[-1]]
    assert newest.header.frauds == frame.is_fraud.sum()
