"""The rules: those in force, a draft to check, price and publish, and every earlier version."""

import difflib
from typing import Annotated, Any

import tomlkit
from fastapi import APIRouter, Form, HTTPException, Query, Response

from streamcs.errors import InputError
from streamcs.ledger.money import MICRO
from streamcs.records.actions import ACTIONS_BY_WORD
from streamcs.rules.facts import text_fields
from streamcs.rules.rule_file import RuleFile

from ...rules.change_log import ChangeLog
from ..storage import verdicts
from ..storage.keys import rule_key
from ..storage.payments import Payments
from ..storage.readings import READING, fingerprint_of
from .editing import editing, history_of, viewing
from .errors import in_the_consoles_words
from .histories import Row
from .pricing import price_on_recent_traffic
from .visit import ByAdmin, ByAnalyst, ByViewer, Count, Visit

router = APIRouter()
Text = Annotated[str, Form()]
_HITS_ON_A_PAGE = 50
_CHANGED_MEANWHILE = "Someone changed the rules after you opened them, so nothing was published."


@router.get("/rules")
def show(visit: ByViewer, before: Count | None = None) -> Response:
    with viewing(visit) as log:
        return _page(visit, log, draft=log.published.text, before=before)


@router.get("/rules/hits")
def show_hits(visit: ByViewer, rule: Annotated[str, Query(max_length=100)], skip: Count = 0) -> Response:
    """A rule's latest payments, whether it decided them or not."""
    with visit.database.reading() as connection:
        key = rule_key(visit.source.schema, rule)
        payments = Payments(connection).latest_under(key, _HITS_ON_A_PAGE + 1, skip)
        standings = verdicts.standings(connection, [one.id_hash for one in payments])
    rows = [Row(payment, standings[payment.id_hash]) for payment in payments[:_HITS_ON_A_PAGE]]
    pages = {"skip": skip, "page_size": _HITS_ON_A_PAGE, "has_more": len(payments) > _HITS_ON_A_PAGE}
    return visit.page("rule_hits.html", 200, rule=rule, history={"rows": rows}, **pages)


@router.get("/rules/versions/{version}")
def show_version(visit: ByViewer, version: Count) -> Response:
    with viewing(visit) as log:
        change = log.changes().get(version)
        if not change or change.head.list:
            raise HTTPException(404, "That is no version of the rules.")
        difference = _difference(log.as_of(version - 1).text, change.head.text)
        going_back = _difference(log.published.text, change.head.text)
        values = {"head": change.head, "going_back": going_back, "based_on": fingerprint_of(log)}
    return visit.page("rules_version.html", 200, version=version, difference=difference, **values)


@router.post("/rules/check")
def check(visit: ByAnalyst, text: Text = "") -> Response:
    """The page posts the draft here as it is typed."""
    with viewing(visit) as log:
        try:
            rules = log.rulebook(_draft(text), text_fields=text_fields(log.settings, None)).rules
        except InputError as error:
            return visit.fragment("parts/draft_check.html", mistake=in_the_consoles_words(str(error)))
        difference = _difference(log.published.text, _draft(text).text)
    return visit.fragment("parts/draft_check.html", mistake=None, rules=rules, difference=difference)


@router.post("/rules/price")
def price(visit: ByAnalyst, text: Text = "") -> Response:
    with viewing(visit) as log:
        rulebook = log.rulebook_for_the_log(_draft(text), stand_ins={})
    return visit.fragment("parts/draft_price.html", priced=price_on_recent_traffic(visit, rulebook))


@router.post("/rules")
def publish(visit: ByAdmin, based_on: Text, text: Text = "", reason: Text = "") -> Response:
    """`based_on` is the fingerprint of the rules that the draft began as."""
    if not reason.strip():
        raise InputError("Say why, for whoever reads the history.")
    draft = _draft(text)
    with editing(visit, reason) as log:
        if based_on != fingerprint_of(log):
            conflict = _difference(log.published.text, draft.text)
            return _page(visit, log, draft.text, status=409, conflict=conflict, reason=reason)
        replaced = log.published.text
        version = log.publish(draft, text_fields(log.settings, None))
        if log.as_of(version - 1).text != replaced:  # the command line does not wait for its turn
            warning = (
                f"Published as version {version}, over a change made at the same moment. See the history."
            )
            return visit.go_to("/rules", warning, is_error=True, is_saved=True)
    notice = f"Published as version {version}. It takes effect {visit.source.changes_take_effect}."
    return visit.go_to("/rules", notice)


@router.post("/rules/shadow")
def set_shadow(visit: ByAdmin, based_on: Text, rule: Text, is_shadow: Annotated[bool, Form()]) -> Response:
    """Put one rule into shadow, or let it decide. The rest of the text stays as it was written."""
    reason = f"{rule} goes into shadow" if is_shadow else f"{rule} goes live"
    with editing(visit, reason) as log:
        if based_on != fingerprint_of(log):
            raise InputError(_CHANGED_MEANWHILE)
        document: Any = tomlkit.parse(log.published.text)
        tables = [table for table in document.get("rule", []) if table["name"] == rule]
        if not tables:
            raise InputError("There is no such rule.")
        if is_shadow:
            tables[0]["shadow"] = True
        else:
            tables[0].pop("shadow", None)
        version = log.publish(_draft(tomlkit.dumps(document)))
    return visit.go_to("/rules", f"{reason}, as version {version}.")


@router.post("/rules/roll-back")
def roll_back(
    visit: ByAdmin, based_on: Text, version: Annotated[Count, Form()], reason: Text = ""
) -> Response:
    """Version zero turns all rules off."""
    with editing(visit, reason) as log:
        if based_on != fingerprint_of(log):
            raise InputError(_CHANGED_MEANWHILE)
        rolled_back = log.roll_back(None, version)
    what = f"The rules of version {version} are back" if version else "All rules are off"
    return visit.go_to("/rules", f"{what}, as version {rolled_back.version}.")


def _page(
    visit: Visit,
    log: ChangeLog,
    draft: str,
    status: int = 200,
    conflict: list[str] | None = None,
    reason: str = "",
    before: int | None = None,
) -> Response:
    with visit.database.reading() as connection:
        reading = READING.get(connection)
    return visit.page(
        "rules.html",
        status,
        rules=log.published_rules(),
        conditions=_conditions(log.published.text),
        totals=reading.books.rules,
        micro=MICRO,
        actions=ACTIONS_BY_WORD,
        history=history_of(log, before, to_lists=False),
        based_on=fingerprint_of(log),
        draft=draft,
        conflict=conflict,
        reason=reason,
    )


def _draft(text: str) -> RuleFile:
    """A browser sends each line's end as two characters."""
    return RuleFile("The draft", text.replace("\r\n", "\n"))


def _conditions(text: str) -> dict[str, str]:
    """Each rule's condition as it was written, by its name."""
    return {table["name"]: table["when"] for table in tomlkit.parse(text).unwrap().get("rule", [])}


def _difference(before: str, after: str) -> list[str]:
    """The lines that differ, each after a + or a -, among a few that do not."""
    lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm=""))
    return ["…" if line.startswith("@@") else line for line in lines[3:]]
