"""Puts an incident into plain words, and drafts its rule."""

import re
from collections.abc import Sequence
from typing import Any

from streamcs.columns.units import DAY, iso, moment
from streamcs.features.plain_words import days
from streamcs.records.incidents import Incident, IncidentKind, Trait
from streamcs.scoring.trait_keys import amounts_in, number_in

_MOST_NAMED = 5
_PLAIN_NAME = re.compile(r"(?!(?:and|or|not|in|is|missing|true|false|risk|probability)$)[A-Za-z_][\w.:]*")
_WHAT_BROKE = {
    IncidentKind.BLANK: "went blank",
    IncidentKind.UNITS: "became far larger or smaller than usual, as if in other units",
    IncidentKind.VALUES: "began to have only values never seen before, as if in another form",
}


def title_of(incident: Incident) -> str:
    if incident.segment:
        return f"A surge of payments where {shared_values(incident.segment)}"
    if incident.kind in _WHAT_BROKE:
        more = len(incident.fields) - _MOST_NAMED
        names = _listed([*incident.fields[:_MOST_NAMED], *([f"{more} more fields"] if more > 0 else [])])
        return f"{names} {_WHAT_BROKE[incident.kind]}"
    return f"{'Payments' if incident.kind == IncidentKind.NO_PAYMENTS else 'Reports of fraud'} stopped coming"


def status_of(incident: Incident) -> str:
    if incident.is_expected:
        return "expected"
    return "open" if incident.is_open else "closed"


def summary_of(incident: Incident) -> str:
    """A few sentences that stand on their own."""
    since = f"{moment(incident.since):%Y-%m-%d %H:%M} UTC"
    if not incident.segment:
        lasted = f" It lasted {days((incident.closed - incident.since) / DAY)}." if incident.closed else ""
        return f"{title_of(incident)}, from {since}.{lasted}"
    figures = incident.figures
    about = "about " if figures.is_estimate else ""
    usual = f"about {figures.usual:,.0f}" if figures.usual >= 1.5 else "next to none"
    stopped = figures.stopped_amount / figures.amount if figures.amount else 0
    return (
        f"{incident.payments:,} payments where {shared_values(incident.segment)} since {since}, "
        f"against {usual} as a rule. They come to {about}{figures.amount:,.0f}, of which {stopped:.0%} got "
        f"an alert. So far {about}{figures.frauds:,} are reported as fraud, and {figures.legitimate:,} are "
        "known to be legitimate."
    )


def shared_values(segment: Sequence[Trait]) -> str:
    """
    >>> shared_values([Trait("issuer", "text", 1, "777"), Trait("amount", "size", 73, last_key=73)])
    'issuer is 777 and amount is 256 to 512'
    """
    return _listed([f"{trait.field} is {_value_of(trait)}" for trait in segment])


def reason_for(segment: Sequence[Trait], reports: int, payments: int) -> str:
    """
    >>> reason_for([Trait("issuer", "text", 1, "777")], reports=9, payments=40)
    '9 of the last 40 payments with this issuer were reported as fraud'
    """
    names = [f"size of {trait.field}" if trait.form == "size" else trait.field for trait in segment]
    return f"{reports:,} of the last {payments:,} payments with this {_listed(names)} were reported as fraud"


def condition_of(segment: Sequence[Trait]) -> str:
    """The rule's condition. A value that may not be shown, or cannot be quoted, goes by its hash.

    >>> condition_of([Trait("mail domain", "text", 1, "box.example"), Trait("ip", "text", 255)])
    '`mail domain` == "box.example" and ip == "#00000000000000ff"'
    """
    return " and ".join(map(_test_of, segment))


def what_the_rule_would_have_hit(incident: Incident) -> str:
    figures = incident.figures
    before = f"In the {figures.earlier_days} days before" if figures.earlier_days > 1 else "Before"
    if not figures.earlier:
        return f"{before} the surge, it would have hit no honest payment."
    return (
        f"{before} the surge, it would have hit {'about ' if figures.is_estimate else ''}{figures.earlier:,} "
        f"payments that were not reported, worth {figures.earlier_amount:,.0f}."
    )


def as_json(incident: Incident) -> dict[str, Any]:
    """What `streamcs incidents --json` and a backtest's summary give."""
    closed = None if incident.closed is None else iso(incident.closed)
    told: dict[str, Any] = {
        "id": incident.id,
        "kind": incident.kind.value,
        "summary": summary_of(incident),
        "since": iso(incident.since),
        "opened": iso(incident.opened),
        "closed": closed,
        "expected": incident.is_expected,
        "fields": incident.fields or [trait.field for trait in incident.segment],
    }
    if not incident.segment:
        return told | {"amounts_suspect": incident.is_about_amounts}
    figures = incident.figures
    return told | {
        "segment": {trait.field: _value_of(trait) for trait in incident.segment},
        "payments": incident.payments,
        "usual_payments": round(figures.usual, 1),
        "amount": round(figures.amount, 2),
        "stopped_amount": round(figures.stopped_amount, 2),
        "frauds": figures.frauds,
        "legitimate": figures.legitimate,
        "estimated": figures.is_estimate,
        "probability": incident.reaction.probability if incident.reaction else None,
        "rule": {
            "when": condition_of(incident.segment),
            "earlier_payments": figures.earlier,
            "earlier_amount": round(figures.earlier_amount, 2),
            "earlier_days": figures.earlier_days,
        },
    }


def _value_of(trait: Trait) -> str:
    if trait.form == "size":
        return "{:,.10g} to {:,.10g}".format(*amounts_in(trait))
    if trait.form == "number":
        return number_in(trait.key)
    return trait.value or f"#{trait.key:016x}"[:7]


def _test_of(trait: Trait) -> str:
    name = trait.field if _PLAIN_NAME.fullmatch(trait.field) else f"`{trait.field}`"
    if trait.form == "size":
        least, above = amounts_in(trait)
        return f"{name} >= {least:.15g} and {name} < {above:.15g}"
    if trait.form == "number":
        return f"{name} == {number_in(trait.key)}"
    can_be_quoted = trait.value is not None and trait.value.isprintable() and '"' not in trait.value
    text = trait.value if can_be_quoted else f"#{trait.key:016x}"
    return f'{name} == "{text}"'


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
