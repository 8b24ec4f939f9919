"""Enters every change to the rules and the lists in the audit trail, wherever it was made."""

from sqlalchemy import Connection

from ...rules.change_log import ChangeLog
from . import audit
from .database import Fact
from .readings import PUBLISHED, Published

_ENTERED = Fact("changes entered", int)  # the last version that was looked at for changes from outside


def is_up_to_date(connection: Connection, log: ChangeLog) -> bool:
    return _ENTERED.get(connection) == log.published.version and PUBLISHED.get(
        connection
    ) == Published.in_log(log)


def take_in(connection: Connection, log: ChangeLog) -> None:
    """Enter the new changes that have no author. A console enters its own when it makes them."""
    entered = _ENTERED.get(connection)
    for version, change in log.changes().items():
        if version > entered and not change.head.author:
            enter(connection, log, version)
    _ENTERED.put(connection, log.published.version)
    PUBLISHED.put(connection, Published.in_log(log))


def enter(connection: Connection, log: ChangeLog, version: int) -> None:
    head = log.change_at(version).head
    event = "list changed" if head.list else "rules changed"
    subject = f"version {version}, {log.description(version)}"
    audit.record(connection, head.author or audit.BY_THE_COMMAND, event, subject, head.reason, head.at)
