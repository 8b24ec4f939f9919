"""Disputes and analysts' verdicts, side by side."""

import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamcs
from streamcs.intake.intake import Intake
from streamcs.intake.label_file import LabelFile
from streamcs.reading.files.json_records import RecordDecoder
from streamcs.records.labels import Label
from streamcs.schema import Schema
from streamcs.settings import Settings

DISPUTES = {"label_id": "charge", "label": "reason", "fraud_value": "fraudulent"}
PAYMENTS = pd.DataFrame({"id": [*"abcdef"], "time": 1_700_000_000, "amount": [1, 2, 4, 8, 16, 32]})
FRAUD, LEGITIMATE = Label.FRAUD, Label.LEGITIMATE


def read(records, **settings):
    settings = Settings(id="id", **settings)
    intake = Intake(Schema.of(settings), settings)
    values = pa.array([json.dumps(record).encode() for record in records], pa.binary())
    decoded = RecordDecoder([*intake.label_fields.ids, *intake.label_fields.answers]).decode(values)
    return intake.labels(decoded.fields, np.arange(len(records)), len(records))


@pytest.mark.parametrize(
    ("record", "settings", "expected"),
    [
        ({"id": "dispute", "charge": "a", "reason": "Fraudulent"}, DISPUTES, FRAUD),
        ({"id": "a", "is_fraud": True}, DISPUTES, FRAUD),
        ({"id": "a", "is_fraud": 0}, DISPUTES, LEGITIMATE),
        ({"id": "a", "verdict": "legitimate", "reason": "rang the customer"}, DISPUTES, LEGITIMATE),
        ({"charge": "a", "reason": "legitimate"}, DISPUTES, LEGITIMATE),
        ({"charge": "a", "reason": "won"}, DISPUTES | {"legitimate_value": "won"}, LEGITIMATE),
        ({"id": "a", "genuine": 1}, {"label": "genuine", "fraud_value": "0"}, LEGITIMATE),
        ({"id": "a", "is_fraud": "yes"}, {"label": "outcome"}, FRAUD),
        *(
            ({"charge": "a", "reason": reason}, DISPUTES, "other_reason")
            for reason in ("duplicate", 1, 0, None)
        ),
        ({"charge": "a", "reason": "duplicate", "label": "urgent"}, DISPUTES, "other_reason"),
        ({"id": "a", "is_fraud": "perhaps"}, DISPUTES, "bad_label"),
        ({"reason": "fraudulent"}, DISPUTES, "missing_field"),
    ],
)
def test_what_a_label_says(record, settings, expected):
    labels, rejects, ids = read([record], **settings)
    assert [*labels.label, *(reject.reason for reject in rejects)] == [expected]
    assert ids.to_pylist() == ["a"] * len(labels)


REASONS = st.sampled_from(["fraudulent", "duplicate", "product_not_received", "unknown", "", None, 0, 1])


@given(st.lists(st.tuples(st.sampled_from("abcdef"), REASONS), min_size=1, max_size=20), st.integers())
def test_the_order_of_disputes_does_not_change_which_payments_are_fraud(disputes, seed):
    random.Random(seed).shuffle(disputes)
    labels = read([{"charge": id, "reason": reason} for id, reason in disputes], **DISPUTES).labels
    final = LabelFile(labels).verdicts(Schema.of(Settings()).hasher(pa.array([*"abcdef"])))
    frauds = {id for id, label in zip("abcdef", final, strict=True) if label == FRAUD}
    assert frauds == {id for id, reason in disputes if reason == "fraudulent"}
    assert LEGITIMATE not in final


def test_files_of_different_shapes_are_all_read_and_the_latest_word_stands():
    Path("disputes.csv").write_text(
        "id,Charge,Reason,at\n1,a,fraudulent,2023-11-20\n2,b,fraudulent,2023-11-20\n"
        "3,a,duplicate,2023-11-22\n4,c,duplicate,2023-11-22\n5,d,fraudulent,2023-11-25\n"
    )
    Path("verdicts.csv").write_text("ID;Is Fraud;at\nb;no;2023-11-21\nd;no;2023-11-15\ne;yes;2023-11-15\n")
    Path("empty.csv").write_text("id,is_fraud\n")
    for files in (["disputes.csv", "verdicts.csv", "empty.csv"], ["verdicts.csv", "disputes.csv"]):
        assert (
            streamcs.backtest(PAYMENTS, labels=files, label_time="at", **DISPUTES).fraud_amount == 1 + 8 + 16
        )


def test_the_payments_own_label_column_is_no_feature_beside_disputes():
    disputes = pd.DataFrame({"charge": ["a"], "reason": "fraudulent"})
    streamcs.backtest(
        PAYMENTS.assign(is_fraud=[1, 0, 0, 0, 0, 0]), labels=disputes, state="state", **DISPUTES
    )
    assert b'"ignore":["is_fraud"]' in Path("state").read_bytes()
