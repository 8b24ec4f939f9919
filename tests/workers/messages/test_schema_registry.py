"""Records come from confluent-kafka's own serializers. The registry is a small local stand-in."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from streamcs.schema import Schema
from streamcs_workers.errors import Failure
from streamcs_workers.kafka.records import Records
from streamcs_workers.messages.intake import TopicIntake
from streamcs_workers.operations.latest_records import give_up
from streamcs_workers.settings import WorkerSettings
from tests.harness.registry import AUTH

FIELDS = [
    {"name": "id", "type": "string"},
    {"name": "time", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
]
SHOP = {"type": "record", "name": "Shop", "fields": [{"name": "city", "type": "string"}]}
PAYMENT = {"time": datetime(2024, 5, 1, tzinfo=UTC), "amount": Decimal("1234.56")}


def test_avro_and_json_are_scored_across_a_schema_change_and_an_outage(deploy, registry):
    site = deploy(partitions=1, registry_url=registry.url, base_rate=0.5, pass_through=["shop.city"])
    client = SchemaRegistryClient({"url": registry.url, "basic.auth.user.info": AUTH})
    topic, conf = site.topics.transactions, {"subject.name.strategy.type": "TOPIC"}

    def avro(fields, **more):
        return AvroSerializer(
            client, json.dumps({"type": "record", "name": "Payment", "fields": fields}), conf=conf | more
        )

    def serialized(serializer, record):
        context = SerializationContext(topic, MessageField.VALUE, [])
        return serializer(record, context), list(context.headers)

    evolved = [{"name": "shop", "type": ["null", SHOP], "default": None}, *FIELDS]
    first, second = avro(FIELDS), avro(evolved, **{"schema.id.serializer": header_schema_id_serializer})
    plain = JSONSerializer(json.dumps({"title": "Payment", "type": "object"}), client, conf=conf)
    before = [serialized(first, PAYMENT | {"id": id}) for id in "ab"]
    after = [
        serialized(second, PAYMENT | {"id": "c", "shop": {"city": "Oslo"}}),
        serialized(plain, {"id": "d", "time": "2024-05-01", "amount": "$1,234.56"}),
        (before[0][0][:-3], []),
        (b"\0\0\0\0\x63unknown schema", []),
    ]
    for value, headers in before:
        site.send(topic, [value], headers=headers)
    refused = site.start("scorer", STREAMCS_REGISTRY_AUTH="reader:wrong")
    assert refused.process.wait(60) == 1 and "refused registry_auth" in refused.log
    registry.asked.clear()
    scorer = site.start("scorer", STREAMCS_REGISTRY_AUTH=AUTH).reaches(2, "alerts_total")
    assert len(registry.asked) == 1

    registry.is_down = True
    for value, headers in after:
        site.send(topic, [value], headers=headers)
    scorer.until(lambda: scorer.log.count("Paused") > 1, "the pause")
    assert scorer.metric("dead_letters_total") == 0
    registry.is_down = False
    scorer.reaches(4, "alerts_total").reaches(2, "dead_letters_total", reason="bad_wire_format")
    alerts = site.messages(site.topics.alerts)
    assert {(alert["time"], alert["amount"]) for alert in alerts} == {
        ("2024-05-01T00:00:00.000000Z", 1234.56)
    }
    assert [(alert["id"], alert["fields"]["shop.city"]) for alert in alerts] == [
        ("a", None),
        ("b", None),
        ("c", "Oslo"),
        ("d", None),
    ]
    assert "registry-secret" not in scorer.log


def test_a_schema_that_is_broken_or_unknown_costs_its_records_and_is_asked_for_once(deploy, registry):
    site = deploy(partitions=1, registry_url=registry.url, base_rate=0.5)
    registry.schemas += [
        {"schema": "{cut short"},
        {"schema": '{"type": "no such type"}'},
        {"schemaType": "PROTOBUF", "schema": ""},
        {"no schema": 1},
    ]
    broken = [bytes([0, 0, 0, 0, number]) + b"body" for number in range(1, 6)] * 20
    site.send(site.topics.transactions, [*broken, {"id": "next", "time": 1, "amount": 500}])
    scorer = site.start("scorer", STREAMCS_REGISTRY_AUTH=AUTH).reaches(1, "alerts_total")
    scorer.reaches(100, "dead_letters_total", reason="bad_wire_format")
    assert len(registry.asked) <= 10  # twice each, if a minute ends meanwhile


def read(registry, schema_ids, pause):
    settings = WorkerSettings(registry_url=registry.url, registry_auth=AUTH)
    body = json.dumps({"id": "a", "time": 1, "amount": 5}).encode()
    records = Records.of_values([b"\0" + number.to_bytes(4) + body for number in schema_ids])
    return TopicIntake(Schema.of(settings), settings, pause).transactions(records)


@pytest.mark.parametrize("status", [400, 401, 403, 404, 422, 500])
def test_whatever_a_working_registry_answers_for_one_id_costs_only_that_record(registry, status):
    registry.schemas.append({"schemaType": "JSON", "schema": "{}"})
    registry.errors["7"] = status
    pauses = []
    transactions, dead_letters = read(registry, [7, 2**31, 2**32 - 1, 1], pauses.append)
    assert transactions.id.to_pylist() == ["a"] and sum(pauses) < 2
    assert [reject.reason for reject in dead_letters.rejects] == ["bad_wire_format"] * 3


@pytest.mark.parametrize("errors", [{"7": 429}, {"7": 500, "0": 500}, {"7": 404, "0": 404}])
def test_an_outage_or_a_wrong_address_makes_no_dead_letter(registry, errors, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    registry.errors.update(errors)
    with pytest.raises(Failure, match="does not answer"):
        read(registry, [7], give_up)
