"""Turns records in the Schema Registry's wire format into plain JSON."""

import time
import uuid
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote

from streamcs import limits
from streamcs.reading.files.json_records import UnusableRecord

from ..errors import Failure, Stopped
from ..kafka.records import Record
from ..kafka.topic_names import Topics
from ..settings import WorkerSettings
from .registry_client import NoSchema, RegistryClient
from .wire_formats import Reader, avro_reader, protobuf_reader

_SECONDS_REFUSED = 60  # a schema may be registered after its first record
_GUID_HEADER = "__value_schema_id"
_LARGEST_ID = 2**31 - 1
_AS_DESCRIPTOR = "&format=serialized"  # since parsing .proto text would need its compiler
_EXTRAS = {"AVRO": "registry", "PROTOBUF": "protobuf"}


class _Framed(NamedTuple):
    schema_path: str  # in the registry
    body: bytes


class Registry:
    """Reads records by their schemas in the registry.

    A record is read with its writer's schema and its fields are matched by name, so schemas may evolve.
    """

    def __init__(self, settings: WorkerSettings, pause: Callable[[float], None]) -> None:
        """`pause` waits between attempts during an outage, or raises to give up."""
        self._client = RegistryClient(settings, pause)
        self._topics = Topics.of(settings)
        self._readers: dict[str, Reader] = {}
        self._reader_or_refusal = lru_cache(1024)(self._load)

    def as_json(self, record: Record) -> bytes | None:
        """The record's value as JSON. One that is not in the wire format is returned as it is."""
        framed = _framed(record)
        if framed is None:
            return record.value
        # The subject only tells the registry which context the id is in. The rekeyer's copies keep theirs.
        topic = self._topics.incoming if record.topic == self._topics.transactions else record.topic
        path = f"{framed.schema_path}?subject={topic}-value"
        minute = int(time.monotonic() // _SECONDS_REFUSED)
        read = self._readers.get(path) or self._reader_or_refusal(path, minute)
        if isinstance(read, str):
            raise UnusableRecord("bad_wire_format", read)
        try:
            return read(framed.body)
        except Exception:  # the libraries have no one error type for bad bytes
            raise UnusableRecord("bad_wire_format", "the record does not match its schema") from None

    def _load(self, path: str, minute: int) -> Reader | str:
        """A reader, or why its records are refused. The minute makes a cached refusal expire."""
        try:
            schema = self._client.get(path)
            kind = schema.get("schemaType", "AVRO")
            if kind == "JSON":
                self._readers[path] = bytes
            elif kind == "PROTOBUF":
                descriptor = self._client.get(path + _AS_DESCRIPTOR)
                files = self._with_references("record.proto", descriptor, _AS_DESCRIPTOR, {})
                self._readers[path] = protobuf_reader(list(files.items()))
            else:
                self._readers[path] = avro_reader(list(self._with_references("", schema, "", {}).values()))
        except NoSchema as error:
            return str(error)
        except ImportError:
            return f"the record's format needs an extra: pip install '.[{_EXTRAS.get(kind)}]'"
        except (Failure, Stopped):
            raise
        except Exception:  # nor have they one for a bad schema
            return "the record's schema cannot be parsed"
        return self._readers[path]

    def _with_references(
        self, name: str, schema: dict[str, Any], form: str, texts: dict[str, str]
    ) -> dict[str, str]:
        """Adds a schema to `texts`, after those that it refers to, which may since have been deleted."""
        for reference in schema.get("references") or ():
            if reference["name"] not in texts:
                subject = quote(reference["subject"], safe="")
                path = f"subjects/{subject}/versions/{int(reference['version'])}?deleted=true{form}"
                self._with_references(reference["name"], self._client.get(path), form, texts)
        texts[name] = schema["schema"]
        return texts


def _framed(record: Record) -> _Framed | None:
    """Part a record into its schema's path and its body.

    A record names its schema by a GUID in a header, or by a zero byte and an id before its body.
    """
    value = record.value
    if value is None or len(value) > limits.RECORD_BYTES:
        return None
    header = next((content for name, content in record.headers if name == _GUID_HEADER), None)
    if header and len(header) >= 17 and header[0] == 1:
        guid = uuid.UUID(bytes=header[1:17])
        return _Framed(f"schemas/guids/{guid}", header[17:] + value)  # Protobuf's path follows the GUID
    if len(value) < 5 or value[0] != 0:
        return None
    schema_id = int.from_bytes(value[1:5])
    if schema_id > _LARGEST_ID:
        raise UnusableRecord(
            "bad_wire_format", "the record's schema id is larger than any that a registry gives"
        )
    return _Framed(f"schemas/ids/{schema_id}", value[5:])
