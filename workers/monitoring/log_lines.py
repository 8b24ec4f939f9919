"""Log lines in text or JSON, on standard error."""

import json
import logging
from datetime import UTC, datetime


class _Formatter(logging.Formatter):
    def __init__(self, role: str, as_json: bool) -> None:
        super().__init__()
        self._role, self._as_json = role, as_json

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = record.getMessage()
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            line = {"time": moment, "level": record.levelname.lower(), "worker": self._role}
            return json.dumps(line | {"message": message} | ({"error": trace} if trace else {}))
        return f"{moment} {record.levelname:<7} {self._role}: {printable(message)}\n{trace}".rstrip("\n")


def printable(text: str) -> str:
    """Users' text cannot start a line of its own or steer a terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def start_logging(role: str, log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(role, log_format == "json"))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
