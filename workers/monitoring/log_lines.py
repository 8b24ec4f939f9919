"""Log lines in text or JSON, on standard error."""

import json
import logging
from datetime import UTC, datetime


class _Formatter(logging.Formatter):
    def __init__(self, role: str, as_json: bool) -> None:
        super().__init__()
        self._role = role
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = record.getMessage()
        traceback = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            entry = {
                "time": moment,
                "level": record.levelname.lower(),
                "worker": self._role,
                "message": message,
            }
            if traceback:
                entry["error"] = traceback
            return json.dumps(entry)
        line = f"{moment} {record.levelname:<7} {self._role}: {printable(message)}"
        return f"{line}\n{traceback}" if traceback else line


def printable(text: str) -> str:
    """The text with control characters escaped, so that it cannot start a line or steer a terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def start_logging(role: str, log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(role, as_json=log_format == "json"))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
