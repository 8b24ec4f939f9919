"""Amounts and times in change events. The values are those that Debezium 3.7.1 wrote for PostgreSQL."""

import json

import numpy as np
import pyarrow as pa
import pytest

import streamcs
from streamcs.columns.units import iso
from streamcs.errors import InputError
from streamcs.intake.intake import Intake
from streamcs.reading.files.envelopes import INSERT_OR_UPDATE
from streamcs.reading.files.json_records import RecordDecoder
from streamcs.reading.files.schemaless import Schemaless
from streamcs.schema import Schema
from streamcs.settings import Settings

DEBEZIUM, CONNECT = "io.debezium.time.", "org.apache.kafka.connect.data."
DAYS, MILLISECONDS, MICROSECONDS = 19_787, 1_709_649_015_000, 1_709_649_015_000_000  # 2024-03-05 14:30:15
ROW = {"id": 1, "amount": 20, "time": "2024-03-05T14:30:15Z"}
OSLO = {"time_zone": "Europe/Oslo"}


def inserted(**columns):
    return {"op": "c", "before": None, "after": ROW | columns, "ts_ms": MILLISECONDS}


def row_schema(types, title="shop.public.orders.Value"):
    return {"name": title, "fields": [{"field": field, "name": name} for field, name in types.items()]}


def with_schema(event, **types):
    after = row_schema(types) | {"field": "after"}
    return {"schema": {"name": "shop.public.orders.Envelope", "fields": [after]}, "payload": event}


def decode(decoder, *events):
    return decoder.decode(pa.array([json.dumps(event).encode() for event in events]))


def read(*events, **values):
    """The transactions, and the detail of each reject."""
    settings = Settings(hash_key="k" * 32, **values)
    intake = Intake(Schema.of(settings), settings)
    decoded = decode(RecordDecoder(intake.fields, schemaless=Schemaless(settings)), *events)
    transactions, rejects = intake.transactions(decoded.fields, decoded.rows, labelled=False)
    return transactions, [reject.detail for reject in decoded.rejects + rejects]


def time_of(event, **values):
    """As text, or else why it is refused."""
    transactions, details = read(event, **values)
    return details[0] if details else iso(int(transactions.time[0]))


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (DEBEZIUM + "Timestamp", MILLISECONDS),
        (DEBEZIUM + "MicroTimestamp", MICROSECONDS),
        (DEBEZIUM + "NanoTimestamp", MICROSECONDS * 1000),
        (DEBEZIUM + "IsoTimestamp", "2024-03-05T14:30:15Z"),
        (CONNECT + "Timestamp", MILLISECONDS),
    ],
)
def test_a_timestamp_is_in_the_time_zone(kind, value):
    event = with_schema(inserted(time=value), time=kind)
    assert time_of(event) == "2024-03-05T14:30:15Z"
    assert time_of(event, **OSLO) == "2024-03-05T13:30:15Z"


def test_a_moment_is_in_no_time_zone():
    from_another_connector = {
        "schema": row_schema({"time": CONNECT + "Timestamp"}, title="orders"),
        "payload": ROW | {"time": MILLISECONDS},
    }
    moments = [
        time_of(from_another_connector, **OSLO),
        time_of(with_schema(inserted(), time=DEBEZIUM + "ZonedTimestamp"), **OSLO),
        time_of(with_schema(inserted(time=MILLISECONDS)), **OSLO),
        time_of(inserted(), time="ts_ms", **OSLO),
        time_of(with_schema(inserted()), time="ts_ms", **OSLO),
        time_of(ROW | {"__op": "c", "__ts_ms": MILLISECONDS}, time="__ts_ms", **OSLO),
    ]
    assert set(moments) == {"2024-03-05T14:30:15Z"}


def test_a_date_and_a_time_of_day_are_joined():
    types = {"day": DEBEZIUM + "Date", "hour": DEBEZIUM + "MicroTime"}
    event = with_schema(inserted(day=DAYS, hour=52_215_000_000), **types)
    assert time_of(event, time="day+hour", **OSLO) == "2024-03-05T13:30:15Z"


@pytest.mark.parametrize(
    ("kind", "value"),
    [("MicroTimestamp", 2**63 - 1), ("NanoTimestamp", 2**63 - 1), ("Date", 2_146_033_979)],
)
def test_infinity_is_no_time(kind, value):
    assert "is not a time" in time_of(with_schema(inserted(time=value), time=DEBEZIUM + kind))


@pytest.mark.parametrize(
    ("value", "settings", "expected"),
    [
        (MICROSECONDS, {}, "2024-03-05T14:30:15Z"),
        (MICROSECONDS, OSLO, "time is a count that may be in UTC or in time_zone"),
        (MICROSECONDS, OSLO | {"time_format": "microseconds"}, "2024-03-05T14:30:15Z"),
        (DAYS, {}, "time is a count of days"),
        (DAYS, {"time_format": "days"}, "2024-03-05T00:00:00Z"),
        (2**63 - 1, {}, "time is infinity"),
    ],
)
def test_a_count_with_no_schema_is_read_only_if_it_can_mean_one_time(value, settings, expected):
    assert time_of(inserted(time=value), **settings).startswith(expected)


def test_a_date_with_no_schema_gives_no_age():
    event = inserted(joined=DAYS - 2, time="2024-03-05T00:00:00Z")
    transactions, _ = read(event, with_schema(event, joined=DEBEZIUM + "Date"), ages=["joined"])
    np.testing.assert_array_equal(transactions.numbers[:, 0], [np.nan, 2])


def test_base64_with_no_schema_is_never_taken_for_money():
    amounts = ["AUD5", "1999", "20.50", "1999"]  # the connector is set to write strings after the second
    transactions, details = read(*(inserted(amount=amount) for amount in amounts))
    assert transactions.amount.tolist() == [20.5, 1999]
    assert ["decimal.handling.mode" in detail for detail in details] == [True, True]


def test_a_file_of_events_is_refused_for_the_same_cause(tmp_path):
    file = tmp_path / "orders.jsonl"
    file.write_text("\n".join(json.dumps(inserted(id=id, time=DAYS + id, fraud=id % 2)) for id in range(50)))
    with pytest.raises(InputError, match="time is a count of days"):
        streamcs.backtest(file)


@pytest.mark.parametrize("path", ["after.", "payload.after."])
def test_a_path_leads_through_an_event_that_has_a_schema(path):
    paths = {name: path + name for name in ROW}
    assert time_of(with_schema(inserted()), **paths) == "2024-03-05T14:30:15Z"
    by_date = with_schema(inserted(time=DAYS), time=DEBEZIUM + "Date")
    assert "name the field as in the row" in time_of(by_date, **paths)


def test_a_row_whose_label_is_null_is_no_label():
    decoder = RecordDecoder(["id", "is_fraud"], required=["is_fraud"], takes_updates=True)
    fields, _, rejects = decode(decoder, *(inserted(is_fraud=one) | {"op": "u"} for one in (None, False)))
    assert fields["is_fraud"].to_pylist() == ["false"]
    assert [reject.is_skip for reject in rejects] == [True]


@pytest.mark.parametrize("event", [{"schema": row_schema({}), "payload": ROW}, ROW | {"__deleted": "false"}])
def test_a_flattened_event_with_no_op_is_noticed_and_its_tombstone_skipped(event):
    decoder = RecordDecoder(list(ROW))
    _, rows, rejects = decode(decoder, event, None)
    assert (rows.tolist(), [reject.reason for reject in rejects]) == ([0], ["tombstone"])
    assert decoder.changes_seen == {INSERT_OR_UPDATE}
