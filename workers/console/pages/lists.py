"""The lists. They hold keyed hashes, so a value can be added, removed and looked up, but never shown."""

from typing import Annotated, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from fastapi import APIRouter, Form, Response

from streamcs.columns.units import DAY, NEVER
from streamcs.errors import InputError, suggestion
from streamcs.rules.lists import ListEntries, list_name

from ...rules.change_log import ChangeLog
from ..storage.keys import unsigned
from .editing import editing, latest_changes, viewing
from .visit import ByAdmin, ByAnalyst, ByViewer, Count, Hash, Visit
from .wording import counted

router = APIRouter()
Text = Annotated[str, Form()]
Days = Annotated[int, Form(ge=0, le=3_650)]  # zero is for good


class ListSummary(NamedTuple):
    name: str
    entries: int
    rules: list[str]  # those that use it


@router.get("/lists")
def show(visit: ByViewer) -> Response:
    with viewing(visit) as log:
        lists = log.published.lists
        summaries = [
            ListSummary(name, len(lists.entries(name, log.now())), log.rules_that_use(name))
            for name in sorted(lists)
        ]
        changes = latest_changes(log, to_lists=True)
        version = log.published.version
    return visit.page("lists.html", lists=summaries, changes=changes, version=version)


@router.post("/lists/look-up")
def look_up(visit: ByViewer, value: Annotated[str, Form(max_length=1_000)]) -> Response:
    with viewing(visit) as log:
        held = {name: log.held_until(name, value) for name in sorted(log.published.lists)}
        holders = {name: until for name, until in held.items() if until > log.now()}
    return visit.fragment("parts/list_look_up.html", holders=holders, never=NEVER)


@router.post("/lists/change")
def change(
    visit: ByAnalyst,
    name: Text,
    values: Text,
    how: Annotated[Literal["add", "remove"], Form()],
    days: Days = 0,
    reason: Text = "",
    is_new: Annotated[bool, Form()] = False,
) -> Response:
    """`values` has one on each line."""
    lines = pa.array([line for line in values.splitlines() if line.strip()], pa.string())
    if not len(lines):
        raise InputError("Give at least one value.")
    with editing(visit, reason) as log:
        if how == "add":
            entries = ListEntries.adding(lines, log.schema.hasher, until=_expiry(log, days))
            notice = _add(
                visit, log, _name_to_add_to(log, name, is_new), entries, counted(len(lines), "value")
            )
        else:
            name = log.existing(list_name(name.strip()))
            removal = ListEntries.removing(lines, log.schema.hasher)
            were_held = int((log.published.lists.windows(name, removal.key)["until"] > log.now()).sum())
            log.change(name, removal)
            notice = f"Removed {counted(were_held, 'value')} from @{name}."
    return visit.go_to("/lists", notice)


@router.post("/lists/add-entity")
def add_entity(
    visit: ByAnalyst,
    name: Text,
    kind: Annotated[Count, Form()],
    entity: Annotated[Hash, Form()],
    days: Days = 0,
    reason: Text = "",
) -> Response:
    """From a case. A list knows a value by the same hash as the log does, so this works for a masked one."""
    entities = visit.source.schema.entities
    if kind >= len(entities) or len(entities[kind]) > 1:
        raise InputError("A list holds the values of single fields.")
    with editing(visit, reason) as log:
        entry = ListEntries(
            unsigned([entity]), since=np.array([-NEVER]), until=np.array([_expiry(log, days)])
        )
        notice = _add(visit, log, _name_to_add_to(log, name, is_new=False), entry, f"the {entities[kind][0]}")
    return visit.go_to(visit.came_from, notice)


@router.post("/lists/roll-back")
def roll_back(
    visit: ByAdmin, name: Text, version: Annotated[Count, Form()], seen: Annotated[Count, Form()]
) -> Response:
    """`seen` is the latest version that the page showed. A rollback would undo any later change unseen."""
    with editing(visit, reason="") as log:
        if any(number > seen and change.head.list == name for number, change in log.changes().items()):
            raise InputError(f"Someone has just changed @{name}, so it was not rolled back. Look again.")
        log.roll_back(log.existing(name), version)
    return visit.go_to("/lists", f"@{name} is as it was at version {version}.")


def _add(visit: Visit, log: ChangeLog, name: str, entries: ListEntries, what: str) -> str:
    """Returns the notice."""
    log.change(name, entries)
    if log.rules_that_use(name):
        return f"Added {what} to @{name}. That takes effect {visit.source.changes_take_effect}."
    return f"Added {what} to @{name}. No rule uses that list yet, so it has no effect."


def _name_to_add_to(log: ChangeLog, given: str, is_new: bool) -> str:
    """A slip would make a new list that no rule uses, and so block nothing."""
    name = list_name(given.strip())
    hint = suggestion(name.lower(), log.published.lists, cutoff=0.75)
    if hint and name not in log.published.lists and not is_new:
        raise InputError(f"There is no list {name!r}.{hint} The page of lists can make it all the same.")
    return name


def _expiry(log: ChangeLog, days: int) -> int:
    return log.now() + days * DAY if days else NEVER
