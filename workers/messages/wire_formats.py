"""Readers that turn a record's body into JSON, made from the registry's schemas. Each needs its extra."""

import io
import json
import re
from base64 import b64decode
from collections.abc import Callable
from importlib import import_module
from typing import Any

from msgspec.json import Encoder

from streamcs import limits
from streamcs.reading.files.envelopes import (
    ZONELESS_TIMES,
    decimal_from_base64,
    decimal_from_bytes,
    zoneless_time,
)

from ..kafka.records import decode_varint

Reader = Callable[[bytes], bytes]
_encode = Encoder(decimal_format="number").encode
_CONNECT_TIMES = {f"io.debezium.time.{kind}" for kind in ZONELESS_TIMES}
_CONNECT_DECIMAL = "io.debezium.data.VariableScaleDecimal"
_DEBEZIUM = "debezium"  # the logical type that this module gives those
_DECIMAL_FIELDS = {"value": "BYTES", "precision": "UINT32", "scale": "INT32"}
# Confluent's own files that declare a message, with its name and fields. The others hold only options.
_CONFLUENT_MESSAGES = {
    "confluent/type/decimal.proto": ("Decimal", _DECIMAL_FIELDS),
    "confluent/types/decimal.proto": ("Decimal", _DECIMAL_FIELDS),
    "confluent/type/variant.proto": ("Variant", {"metadata": "BYTES", "value": "BYTES"}),
}


def avro_reader(schemas: list[str]) -> Reader:
    """Make a reader of Avro. The last schema is the record's, and the others are those that it refers to."""
    import fastavro

    for kind in ("int", "long", "string", "record"):
        fastavro.read.LOGICAL_READERS[f"{kind}-{_DEBEZIUM}"] = _read_debezium_type
    usual = _parsed_avro(schemas, keeps=lambda logical_type: logical_type != "uuid")
    with_bare_times = _parsed_avro(schemas, keeps=lambda logical_type: logical_type in ("decimal", _DEBEZIUM))

    def read(body: bytes) -> bytes:
        try:
            wrapper: Any = fastavro.schemaless_reader(_Bounded(body), usual)
        except (OverflowError, ValueError):  # a time beyond Python's years, which may stand for "never"
            wrapper = fastavro.schemaless_reader(_Bounded(body), with_bare_times)
        return _encode(wrapper["row"])

    return read


def _parsed_avro(schemas: list[str], keeps: Callable[[str], bool]) -> Any:
    """The last schema, as the one field of a wrapper, since a union of references cannot stand alone."""
    import fastavro

    def adapted(part: dict[str, Any]) -> dict[str, Any]:
        part.pop("default", None)  # a writer's schema needs none, and some that Java accepts are invalid
        connect_name = str(part.get("connect.name"))
        if connect_name in _CONNECT_TIMES or connect_name == _CONNECT_DECIMAL:
            part.setdefault("logicalType", _DEBEZIUM)
        if "logicalType" in part and not keeps(part["logicalType"]):
            del part["logicalType"]
        return part

    named_types: dict[str, Any] = {}
    for number, text in enumerate(schemas):
        row = {"name": "row", "type": json.loads(text, object_hook=adapted)}
        wrapper = {"type": "record", "name": f"Wrapper{number}_", "fields": [row]}
        parsed = fastavro.parse_schema(wrapper, named_types)
    return parsed


def _read_debezium_type(value: Any, writer_schema: Any, _reader_schema: object) -> Any:
    """Read one of Debezium's times or decimals.

    Debezium says what a number stands for in `connect.name`, and not in Avro's own logical type.
    """
    if isinstance(value, dict):
        return decimal_from_bytes(value["value"], value["scale"])
    return zoneless_time(value, writer_schema["connect.name"].rpartition(".")[2])


def protobuf_reader(schemas: list[tuple[str, str]]) -> Reader:
    """Make a reader of Protobuf.

    Each schema is a file's name and its descriptor in base64, after those that it imports.
    """
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    pool = descriptor_pool.DescriptorPool()
    added = set[str]()

    def add(file: descriptor_pb2.FileDescriptorProto) -> None:
        for name in file.dependency:
            if name not in added:  # the registry leaves out the well-known ones
                add(_well_known_file(name))
        if file.name not in added:
            added.add(file.name)
            pool.Add(file)

    for name, text in schemas:
        file = descriptor_pb2.FileDescriptorProto.FromString(b64decode(text))
        file.name = name
        add(file)
    by_name = pool.FindFileByName(file.name).message_types_by_name
    outermost_types = [by_name[declared.name] for declared in file.message_type]

    def read(body: bytes) -> bytes:
        # The body begins with the path to its message's type. An empty path means the first type.
        steps, at = decode_varint(body)
        message_type = outermost_types[0]
        choices = outermost_types
        for _ in range(steps):
            index, at = decode_varint(body, at)
            message_type = choices[index]
            choices = message_type.nested_types
        message = message_factory.GetMessageClass(message_type).FromString(body[at:])
        return _encode(_with_decimals(_as_dict(message, pool), message_type))

    return read


def _as_dict(message: Any, pool: Any) -> dict[str, Any]:
    from google.protobuf.json_format import MessageToDict

    options = {"always_print_fields_with_no_presence": True, "preserving_proto_field_name": True}
    try:
        return MessageToDict(message, descriptor_pool=pool, **options)
    except TypeError:  # an Any holds a type that the schema does not import
        _clear_every_any(message)
        return MessageToDict(message, descriptor_pool=pool, **options)


def _clear_every_any(message: Any) -> None:
    if message.DESCRIPTOR.full_name == "google.protobuf.Any":
        message.Clear()
    for field, value in message.ListFields():
        if not field.message_type:
            continue
        if field.message_type.GetOptions().map_entry:
            inside = list(value.values())
        else:
            inside = [value] if hasattr(value, "DESCRIPTOR") else list(value)
        for item in inside:
            if hasattr(item, "DESCRIPTOR"):
                _clear_every_any(item)


def _with_decimals(value: Any, message_type: Any) -> Any:
    """Reads each decimal whose digits are bytes. Only the schema tells base64 from an int64's text."""
    if not isinstance(value, dict):
        return value
    fields = message_type.fields_by_name
    is_decimal = set(fields) - {"precision"} == {"value", "scale"}
    if is_decimal and fields["value"].type == fields["value"].TYPE_BYTES:
        return decimal_from_base64(value.get("value", ""), value.get("scale", 0))
    for name, field in fields.items():
        if field.message_type and name in value:
            value[name] = _with_decimals(value[name], field.message_type)
    return value


def _well_known_file(name: str) -> Any:
    from google.protobuf.descriptor_pb2 import FileDescriptorProto

    if re.fullmatch(r"google/(protobuf|type)/\w+\.proto", name):
        module = import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
        return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    file = FileDescriptorProto(name=name, package="confluent.type", syntax="proto3")
    if name in _CONFLUENT_MESSAGES:
        title, fields = _CONFLUENT_MESSAGES[name]
        message = file.message_type.add(name=title)
        for number, (field, kind) in enumerate(fields.items(), 1):
            message.field.add(name=field, number=number, type=f"TYPE_{kind}", label="LABEL_OPTIONAL")
    return file


class _Bounded(io.BytesIO):
    """A record's bytes, with a limit on each read. A corrupt length must not allocate gigabytes."""

    def read(self, size: int | None = -1) -> bytes:
        if size is not None and not 0 <= size <= limits.RECORD_BYTES:
            raise EOFError
        return super().read(size)
