"""Turns records in the Schema Registry wire format into plain JSON."""

import base64
import io
import json
import logging
import re
import ssl
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Callable
from functools import lru_cache
from http.client import HTTPException
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from streamcs import limits
from streamcs.errors import InputError
from streamcs.reading.files.json_records import Refusal
from workers.errors import Failure, Stopped
from workers.kafka.records import Record
from workers.settings import WorkerSettings

_log = logging.getLogger(__name__)
_SECONDS_REFUSED = 60  # a schema may be registered after its first record
_JSON = {"type": "json"}
_HEADER = "__value_schema_id"
_encode = msgspec.json.Encoder(decimal_format="number").encode


class Registry:
    def __init__(self, settings: WorkerSettings, pause: Callable[[float], None]) -> None:
        """`pause` waits between attempts during an outage, or raises to give up."""
        try:
            import fastavro
        except ImportError:
            raise InputError("registry_url needs the registry extra: pip install '.[registry]'") from None
        self._avro, self._pause = fastavro, pause
        self._url = (settings.registry_url or "").rstrip("/")
        parts = urlsplit(self._url)
        if parts.scheme not in ("http", "https") or parts.username:
            raise InputError(
                "registry_url must be an http or https address. Credentials go in registry_auth."
            )
        self._tls = ssl.create_default_context()
        if settings.ssl_cafile:
            self._tls.load_verify_locations(settings.ssl_cafile)
        auth = settings.registry_auth or ""
        self._authorization = (
            f"Basic {base64.b64encode(auth.encode()).decode()}" if ":" in auth else f"Bearer {auth}"
        )
        self._is_authorized = bool(auth)
        self._attempt = lru_cache(1024)(self._load)
        self._schemas: dict[str, dict[str, Any]] = {}

    def plain(self, record: Record) -> bytes | None:
        """A record is read with its writer's schema and its fields matched by name, so schemas may evolve."""
        value: bytes | None = record.value
        guid = next((content for name, content in record.headers if name == _HEADER), None)
        if value is None or len(value) > limits.RECORD_BYTES:
            return value
        if guid and len(guid) == 17 and guid[0] == 1:
            path, body = f"schemas/guids/{uuid.UUID(bytes=guid[1:])}", value
        elif len(value) >= 5 and value[0] == 0:
            path, body = f"schemas/ids/{int.from_bytes(value[1:5])}", value[5:]
        else:
            return value
        schema = self._schemas.get(path) or self._attempt(path, int(time.monotonic() // _SECONDS_REFUSED))
        if isinstance(schema, str):
            raise Refusal("bad_wire_format", schema)
        if schema is _JSON:
            return body
        try:
            return _encode(self._avro.schemaless_reader(_Bounded(body), schema["avro"]))
        except Exception:  # fastavro has no error type of its own for bad bytes
            raise Refusal("bad_wire_format", "the record does not match its Avro schema") from None

    def _load(self, path: str, minute: int) -> dict[str, Any] | str:
        """A parsed schema, or why its records are refused. The minute makes a cached refusal expire."""
        try:
            found = self._get(path)
            if (kind := found.get("schemaType", "AVRO")) not in ("AVRO", "JSON"):
                return "the record's schema is neither Avro nor JSON"
            self._schemas[path] = _JSON if kind == "JSON" else {"avro": self._parse(found, {})}
        except FileNotFoundError:
            return "the registry does not know the record's schema"
        except (Failure, Stopped):
            raise
        except Exception:  # fastavro has several error types for a bad schema
            return "the record's schema cannot be parsed"
        return self._schemas[path]

    def _parse(self, found: dict[str, Any], named: dict[str, Any]) -> Any:
        for reference in found.get("references") or ():
            if reference["name"] not in named:
                subject, version = quote(reference["subject"], safe=""), int(reference["version"])
                self._parse(self._get(f"subjects/{subject}/versions/{version}"), named)
        return self._avro.parse_schema(json.loads(found["schema"]), named)

    def _get(self, path: str) -> dict[str, Any]:
        request = urllib.request.Request(f"{self._url}/{path}")
        if self._is_authorized:
            request.add_unredirected_header("Authorization", self._authorization)
        wait = 0.25
        while True:
            try:
                with urllib.request.urlopen(request, timeout=5, context=self._tls) as response:
                    return dict(json.load(response))
            except urllib.error.HTTPError as error:
                if error.code in (401, 403):
                    raise Failure(f"The Schema Registry refused registry_auth ({error.code}).") from None
                # A proxy's 404, or a wrong address, says nothing about the record. The registry's has a code.
                if error.code == 404 and re.search(rb"4040[1-3]", error.read()):
                    raise FileNotFoundError from None
                cause = f"status {error.code}"
            except (OSError, HTTPException, ValueError) as error:
                cause = str(error)
            _log.warning("Paused: the Schema Registry does not answer (%s).", cause)
            self._pause(wait := min(2 * wait, 10))


class _Bounded(io.BytesIO):
    """A corrupt length must not allocate gigabytes."""

    def read(self, size: int | None = -1) -> bytes:
        if size is not None and not 0 <= size <= limits.RECORD_BYTES:
            raise EOFError
        return super().read(size)
