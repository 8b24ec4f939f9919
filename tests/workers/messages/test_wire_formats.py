"""Money and times in Avro and Protobuf, as Debezium and Confluent declare them."""

import base64
import io
import json

import fastavro
import pyarrow as pa
import pytest
from google.protobuf import (
    any_pb2,
    descriptor_pb2,
    descriptor_pool,
    duration_pb2,
    message_factory,
    text_format,
)

from streamcs.reading.files.json_records import RecordDecoder
from streamcs_workers.messages.wire_formats import avro_reader, protobuf_reader

CONFLUENT = {
    "Decimal": """field {name: "value" number: 1 type: TYPE_BYTES}
        field {name: "precision" number: 2 type: TYPE_UINT32}
        field {name: "scale" number: 3 type: TYPE_INT32}""",
    "Variant": """field {name: "metadata" number: 1 type: TYPE_BYTES}
        field {name: "value" number: 2 type: TYPE_BYTES}""",
}
MONEY = """message_type {name: "Money"
    field {name: "value" number: 1 type: TYPE_INT64} field {name: "scale" number: 2 type: TYPE_INT32}}"""
DIGITS_IN_BASE64 = base64.b64decode("1999")  # -2,629,763


def descriptor(text):
    return text_format.Parse(text, descriptor_pb2.FileDescriptorProto(syntax="proto3"))


def fields_of(json_record):
    decoded = RecordDecoder().decode(pa.array([json_record]))
    return {name: column[0].as_py() for name, column in decoded.fields.items()}


def through_protobuf(type_name, imported, value):
    """A payment whose `extra` field has this type. As in the registry, well-known imports are left out."""
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
    title = type_name.rpartition(".")[2]
    if title in CONFLUENT:
        pool.Add(
            descriptor(
                f'name: "{imported}" package: "confluent.type" '
                f'message_type {{name: "{title}" {CONFLUENT[title]}}}'
            )
        )
    file = descriptor(f"""name: "payment.proto" dependency: "{imported}" message_type {{name: "Payment"
        field {{name: "id" number: 1 type: TYPE_STRING}}
        field {{name: "extra" number: 2 type_name: ".{type_name}"}}
        }} {MONEY}""")
    pool.Add(file)
    payment = message_factory.GetMessageClass(pool.FindMessageTypeByName("Payment"))(id="a", extra=value)
    read = protobuf_reader([("record.proto", base64.b64encode(file.SerializeToString()))])
    return fields_of(read(b"\0" + payment.SerializeToString()))


@pytest.mark.parametrize(
    ("type_name", "imported", "value", "expected"),
    [
        ("Money", "google/protobuf/any.proto", {"value": 1999, "scale": 2}, 19.99),
        ("Money", "google/protobuf/any.proto", {"value": -150, "scale": 2}, -1.5),
        *(
            (
                "confluent.type.Decimal",
                f"confluent/{folder}/decimal.proto",
                {"value": DIGITS_IN_BASE64, "scale": 2},
                -26_297.63,
            )
            for folder in ("type", "types")
        ),
    ],
)
def test_a_value_and_a_scale_are_read_by_the_values_type(type_name, imported, value, expected):
    assert through_protobuf(type_name, imported, value) == {"id": "a", "extra": expected}


def test_a_field_that_cannot_be_opened_does_not_cost_the_payment():
    for type_url in (
        "type.googleapis.com/shop.Basket",
        f"type.googleapis.com/{duration_pb2.Duration.DESCRIPTOR.full_name}",
    ):
        packed = {"type_url": type_url, "value": b"\x08\x01"}
        assert through_protobuf("google.protobuf.Any", "google/protobuf/any.proto", packed)["id"] == "a"
    variant = {"metadata": b"\x01", "value": b"\x02"}
    assert through_protobuf("confluent.type.Variant", "confluent/type/variant.proto", variant)["id"] == "a"


def test_debeziums_times_and_decimals_in_avro_go_by_their_connect_names():
    def named(kind, name):
        return {"type": kind, "connect.name": f"io.debezium.{name}"}

    parts = [{"name": "scale", "type": "int"}, {"name": "value", "type": "bytes"}]
    midnight = 19_723 * 86_400
    columns = {
        "day": (["null", named("int", "time.Date")], 19_723),
        "milli": (named("long", "time.Timestamp"), midnight * 10**3),
        "micro": (named("long", "time.MicroTimestamp"), midnight * 10**6),
        "nano": (named("long", "time.NanoTimestamp"), midnight * 10**9),
        "text": (named("string", "time.IsoTimestamp"), "2024-01-01T00:00:00Z"),
        "never": (named("long", "time.MicroTimestamp"), 2**63 - 1),
        "amount": (
            named("record", "data.VariableScaleDecimal") | {"name": "Decimal", "fields": parts},
            {"scale": 2, "value": DIGITS_IN_BASE64},
        ),
    }
    fields = [{"name": name, "type": kind} for name, (kind, _) in columns.items()]
    schema = {"type": "record", "name": "Value", "fields": fields}
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, {name: value for name, (_, value) in columns.items()})
    times = dict.fromkeys(("day", "milli", "micro", "nano", "text"), "2024-01-01T00:00:00")
    read = avro_reader([json.dumps(schema)])
    assert fields_of(read(body.getvalue())) == times | {"never": "infinity", "amount": -26_297.63}
