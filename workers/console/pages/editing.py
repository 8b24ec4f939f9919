"""What the pages of rules and of lists share: a turn at the change log, and its history."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from streamcs.errors import InputError
from streamcs.reading.values.cards import without_card_numbers
from streamcs.rules.changes import RuleChange

from ...errors import Unreachable
from ...rules.change_log import ChangeLog
from ..storage import rule_changes
from ..storage.database import TROUBLE
from ..storage.leases import Lease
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


class History(NamedTuple):
    """One page of changes, with their versions, the newest first."""

    changes: list[tuple[int, RuleChange]]
    has_more: bool


def history_of(log: ChangeLog, before: int | None, *, to_lists: bool) -> History:
    changes = [item for item in log.changes().items() if (item[1].head.list is not None) == to_lists]
    changes = [item for item in reversed(changes) if before is None or item[0] < before]
    return History(changes[:_CHANGES_SHOWN], has_more=len(changes) > _CHANGES_SHOWN)


def _record(visit: Visit, log: ChangeLog, version_before: int) -> None:
    with visit.database.writing() as connection:
        rule_changes.take_in(connection, log)
        for version, change in log.changes().items():
            if version > version_before and change.head.author == log.author:
                rule_changes.enter(connection, log, version)


def _fail_at_once_in_an_outage(visit: Visit) -> None:
    with visit.database.reading() as connection:
        trouble = TROUBLE.get(connection).get("index")
    if trouble:
        raise Unreachable(f"The rules and lists cannot be reached. {trouble}")
