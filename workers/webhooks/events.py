"""The events that a shop's URL gets. Each holds no more than an alert may show."""

from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from streamcs.columns.units import iso
from streamcs.records.incidents import Incident
from streamcs.watching.wording import as_json


class Webhook(NamedTuple):
    id: str  # made of what happened, so that it is the same however often that is read
    type: str
    subject: str  # the events of one subject go out in the order of their times
    at: int
    body: bytes


class _AlertKey(msgspec.Struct):
    id: str
    time: str
    amount: float
    action: str


def alert_created(alert: bytes, at: int) -> Webhook:
    """`alert` is JSON, as on its topic."""
    key = msgspec.json.decode(alert, type=_AlertKey)
    return _webhook("alert.created", f"payment {key.id}", key, at, msgspec.Raw(alert))


def verdict_given(submission: str, id: str, verdict: str, at: int) -> Webhook:
    return _webhook("verdict.given", f"payment {id}", submission, at, {"id": id, "verdict": verdict})


def verdict_undone(submission: str, id: str, verdict: str, standing: str | None, at: int) -> Webhook:
    """`standing` is the verdict that the payment has without it."""
    data = {"id": id, "verdict": verdict, "standing": standing}
    return _webhook("verdict.undone", f"payment {id}", submission, at, data)


def incident_events(incident: Incident) -> list[Webhook]:
    """That it has opened, and if it has, that it has closed."""
    times = {"incident.opened": incident.opened, "incident.closed": incident.closed}
    return [
        _webhook(
            type, f"incident {incident.id}", incident.opened, max(at, incident.opened), as_json(incident)
        )
        for type, at in times.items()
        if at is not None
    ]


def _webhook(type: str, subject: str, occasion: object, at: int, data: Any) -> Webhook:
    id = sha256(msgspec.json.encode([type, subject, occasion])).hexdigest()[:32]
    body = msgspec.json.encode({"type": type, "timestamp": iso(at), "data": data})
    return Webhook(f"msg_{id}", type, subject, at, body)
