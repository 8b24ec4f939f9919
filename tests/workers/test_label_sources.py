"""Disputes and analysts' verdicts, given together, add up alike in a backtest, in daily files and live."""

import pandas as pd
import pyarrow as pa
import pytest

import streamcs
from streamcs.daily import score_files
from streamcs.progress import Progress
from streamcs.records.labels import Label
from streamcs.store.state_file import StateFile
from tests.faults import audit
from tests.samples import records_of

# With no member, P is the base rate, so each payment above 180 gets an alert.
SETTINGS = {
    "id": "id",
    "label_id": "charge",
    "label": "reason",
    "fraud_value": ["fraudulent"],
    "base_rate": 0.5,
}
AMOUNTS = {"a": 1000, "b": 2000, "c": 4000, "d": 8000, "e": 16_000, "f": 32_000, "g": 100, "h": 50}
PAYMENTS = pd.DataFrame({"id": list(AMOUNTS), "time": 1_700_000_000, "amount": AMOUNTS.values()})
DISPUTES = pd.DataFrame(
    [
        ("a", "fraudulent"),
        ("a", "duplicate"),
        ("b", "fraudulent"),
        ("c", "duplicate"),
        ("g", "fraudulent"),
        ("a", 1),
    ],
    columns=["charge", "reason"],
).assign(id="the dispute's own")
VERDICTS = pd.DataFrame(
    [("b", "no"), ("d", "yes"), ("e", "no"), ("a", "unknown")], columns=["id", "is_fraud"]
)
EXPECTED = {"frauds": 3, "benefit": 1000 + 8000 - 6 * 90}  # a, d and g are fraud, and g gets no alert


def test_their_totals_agree(deploy):
    files = ["disputes.csv", "verdicts.csv"]
    DISPUTES.to_csv(files[0], index=False)
    VERDICTS.to_csv(files[1], index=False)
    summary = streamcs.backtest(PAYMENTS, labels=files, **SETTINGS)
    assert {"frauds": summary.frauds, "benefit": summary.benefit} == EXPECTED

    detector = streamcs.Detector(**SETTINGS, maturity="1d")
    alert = detector.score(PAYMENTS).alert
    detector.save("state")
    later = PAYMENTS[-3:].assign(id=["x", "y", "z"], amount=1, time=PAYMENTS.time + 3 * 86_400)
    for payments, labels in (([], files[:1]), ([], files[1:]), (later, None)):
        state = StateFile("state").load({})
        list(score_files(state, payments, labels, Progress()))
        StateFile("state").save(state)
    # A state keeps no totals, so they are worked out from the labels that it holds.
    cases = state.engine.labeller.cases.get(state.schema.hasher(pa.array(list(AMOUNTS))))
    is_fraud = cases["label"] == Label.FRAUD
    assert {"frauds": is_fraud.sum(), "benefit": (PAYMENTS.amount * is_fraud - 90)[alert].sum()} == EXPECTED

    site = deploy(**SETTINGS, maturity="1s")
    site.send(site.topics.transactions, records_of(PAYMENTS), "id")
    site.start("scorer").reaches(len(PAYMENTS), "transactions_total")
    labeller = site.start("labeller").reaches(len(PAYMENTS), "ledger_transactions", kind="transactions")
    site.send(site.topics.labels, records_of(DISPUTES) + records_of(VERDICTS))
    labeller.reaches(3, "skipped_records_total", reason="other_reason").reaches(7, "labels")
    labeller.until(
        lambda: labeller.metric("ledger_transactions", kind="frauds") == EXPECTED["frauds"], "the frauds"
    )
    assert audit.ledger_benefit([labeller]) == pytest.approx(EXPECTED["benefit"])
    assert not site.read(site.topics.dead_letters)
