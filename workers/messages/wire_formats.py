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
from streamcs.reading.files.envelopes import typed

from ..kafka.records import decode_varint

Reader = Callable[[bytes], bytes]
_encode = Encoder(decimal_format="number").encode


def avro_reader(schemas: list[str]) -> Reader:
    """The last schema is the record's, and the others are those that it refers to."""
    import fastavro

    def parsed(keeps: Callable[[str], bool]) -> Any:
        def needed(part: dict[str, Any]) -> dict[str, Any]:
            """A writer's schema needs no defaults, and some that Java accepts are invalid."""
            return {
                key: it
                for key, it in part.items()
                if key != "default" and (key != "logicalType" or keeps(it))
            }

        # As the fields of one record, since a union of references cannot stand alone.
        named, fields = (
            dict[str, Any](),
            [{"name": "row", "type": json.loads(one, object_hook=needed)} for one in schemas],
        )
        wrappers = (
            {"type": "record", "name": f"Wrapper{at}_", "fields": [one]} for at, one in enumerate(fields)
        )
        return [fastavro.parse_schema(wrapper, named) for wrapper in wrappers][-1]

    usual, with_bare_times = parsed(lambda kind: kind != "uuid"), parsed(lambda kind: kind == "decimal")

    def read(body: bytes) -> bytes:
        try:
            record: Any = fastavro.schemaless_reader(_Bounded(body), usual)
        except (OverflowError, ValueError):  # a time beyond Python's years, which may stand for "never"
            record = fastavro.schemaless_reader(_Bounded(body), with_bare_times)
        return _encode(record["row"])

    return read


def protobuf_reader(schemas: list[tuple[str, str]]) -> Reader:
    """Each is a file's name and its descriptor in base64, after those that it imports."""
    from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

    pool, files = descriptor_pool.DescriptorPool(), set[str]()

    def add(file: descriptor_pb2.FileDescriptorProto) -> None:
        for name in set(file.dependency) - files:  # the registry leaves out the well-known ones
            add(_well_known(name))
        if file.name not in files:
            files.add(file.name)
            pool.Add(file)

    for name, text in schemas:
        (file := descriptor_pb2.FileDescriptorProto.FromString(b64decode(text))).name = name
        add(file)
    outermost = [pool.FindFileByName(file.name).message_types_by_name[one.name] for one in file.message_type]

    def read(body: bytes) -> bytes:
        count, at = decode_varint(body)
        kinds, kind = outermost, outermost[0]
        for _ in range(count):  # the path to the message's type. None means the first
            index, at = decode_varint(body, at)
            kinds = (kind := kinds[index]).nested_types
        message = message_factory.GetMessageClass(kind).FromString(body[at:])
        fields = json_format.MessageToDict(
            message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
        return _encode(typed(fields))

    return read


def _well_known(name: str) -> Any:
    from google.protobuf.descriptor_pb2 import FileDescriptorProto

    if re.fullmatch(r"google/(protobuf|type)/\w+\.proto", name):
        module = import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
        return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    file = FileDescriptorProto(name=name, package="confluent.type", syntax="proto3")
    if name == "confluent/type/decimal.proto":  # any other of Confluent's holds only options
        decimal = file.message_type.add(name="Decimal")
        for number, (field, kind) in enumerate(
            {"value": "BYTES", "precision": "UINT32", "scale": "INT32"}.items(), 1
        ):
            decimal.field.add(name=field, number=number, type=f"TYPE_{kind}", label="LABEL_OPTIONAL")
    return file


class _Bounded(io.BytesIO):
    """A corrupt length must not allocate gigabytes."""

    def read(self, size: int | None = -1) -> bytes:
        if size is not None and not 0 <= size <= limits.RECORD_BYTES:
            raise EOFError
        return super().read(size)
