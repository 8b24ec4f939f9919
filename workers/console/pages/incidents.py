"""Surges and broken feeds: what each is, its payments, its drafted rule, and saying that it is expected."""

from datetime import timedelta
from typing import Annotated, Any

import tomlkit
from fastapi import APIRouter, Form, HTTPException, Response

from streamcs.columns.units import moment
from streamcs.errors import InputError
from streamcs.records.actions import ALERTS
from streamcs.records.incidents import Incident
from streamcs.rules.rule_file import RuleFile
from streamcs.watching import wording

from ..storage import audit, incidents, verdicts
from ..storage.readings import PUBLISHED, fingerprint_of
from .chart import chart_of
from .editing import editing
from .histories import Row
from .visit import ByAdmin, ByAnalyst, ByViewer, Count, Visit

router = APIRouter()

_PAYMENTS_SHOWN = 100
_LONGEST_RULE_DAYS = 365


@router.get("/incidents")
def show_all(visit: ByViewer) -> Response:
    with visit.database.reading() as connection:
        found = incidents.INCIDENTS.get(connection)
    in_order = sorted(found, key=lambda one: (not one.is_open, -one.id))
    return visit.page("incidents.html", incidents=in_order, words=wording)


@router.get("/incidents/{id}")
def show(visit: ByViewer, id: Count) -> Response:
    incident = _incident(visit, id)
    settings = visit.source.settings
    with visit.database.reading() as connection:
        payments = incidents.payments_of(connection, visit.source.schema, incident, _PAYMENTS_SHOWN)
        standings = verdicts.standings(connection, [payment.id_hash for payment in payments])
        published = PUBLISHED.get(connection)
    times, its_own, usual = (
        zip(*incident.figures.chart, strict=True) if incident.figures.chart else ((), (), ())
    )
    return visit.page(
        "incident.html",
        incident=incident,
        words=wording,
        history={"rows": [Row(payment, standings[payment.id_hash]) for payment in payments]},
        chart=chart_of(times, {"usual": usual, "surge": its_own}),
        period=times[1] - times[0] if times else 0,
        actions=[action for action in ALERTS if not settings.costs_lacking(action.word)],
        is_published=_rule_name(incident) in published.rules,
        based_on=published.fingerprint,
    )


@router.post("/incidents/{id}/rule")
def publish_rule(
    visit: ByAdmin,
    id: Count,
    based_on: Annotated[str, Form()],
    when: Annotated[str, Form()],
    action: Annotated[str, Form()],
    days: Annotated[float, Form(gt=0, le=_LONGEST_RULE_DAYS)],
) -> Response:
    """`when` is the condition that the page showed. The rule goes last, so that the others decide first."""
    incident = _incident(visit, id)
    if not incident.segment or when != wording.condition_of(incident.segment):
        raise InputError(
            "The incident's segment has changed, so nothing was published. Look at the new draft."
        )
    name = _rule_name(incident)
    with editing(visit, f"The rule drafted for incident {id}") as log:
        would_replace = name in [rule.name for rule in log.published_rules()]
        if would_replace and based_on != fingerprint_of(log):
            raise InputError(f"Someone has just published {name}, or changed the rules. Look at them first.")
        expires = (moment(log.now()) + timedelta(days=days)).replace(microsecond=0)
        rule = {"name": name, "when": when, "action": action, "expires": expires}
        version = log.publish(RuleFile("The drafted rule", _with_rule(log.published.text, rule)))
    notice = f"Published {name} as version {version}. It takes effect {visit.source.changes_take_effect}."
    return visit.go_to(f"/incidents/{id}", notice)


@router.post("/incidents/{id}/expected")
def take_as_expected(visit: ByAnalyst, id: Count) -> Response:
    incident = _incident(visit, id)
    visit.source.take_as_expected(id)
    with visit.database.writing() as connection:
        audit.record(connection, visit.person.name, "incident expected", str(id), wording.title_of(incident))
    return visit.go_to("/incidents", f"Incident {id} is taken as expected. It will close in a moment.")


def _incident(visit: Visit, id: int) -> Incident:
    with visit.database.reading() as connection:
        for incident in incidents.INCIDENTS.get(connection):
            if incident.id == id:
                return incident
    raise HTTPException(404, "There is no such incident.")


def _rule_name(incident: Incident) -> str:
    return f"incident-{incident.id}"


def _with_rule(text: str, rule: dict[str, Any]) -> str:
    """The rest of the text stays as it was written. A rule of the same name is replaced where it stands."""
    document: Any = tomlkit.parse(text)
    tables = document.setdefault("rule", tomlkit.aot())
    for table in tables:
        if table["name"] == rule["name"]:
            table.update(rule)
            break
    else:
        tables.append(rule)
    return tomlkit.dumps(document)
