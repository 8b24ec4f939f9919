"""The same payments in each format. Confluent's serializers write the binary ones."""

import io
import json
import tomllib
from decimal import Decimal

import fastavro
import numpy as np
import pandas as pd
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

from streamcs_workers.kafka.records import Records
from streamcs_workers.messages.schema_registry import Registry
from streamcs_workers.settings import WorkerSettings
from tests.faults import audit
from tests.harness.registry import AUTH
from tests.samples import as_base64, records_of

CONF = {"subject.name.strategy.type": "TOPIC"}
MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
TYPES = {
    "id": "string",
    "time": "long",
    "amount": MONEY,
    "card": "string",
    "distance_km": "double",
    "channel": "string",
}
ROW = {
    "type": "record",
    "name": "Value",
    "fields": [{"name": name, "type": kind} for name, kind in TYPES.items()],
}
ENVELOPE = [
    {"name": "before", "type": ["null", ROW]},
    {"name": "after", "type": ["null", "Value"]},
    {"name": "op", "type": "string"},
]
DECIMAL = {"field": "amount", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
CHANNELS = """name: "channels.proto" syntax: "proto3"
enum_type {name: "Channel" value {name: "chip"} value {name: "online" number: 1}
  value {name: "wallet" number: 2} value {name: "contactless" number: 3}}"""
PAYMENTS = """name: "payments.proto" syntax: "proto3"
dependency: "google/protobuf/timestamp.proto" dependency: "channels.proto"
message_type {name: "Other"}
message_type {name: "Events" nested_type {name: "Payment"
  field {name: "id" number: 1 type: TYPE_STRING}
  field {name: "time" number: 2 type_name: ".google.protobuf.Timestamp"}
  field {name: "amount" number: 3 type: TYPE_DOUBLE}
  field {name: "card" number: 4 type: TYPE_STRING}
  field {name: "distance_km" number: 5 type: TYPE_DOUBLE}
  field {name: "channel" number: 6 type_name: ".Channel"}}}"""


def changes(rows):
    for number, row in enumerate(rows):
        yield {"before": None, "after": row, "op": "cr"[number % 2]}
        yield {"before": row, "after": row | {"channel": "changed"}, "op": "u"}
        yield from [{"before": row, "after": None, "op": "d"}, None] * (number % 10 == 0)


def payment_class():
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text in (CHANNELS, PAYMENTS):
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Events.Payment"))


def test_four_formats_give_the_same_settings_and_decisions(deploy, registry, payments):
    rows = records_of(payments[:300][[*TYPES]].fillna({"distance_km": 0}))
    stamped = [row | {"time": pd.Timestamp(row["time"]).value // 1000} for row in rows]
    client, payment = (
        SchemaRegistryClient({"url": registry.url, "basic.auth.user.info": AUTH}),
        payment_class(),
    )
    avro = AvroSerializer(
        client, json.dumps({"type": "record", "name": "Envelope", "fields": ENVELOPE}), conf=CONF
    )
    protobuf, context = (
        ProtobufSerializer(payment, client, CONF),
        SerializationContext("any", MessageField.VALUE),
    )
    schema = {"fields": [{"field": side, "fields": [DECIMAL]} for side in ("before", "after")]}
    formats = [
        rows,
        [
            one and {"schema": schema, "payload": one}
            for one in changes(row | {"amount": as_base64(row["amount"], 2)} for row in stamped)
        ],
        [
            avro(one, context)
            for one in changes(row | {"amount": Decimal(str(row["amount"]))} for row in stamped)
        ],
        [
            protobuf(payment(**row | {"time": pd.Timestamp(row["time"]).to_pydatetime()}), context)
            for row in rows
        ],
    ]
    decided, variables = [], {"STREAMCS_REGISTRY_AUTH": AUTH}
    for records in formats:
        site = deploy(
            partitions=1,
            registry_url=registry.url,
            base_rate=0.5,
            entity=["card"],
            numbers=["distance_km"],
            categories=["card", "channel"],
        )
        site.send(site.topics.transactions, records)
        site.run("init", "--topic", site.topics.transactions, "--output", "found.toml", **variables)
        found = tomllib.loads((site.folder / "found.toml").read_text())
        assert [found[key] for key in ("id", "time", "amount", "numbers")] == [
            "id",
            "time",
            "amount",
            ["distance_km"],
        ]
        scorer = site.start("scorer", **variables).reaches(len(rows), "transactions_total")
        scorer.reaches(len(records) - len(rows), "skipped_records_total")
        assert scorer.metric("skipped_records_total", reason="tombstone") == records.count(None)
        assert scorer.metric("transactions_total") == len(rows) and not site.read(site.topics.dead_letters)
        decided.append(site.decisions()), scorer.kill()
    assert decided[0].alert.any()
    for other in decided[1:]:
        assert audit.same_features(decided[0], other).all()
        for name in ("id_hash", "time", "amount", "outcome"):
            np.testing.assert_array_equal(getattr(other, name), getattr(decided[0], name))


def test_events_are_chosen_and_a_processors_disputes_are_labels(deploy):
    disputes = {
        "label_id": "data.charge",
        "label": "data.reason",
        "fraud_value": ["fraudulent"],
        "label_time": "created",
    }
    site = deploy(where="kind == 'auth'", maturity="1s", base_rate=0.5, **disputes)
    events = [
        {"id": id, "time": 1, "amount": 500, "kind": kind} for id in "ab" for kind in ("auth", "refund")
    ]
    site.send(site.topics.transactions, events, "id")
    reasons = {"a": "fraudulent", "b": "duplicate"}
    site.send(
        site.topics.labels,
        [{"id": "dp", "created": 9, "data": {"charge": id, "reason": why}} for id, why in reasons.items()],
    )
    site.start("scorer").reaches(2, "skipped_records_total", reason="where")
    labeller = site.start("labeller").reaches(2, "ledger_transactions", kind="transactions")
    assert audit.ledger_benefit([labeller]) == 500 - 2 * 90 and not site.read(site.topics.dead_letters)


def test_ordinary_avro_schemas_that_a_strict_reader_fails_on(registry):
    odd = [
        {"name": "note", "type": "string", "default": None},
        {"name": "trace", "type": {"type": "string", "logicalType": "uuid"}},
        {"name": "expires", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    ]
    kinds = {"Refund": [], "Payment": odd}
    registry.schemas += [
        {"subject": name, "schema": json.dumps({"type": "record", "name": name, "fields": fields})}
        for name, fields in kinds.items()
    ]
    references = [{"name": name, "subject": name, "version": 1} for name in kinds]
    registry.schemas.append({"subject": "all", "schema": json.dumps([*kinds]), "references": references})
    bare = {
        "type": "record",
        "name": "Bare",
        "fields": [
            {"name": str(at), "type": kind} for at, kind in enumerate(["long", "string", "string", "long"])
        ],
    }
    fastavro.schemaless_writer(body := io.BytesIO(), bare, {"0": 1, "1": "hello", "2": "", "3": 2**63 - 1})
    settings = WorkerSettings(
        registry_url=registry.url, registry_auth=AUTH, registry_headers="target-sr-cluster=lsrc-1"
    )
    (record,) = Records.of_values([b"\0\0\0\0\3" + body.getvalue()])
    assert json.loads(Registry(settings, None).as_json(record)) == {
        "note": "hello",
        "trace": "",
        "expires": 2**63 - 1,
    }
    assert {headers["Target-Sr-Cluster"] for headers in registry.asked} == {"lsrc-1"}


def test_the_scorer_warns_once_that_flattened_events_hide_their_updates(deploy):
    site = deploy(partitions=1)
    scorer = site.start("scorer")
    for count, marks in enumerate([{"__op": "c"}, {}, {}], 1):
        row = {"id": count, "time": 1_700_000_000, "amount": 5}
        site.send(
            site.topics.transactions, [{"schema": {"name": "shop.orders.Value"}, "payload": row | marks}]
        )
        scorer.reaches(count, "transactions_total")
        assert scorer.log.count("add.fields=op") == (0 if marks else 1)
