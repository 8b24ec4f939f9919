"""The lists. They hold keyed hashes, so an entry can be added, removed and looked up, but hardly shown."""

import re
from itertools import islice
from typing import Annotated, Literal, NamedTuple

import numpy as np
from fastapi import APIRouter, Form, HTTPException, Response
from pydantic import Field

from streamcs.columns.compiled import Array
from streamcs.columns.units import DAY, NEVER
from streamcs.errors import InputError, suggestion
from streamcs.rules.changes import Head, RuleChange
from streamcs.rules.list_file import ListedValues
from streamcs.rules.lists import ListEntries, list_name
from streamcs.rules.rulebook import Rule

from ...rules.change_log import ChangeLog, effect_of
from ..storage.keys import unsigned
from .editing import editing, history_of, viewing
from .listings import names_of
from .visit import ByAdmin, ByAnalyst, ByViewer, Count, Hash, Visit
from .wording import counted

router = APIRouter()
Text = Annotated[str, Form()]
Days = Annotated[int, Form(ge=0, le=3_650)]  # zero is for good
_ENTRIES_ON_A_PAGE = 50
_NAMED_IN_A_CHANGE = 3


class ListSummary(NamedTuple):
    name: str
    entries: int
    rules: list[str]  # those that use it


@router.get("/lists")
def show(visit: ByViewer, before: Count | None = None) -> Response:
    with viewing(visit) as log:
        lists = log.published.lists
        summaries = [
            ListSummary(name, len(lists.entries(name, log.now())), log.rules_that_use(name))
            for name in sorted(lists)
        ]
        history = history_of(log, before, to_lists=True)
        keys = {version: np.concatenate(log.effects[version]) for version, _ in history.changes}
        shown = {version: its_own[:_NAMED_IN_A_CHANGE].tolist() for version, its_own in keys.items()}
        names = names_of(visit, log, (key for its_own in shown.values() for key in its_own))
        subjects = {
            version: ", ".join(map(names.__getitem__, its_own))
            + (", …" if len(keys[version]) > len(its_own) else "")
            for version, its_own in shown.items()
        }
        descriptions = {version: log.description(version) for version in keys}
    return visit.page(
        "lists.html", lists=summaries, history=history, descriptions=descriptions, subjects=subjects
    )


@router.get("/lists/{name}")
def show_entries(visit: ByViewer, name: str, skip: Count = 0) -> Response:
    with viewing(visit) as log:
        if name not in log.published.lists:
            raise HTTPException(404, "There is no such list.")
        listings = list(islice(log.listings(name), skip, skip + _ENTRIES_ON_A_PAGE + 1))
        values = {
            "names": names_of(visit, log, (one.key for one in listings)),
            "effect": _effect(visit, log, name),
        }
    pages = {"skip": skip, "page_size": _ENTRIES_ON_A_PAGE, "has_more": len(listings) > _ENTRIES_ON_A_PAGE}
    return visit.page("list.html", 200, name=name, listings=listings[:_ENTRIES_ON_A_PAGE], **values, **pages)


@router.get("/lists/{name}/versions/{version}")
def show_rollback(visit: ByAdmin, name: str, version: Count) -> Response:
    """What going back to a version would do."""
    with viewing(visit) as log:
        lists = log.published.lists
        difference = lists.difference(log.existing(name), log.as_of(version).lists.entries(name), log.now())
        effect = effect_of(RuleChange(Head(at=0, hash_check="", list=name), difference), lists)
        values = {"held": len(lists.entries(name, log.now())), "seen": log.published.version}
    return visit.page("list_version.html", 200, name=name, version=version, effect=effect, **values)


@router.post("/lists/look-up")
def look_up(visit: ByViewer, value: Annotated[str, Form(max_length=1_000)]) -> Response:
    with viewing(visit) as log:
        names = sorted(log.published.lists)
        listings = [one for name in names for one in log.listings(name, log.keys_for(name, value))]
    return visit.fragment("parts/list_look_up.html", listings=listings)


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
    with editing(visit, reason) as log:
        name = _name_to_add_to(log, name, is_new) if how == "add" else log.existing(list_name(name.strip()))
        may_hold_commas = any(field.kind in ("name", "address") for field in log.fields_tried_on(name))
        given = ListedValues.for_ever(list(_values_in(values, may_hold_commas)))
        if not len(given):
            raise InputError("Give at least one value.")
        if how == "add":
            entries = log.entries_for(name, given, _expiry(log, days))
            notice = _add(visit, log, name, entries, counted(len(given), "value"), given)
        else:
            removal = ListEntries.removing(given.value, log.schema.hasher)
            notice = _remove(log, name, removal.key, given)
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
    (field,) = entities[kind]
    with editing(visit, reason) as log:
        entry = ListEntries(
            unsigned([entity]), since=np.array([-NEVER]), until=np.array([_expiry(log, days)])
        )
        notice = _add(
            visit, log, _name_to_add_to(log, name, is_new=False), entry, f"the {field}", field=field
        )
    return visit.go_to(visit.came_from, notice)


