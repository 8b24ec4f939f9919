import io
import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamcs import limits
from streamcs.columns.hashing import Hasher
from streamcs.columns.units import iso
from streamcs.intake.intake import Intake
from streamcs.reading.files.json_records import RecordDecoder
from streamcs.reading.files.time_order import TimeOrder
from streamcs.reading.values.numbers import read_number
from streamcs.reading.values.times import UNREADABLE, read_times
from streamcs.records.transactions import Transactions
from streamcs.schema import Schema
from streamcs.settings import Settings
from tests.samples import parse

SETTINGS = Settings(id="id", numbers=("n",), categories=("c",), entity=("c",))
GOOD = {"id": "a", "time": 1_700_000_000, "amount": 12.5, "n": 1, "c": "x"}
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12)
NUMBERLIKE = (
    st.text("0123456789.,-+e:/T $()", max_size=20)
    | st.datetimes().map(str)
    | st.datetimes().map("{:%b %d %Y %H:%M}".format)
)
VALUES = st.recursive(
    SCALARS | NUMBERLIKE | st.just(12.345),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)
RECORDS = (
    st.none()
    | st.binary(max_size=30)
    | st.dictionaries(st.sampled_from(list(GOOD)), VALUES, max_size=2).map(
        lambda odd: json.dumps(GOOD | odd).encode()
    )
)


def read(records, settings=SETTINGS):
    intake = Intake(Schema.of(settings), settings)
    fields, rows, rejects = RecordDecoder(intake.fields).decode(pa.array(records, pa.binary()))
    transactions, faults = intake.transactions(fields, rows, labelled=False)
    return transactions, {row: reason for row, reason, _ in rejects} | {
        int(rows[row]): reason for row, reason, _ in faults
    }


def as_lists(transactions):
    columns = (transactions.id_hash, transactions.time, transactions.amount, transactions.categories)
    return [column.tolist() for column in (*columns, np.nan_to_num(transactions.numbers, nan=-1))]


@settings(max_examples=500)
@given(st.lists(RECORDS, min_size=1, max_size=5), st.sampled_from([None, ".", ","]))
def test_every_record_ends_somewhere_whatever_its_neighbours(records, decimal):
    settings = replace(SETTINGS, decimal=decimal)
    transactions, rejected = read(records, settings)
    assert sorted([*transactions.offset.tolist(), *rejected]) == list(range(len(records)))
    assert np.isfinite(transactions.amount).all() and not np.isinf(transactions.numbers).any()
    assert as_lists(transactions) == as_lists(
        Transactions.concat([read([record], settings)[0] for record in records])
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"amount": None}, "missing_field"),
        ({"amount": True}, "bad_amount"),
        ({"amount": "1,234"}, "bad_amount"),
        ({"amount": 1e300}, "bad_amount"),
        ({"time": "03/04/2024"}, "bad_time"),
        ({"time": 1e30}, "bad_time"),
        ({"id": "x" * 300}, "bad_id"),
        ({"pad": "x" * limits.RECORD_BYTES}, "too_large"),
        ({"pad": dict.fromkeys(map(str, range(limits.FIELDS)))}, "too_many_fields"),
        ({"pad": json.loads("[" * 40 + "]" * 40)}, "too_deep"),
        ({"pad": '\\"[{:' * 3000}, None),
        ({"n": math.nan, "c": "NaN, honestly"}, None),
        ({"n": "text", "c": ["a"]}, None),
        ({"n": math.inf}, None),
    ],
)
def test_each_limit_and_fault_has_its_reason(change, reason):
    assert read([json.dumps(GOOD | change).encode()])[1].get(0) == reason


def test_a_key_is_the_same_however_it_is_typed_but_leading_zeros_count():
    keys = [
        read([json.dumps(GOOD | {"c": value}).encode()])[0].entities.item()
        for value in (315, 315.0, "315", " 315.0 ", "0315", "NULL")
    ]
    assert len(set(keys[:4])) == 1 and keys[4] not in (keys[0], 0) and keys[5] == 0


def test_the_hash_is_siphash_as_pandas_computes_it():
    hasher, texts = Hasher(), ["a", "12345678", "a longer text, with ünïcode"]
    hasher.key = np.frombuffer(b"0123456789123456", "<u8").copy()
    theirs = pd._libs.hashing.hash_object_array(np.array(texts, object), "0123456789123456")
    assert hasher(pa.array(["", *texts])[1:]).tolist() == theirs.tolist()
    assert Hasher("secret").one("a") != Hasher().one("a")


@pytest.mark.parametrize(
    ("text", "decimal", "value"),
    [
        ("$-1,234.50", None, -1234.5),
        ("-$5", None, -5),
        ("$(12.00)", None, -12),
        ("1.234,5 €", None, 1234.5),
        ("CHF 1'234.50", None, 1234.5),
        ("₹12,34,567.00", None, 1234567),
        ("1,234", ".", 1234),
        ("1,234", ",", 1.234),
        ("1.234", ",", 1234),
        ("0,123", None, 0.123),
        ("1,5E+3", ",", 1500),
        *((text, ".", math.inf) for text in ("1,23,4", "1.2.3", "(5", "12 apples", "1 2", "٣")),
    ],
)
def test_numbers(text, decimal, value):
    assert read_number(text, decimal) == value


@pytest.mark.parametrize(
    ("text", "time_format", "time"),
    [
        ("03/04/2024", "day-first", "2024-04-03T00:00:00Z"),
        ("3/4/24 1:05 PM", "month-first", "2024-03-04T13:05:00Z"),
        ("2024/03/04 10:00:00 +0200", None, "2024-03-04T08:00:00Z"),
        ("Mon, 04 Mar 2024 10:00:00 GMT", None, "2024-03-04T10:00:00Z"),
        ("2024-03-04T10:00:00.123456789Z", None, "2024-03-04T10:00:00.123456Z"),
        ("86400000", "milliseconds", "1970-01-02T00:00:00Z"),
        *(
            (text, "month-first", None)
            for text in ("13/01/2024", "2024-02-30", "March 2024", "10:00", "2024-03-04 10:00 XYZ")
        ),
    ],
)
def test_times(text, time_format, time):
    (read_time,) = read_times([pa.array([text])], time_format)
    assert (None if read_time == UNREADABLE else iso(read_time)) == time


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=80), st.integers(1, 20), st.sampled_from([1, 500, 10**9])
)
def test_the_spooled_sort_is_stable(times, batch, run_bytes):
    order = TimeOrder(io.BytesIO(), run_bytes)
    for piece in parse(
        pd.DataFrame({"id": range(len(times)), "time": times, "amount": 1}), Settings()
    ).pieces(batch):
        order.add(piece)
    assert Transactions.concat(list(order)).offset.tolist() == np.argsort(times, kind="stable").tolist()
