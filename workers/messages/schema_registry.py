"""Turns records in the Schema Registry wire format into plain JSON."""

import base64
import json
import logging
import re
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Callable
from functools import lru_cache
from http.client import HTTPException
from typing import Any
from urllib.parse import quote, urlsplit

from streamcs import limits
from streamcs.errors import InputError
from streamcs.reading.files.json_records import Refusal

from ..errors import Failure, Stopped, Unreachable
from ..kafka.oauth import Tokens, web_context
from ..kafka.records import Record
from ..kafka.topic_names import Topics
from ..settings import WorkerSettings
from .wire_formats import Reader, avro_reader, protobuf_reader

_log = logging.getLogger(__name__)
_SECONDS_REFUSED = 60  # a schema may be registered after its first record
_HEADER = "__value_schema_id"
_SERIALIZED = "&format=serialized"  # a descriptor, since parsing .proto text would need its compiler
_EXTRAS = {"AVRO": "registry", "PROTOBUF": "protobuf"}


class Registry:
    def __init__(self, settings: WorkerSettings, pause: Callable[[float], None]) -> None:
        """`pause` waits between attempts during an outage, or raises to give up."""
        self._url, self._settings, self._pause = (settings.registry_url or "").rstrip("/"), settings, pause
        parts = urlsplit(self._url)
        if parts.scheme not in ("http", "https") or parts.username:
            raise InputError(
                "registry_url must be an http or https address. Credentials go in registry_auth."
            )
        self._tls, self._tokens = (
            web_context(settings),
            Tokens(settings) if settings.registry_auth == "oauth" else None,
        )
        self._topics, self._attempt = Topics.of(settings), lru_cache(1024)(self._load)
        self._readers: dict[tuple[str, str], Reader] = {}

    def plain(self, record: Record) -> bytes | None:
        """A record is read with its writer's schema and its fields matched by name, so schemas may evolve."""
        value: bytes | None = record.value
        guid = next((content for name, content in record.headers if name == _HEADER), None)
        if value is None or len(value) > limits.RECORD_BYTES:
            return value
        if guid and len(guid) >= 17 and guid[0] == 1:  # Protobuf's indexes follow it
            path, body = f"schemas/guids/{uuid.UUID(bytes=guid[1:17])}", guid[17:] + value
        elif len(value) >= 5 and value[0] == 0:
            path, body = f"schemas/ids/{int.from_bytes(value[1:5])}", value[5:]
        else:
            return value
        topic = self._topics.incoming if record.topic == self._topics.transactions else record.topic
        read = self._readers.get((path, topic)) or self._attempt(
            path, topic, int(time.monotonic() // _SECONDS_REFUSED)
        )
        if isinstance(read, str):
            raise Refusal("bad_wire_format", read)
        try:
            return read(body)
        except Exception:  # the libraries have no one error type for bad bytes
            raise Refusal("bad_wire_format", "the record does not match its schema") from None

    def _load(self, path: str, topic: str, minute: int) -> Reader | str:
        """A reader, or why its records are refused. The minute makes a cached refusal expire."""
        try:
            # The subject only tells the registry which context the id is in.
            found = self._get(asked := f"{path}?subject={topic}-value")
            if (kind := found.get("schemaType", "AVRO")) == "PROTOBUF":
                schemas = self._with_references(
                    "record.proto", self._get(asked + _SERIALIZED), _SERIALIZED, {}
                )
                self._readers[path, topic] = protobuf_reader([*schemas.items()])
            else:
                self._readers[path, topic] = (
                    bytes
                    if kind == "JSON"
                    else avro_reader([*self._with_references("", found, "", {}).values()])
                )
        except FileNotFoundError:
            return "the registry does not know the record's schema"
        except ImportError:
            raise InputError(f"These records need an extra: pip install '.[{_EXTRAS[kind]}]'") from None
        except (Failure, Stopped):
            raise
        except Exception:  # or for a bad schema
            return "the record's schema cannot be parsed"
        return self._readers[path, topic]

    def _with_references(
        self, name: str, found: dict[str, Any], form: str, schemas: dict[str, str]
    ) -> dict[str, str]:
        """Each after those that it refers to, which may since have been deleted."""
        for reference in found.get("references") or ():
            if reference["name"] not in schemas:
                subject, version = quote(reference["subject"], safe=""), int(reference["version"])
                other = self._get(f"subjects/{subject}/versions/{version}?deleted=true{form}")
                self._with_references(reference["name"], other, form, schemas)
        schemas[name] = found["schema"]
        return schemas

    def _request(self, path: str) -> urllib.request.Request:
        request = urllib.request.Request(
            f"{self._url}/{path}", headers=dict(self._settings.registry_headers or {})
        )
        if auth := self._tokens.token() if self._tokens else self._settings.registry_auth:
            basic = f"Basic {base64.b64encode(auth.encode()).decode()}"
            request.add_unredirected_header("Authorization", basic if ":" in auth else f"Bearer {auth}")
        return request

    def _get(self, path: str) -> dict[str, Any]:
        wait = 0.25
        while True:
            try:
                with urllib.request.urlopen(self._request(path), timeout=5, context=self._tls) as response:
                    return dict(json.load(response))
            except urllib.error.HTTPError as error:
                if error.code in (401, 403):
                    raise Failure(f"The Schema Registry refused registry_auth ({error.code}).") from None
                # A proxy's 404, or a wrong address, says nothing about the record. The registry's has a code.
                if error.code == 404 and re.search(rb"4040[1-3]", error.read()):
                    raise FileNotFoundError from None
                cause = f"status {error.code}"
            except (OSError, HTTPException, ValueError, Unreachable) as error:
                cause = str(error)
            _log.warning("Paused: the Schema Registry does not answer (%s).", cause)
            self._pause(wait := min(2 * wait, 10))
