import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamcs
from streamcs.ensemble.ensemble import Ensemble
from streamcs.features.entity_risk import EntityRisk
from streamcs.features.featuriser import layout_of
from streamcs.records.findings import Findings
from streamcs.records.labels import Label, Labels
from streamcs.schema import Schema
from streamcs.scoring.scorer import Scorer
from streamcs.settings import Settings
from streamcs.watching import surge_incidents
from streamcs.watching.watcher import Watcher
from tests.online_orders import SETTINGS, attack, backtest, day, in_order, orders, payments_of, reports
from tests.samples import parse

SHOP = Settings(**SETTINGS)
SCHEMA = Schema.of(SHOP)


def eventful():
    frame = in_order(
        orders(24, 200, fraud_rate=0.02),
        attack("issuer", 8, 5, 200, (200, 600), issuer=777),
        attack("burst", 15, 0.02, 150, (1, 3), seed=2, country="DE"),
    )
    frame.loc[frame.time.between(day(18), day(19)), "product"] = None
    return frame[~frame.time.between(day(21.4), day(22.4))].reset_index(drop=True)


def scored(frame):
    rows = parse(payments_of(frame), SHOP)
    ensemble = Ensemble({}, layout_of(SCHEMA), "", 0.01)
    return Scorer(SCHEMA, SHOP).score(rows, ensemble, EntityRisk(SCHEMA), rows.time)


@pytest.fixture(scope="module")
def stream():
    frame = eventful()
    decisions = scored(frame)
    reported = reports(frame).sort_values("reported_at")
    frauds = decisions[reported.index.to_numpy()]
    at = reported.reported_at.to_numpy("datetime64[us]").view(np.int64)
    return decisions, Labels(frauds.id_hash, np.full(len(at), Label.FRAUD, np.int8), at, at), frauds


def watched(stream, cuts, restarts=()):
    decisions, labels, frauds = stream
    watcher = Watcher(SCHEMA, SHOP)
    parts = []
    given_out = 0
    for start, end in zip([0, *cuts], [*cuts, len(decisions)], strict=True):
        due = slice(given_out, labels.at.searchsorted(decisions.scored_at[end - 1]))
        given_out = due.stop
        watcher.expect(Findings(labels[due], frauds[due]))
        parts.append(watcher.watch(decisions[start:end], lambda row: {}))
        watcher.note_actions(parts[-1])
        if end in restarts:
            stored, watcher = pickle.dumps(watcher.arrays()), Watcher(SCHEMA, SHOP)
            watcher.load(pickle.loads(stored))
    whole = type(decisions).concat(parts)
    return whole.incident.tolist(), whole.probability.tolist(), watcher.incidents()


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.data())
def test_batches_and_restarts_change_nothing(stream, data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(surge_incidents, "WHOLE_PAYMENTS", 1_024)  # so that the sample is thinned
        rows = st.integers(1, len(stream[0]) - 1)
        one_by_one = data.draw(rows)
        cuts = data.draw(st.sets(rows, max_size=40)) | {*range(max(1, one_by_one - 60), one_by_one)}
        restarts = data.draw(st.sets(st.sampled_from(sorted(cuts | {1})), max_size=3))
        whole = watched(stream, [])
        assert {incident.kind for incident in whole[2]} == {"surge", "blank_field", "no_payments"}
        assert max(whole[1]) > 0.8
        assert watched(stream, sorted(cuts), restarts) == whole


def test_no_incident_depends_on_the_future(tmp_path, few_trees):
    frame = eventful()
    every = reports(frame)
    _, whole = backtest(frame, tmp_path, every)
    for end in (day(8.4), day(10), day(15.005)):
        past = frame[frame.time < end]
        _, cut = backtest(past, tmp_path, every[every.reported_at < past.time.max()])
        columns = ["incident", "probability"]
        pd.testing.assert_frame_equal(cut[columns], whole[columns][: len(past)])
    assert cut.incident.nunique() == 2


def test_a_detector_gives_the_incident_of_each_payment(few_trees):
    frame = eventful()
    detector = streamcs.Detector(**SETTINGS)
    decided = pd.concat(detector.score(payments_of(rows)) for _, rows in frame.groupby(frame.time.dt.date))
    first = detector.incidents[0]
    assert first["segment"]["issuer"] == "777"
    assert (frame.issuer[decided.incident.eq(first["id"]).fillna(False)] == 777).sum() > 170
    assert decided.incident[frame.time < day(8)].isna().all()


def test_ten_times_the_distinct_values_take_no_more_memory(monkeypatch):
    monkeypatch.setattr(surge_incidents, "WHOLE_PAYMENTS", 1_024)
    frame = orders(10, 6_000)
    sizes = []
    for values in (6_000, 60_000):
        names = np.random.default_rng(0).integers(values, size=len(frame)).astype(str)
        watcher = Watcher(SCHEMA, SHOP)
        watcher.watch(scored(frame.assign(product=names, device=names, channel=names)), lambda row: {})
        arrays = watcher.arrays()
        assert len(arrays["lookout.payments.at"]) < 6 * 1_024
        sizes.append(sum(array.nbytes for array in arrays.values()))
    assert sizes[1] < 1.1 * sizes[0] < 6_000_000