@router.post("/lists/remove-entry")
def remove_entry(
    visit: ByAnalyst,
    name: Text,
    key: Annotated[int, Field(ge=0, lt=2**64), Form()],
    added_at: Annotated[Count, Form()],
    reason: Text = "",
) -> Response:
    """`added_at` is the time of the change that the page showed as having added it."""
    keys = np.array([key], np.uint64)
    with editing(visit, reason) as log:
        for listing in log.listings(log.existing(name), keys):
            if listing.head.at != added_at:
                raise InputError("Someone has just added that again, so it was not removed. Look again.")
        notice = _remove(log, name, keys)
    return visit.go_to(visit.came_from, notice)


@router.post("/lists/roll-back")
def roll_back(
    visit: ByAdmin,
    name: Text,
    version: Annotated[Count, Form()],
    seen: Annotated[Count, Form()],
    reason: Text = "",
) -> Response:
    """`seen` is the latest version that the page showed. A rollback would undo any later change unseen."""
    with editing(visit, reason) as log:
        if any(number > seen and change.head.list == name for number, change in log.changes().items()):
            raise InputError(f"Someone has just changed @{name}, so it was not rolled back. Look again.")
        log.roll_back(log.existing(name), version)
    return visit.go_to("/lists", f"@{name} is as it was at version {version}.")


def _values_in(text: str, may_hold_commas: bool) -> list[str]:
    """A line is one value, unless it is of several that hold no space, or that are all numbers.

    >>> _values_in("a@b.cd, e@f.gh\\n1 High St, Leeds\\n4242 4242; 5555 4444", may_hold_commas=False)
    ['a@b.cd', 'e@f.gh', '1 High St, Leeds', '4242 4242', '5555 4444']
    """
    values: list[str] = []
    for line in text.splitlines():
        parts = [part.strip() for part in re.split("[;\t]" if may_hold_commas else "[,;\t]", line)]
        is_several = all(re.fullmatch(r"\S*|[\d ()+-]+", part) for part in parts)
        values += parts if is_several else [line.strip()]
    return [value for value in values if value]


def _add(
    visit: Visit,
    log: ChangeLog,
    name: str,
    entries: ListEntries,
    what: str,
    given: ListedValues | None = None,
    field: str | None = None,
) -> str:
    """An entry that is held for longer already stays as it is. Returns the notice."""
    is_held_longer = log.published.lists.windows(name, entries.key)["until"] > entries.until
    if is_held_longer.all():
        return f"@{name} holds {what} for longer already. To shorten that, remove it first."
    log.change(name, entries[~is_held_longer], given.value if given else None)
    kept = (
        f" {is_held_longer.sum():,} were held for longer already, and stay so."
        if is_held_longer.any()
        else ""
    )
    return f"Added {what} to @{name}.{kept} {_effect(visit, log, name, field)}"


def _remove(log: ChangeLog, name: str, keys: Array, given: ListedValues | None = None) -> str:
    """Returns the notice."""
    held = keys[log.published.lists.windows(name, keys)["until"] > log.now()]
    if not len(held):
        raise InputError(f"@{name} does not hold that, so nothing was removed.")
    no_time = np.zeros(len(held), np.int64)
    log.change(name, ListEntries(held, since=no_time, until=no_time), given.value if given else None)
    return f"Removed {counted(len(held), 'value')} from @{name}."


def _effect(visit: Visit, log: ChangeLog, name: str, field: str | None = None) -> str:
    """What being on the list does, for a value of this field or of any."""
    using = [rule for rule in log.published_rules() if name in rule.condition.list_names]
    if not using:
        return "No rule uses that list yet, so it has no effect."
    testing = [rule for rule in using if not field or (name, field) in _tests_of(rule)]
    if not testing:
        return f"No rule looks up {field} in that list, so it has no effect."
    if all(rule.is_shadow or rule.expires <= log.now() for rule in testing):
        return "Its rules are in shadow or have expired, so it stops nothing yet."
    return f"That takes effect {visit.source.changes_take_effect}."


def _tests_of(rule: Rule) -> list[tuple[str, str]]:
    return [(name, raw.field) for name, raw in rule.condition.list_tests]


def _name_to_add_to(log: ChangeLog, given: str, is_new: bool) -> str:
    """A slip would make a new list that no rule uses, and so block nothing."""
    name = list_name(given.strip())
    hint = suggestion(name.lower(), log.published.lists, cutoff=0.75)
    if hint and name not in log.published.lists and not is_new:
        raise InputError(f"There is no list {name!r}.{hint} The page of lists can make it all the same.")
    return name


def _expiry(log: ChangeLog, days: int) -> int:
    return log.now() + days * DAY if days else NEVER
