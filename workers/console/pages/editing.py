"""What the pages of rules and of lists share: a turn at the change log, and its history."""

from collections.abc import Iterator
from contextlib import contextmanager

from streamcs.errors import InputError
from streamcs.reading.values.cards import without_card_numbers
from streamcs.rules.changes import RuleChange

from ...errors import Unreachable
from ...rules.change_log import ChangeLog
from ..storage import audit
from ..storage.database import TROUBLE
from ..storage.leases import Lease
from ..storage.readings import PUBLISHED, Published
from .visit import Visit

_LONGEST_REASON = 500
_LONGEST_EDIT_SECONDS = 90
_CHANGES_SHOWN = 30


@contextmanager
def viewing(visit: Visit) -> Iterator[ChangeLog]:
    _fail_at_once_in_an_outage(visit)
    with visit.source.change_log() as log:
        yield log


@contextmanager
def editing(visit: Visit, reason: str) -> Iterator[ChangeLog]:
    """No other console edits meanwhile. What is written is signed, and goes into the audit trail."""
    _fail_at_once_in_an_outage(visit)
    if len(reason) > _LONGEST_REASON:
        raise InputError(f"Say why in at most {_LONGEST_REASON} characters.")
    lease = Lease(visit.database, "editing", _LONGEST_EDIT_SECONDS)
    if not lease.take():
        raise InputError("Someone else is publishing a change just now. Try again in a moment.")
    try:
        with visit.source.change_log() as log:
            log.author = visit.person.name
            log.reason = without_card_numbers(reason.strip())
            version_before = log.published.version
            yield log
            _record(visit, log, version_before)
    finally:
        lease.give_up()


def latest_changes(log: ChangeLog, *, to_lists: bool) -> list[tuple[int, RuleChange]]:
    """With their versions, the newest first."""
    changes = [item for item in log.changes().items() if (item[1].head.list is not None) == to_lists]
    return changes[::-1][:_CHANGES_SHOWN]


def _record(visit: Visit, log: ChangeLog, version_before: int) -> None:
    with visit.database.writing() as connection:
        PUBLISHED.put(connection, Published.in_log(log))
        for version, change in log.changes().items():
            if version > version_before and change.head.author == log.author:
                event = "list changed" if change.head.list else "rules changed"
                audit.record(
                    connection, log.author, event, f"version {version}, {change.description}", log.reason
                )


def _fail_at_once_in_an_outage(visit: Visit) -> None:
    with visit.database.reading() as connection:
        trouble = TROUBLE.get(connection).get("index")
    if trouble:
        raise Unreachable(f"The rules and lists cannot be reached. {trouble}")
