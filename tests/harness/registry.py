"""A small stand-in for the Schema Registry. It keeps a Protobuf schema in the form in which it was given."""

import base64
import json
import uuid
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

AUTH = "reader:registry-secret"


class JsonHandler(BaseHTTPRequestHandler):
    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class Registry(JsonHandler):
    def do_POST(self):
        schemas = self.server.schemas
        subject = unquote(urlsplit(self.path).path.split("/")[2])
        schemas.append(
            json.loads(self.rfile.read(int(self.headers["Content-Length"]))) | {"subject": subject}
        )
        self.answer(
            200, {"id": len(schemas), "guid": str(uuid.UUID(int=len(schemas))), "version": 1} | schemas[-1]
        )

    def do_GET(self):
        address = urlsplit(self.path)
        schemas = self.server.schemas
        (kind, name) = address.path.removeprefix("/schemas").split("/")[1:3]
        query = parse_qs(address.query)
        if self.headers["Authorization"] != f"Basic {base64.b64encode(AUTH.encode()).decode()}":
            return self.answer(401, {"error_code": 401})
        if self.server.is_down:
            return self.answer(503, {"error_code": 503})
        self.server.asked.append(dict(self.headers))
        if name in self.server.errors:
            return self.answer(self.server.errors[name], {"error_code": self.server.errors[name]})
        if kind == "subjects":  # every one that is referred to has been deleted
            found = [one for one in schemas if one["subject"] == unquote(name) and "deleted" in query]
        else:
            number = int(name) if kind == "ids" else uuid.UUID(name).int
            found = schemas[number - 1 : number]
        if not found:
            return self.answer(404, {"error_code": 40403, "message": "none"})
        is_text = found[0].get("schemaType") == "PROTOBUF" and query.get("format") != ["serialized"]
        return self.answer(200, found[0] | ({"schema": 'syntax = "proto3";'} if is_text else {}))
