"""Stripe's webhooks: disputes, early fraud warnings, and refunds for fraud."""

import hmac
from collections.abc import Mapping
from typing import Any

import msgspec

from streamcs.columns.units import SECOND

from .events import EventKind, NotSigned, ProcessorEvent, brand_named, usable_ids

_TOLERANCE = 300 * SECOND
_TYPES = ("charge.dispute.", "radar.early_fraud_warning.", "refund.", "charge.refund.", "review.closed")


class _Type(msgspec.Struct):
    type: str


class _Card(msgspec.Struct):
    brand: str | None = None


class _PaymentMethod(msgspec.Struct):
    card: _Card | None = None


class _Subject(msgspec.Struct):
    """A dispute, a warning, a refund or a review."""

    id: str
    created: int | None = None
    charge: str | None = None
    payment_intent: str | None = None
    metadata: dict[str, Any] | None = None
    reason: str | None = None
    closed_reason: str | None = None
    status: str | None = None
    payment_method_details: _PaymentMethod | None = None


class _Data(msgspec.Struct):
    object: _Subject


class _Event(_Type):
    data: _Data
    created: int | None = None
    livemode: bool = True


class Stripe:
    """A `Processor`. A shop's own id is looked for in the metadata, under its field's name."""

    name = "stripe"

    def __init__(self, secret: str, id_field: str | None) -> None:
        self._key = secret.strip().encode()
        self._id_names = (id_field or "id", "order_id")

    def events_in(self, headers: Mapping[str, str], body: bytes, now: int) -> list[ProcessorEvent]:
        self._check_signature(headers.get("Stripe-Signature", ""), body, now)
        if not msgspec.json.decode(body, type=_Type).type.startswith(_TYPES):
            return []
        event = msgspec.json.decode(body, type=_Event)
        subject = event.data.object
        kind = _kind_of(event.type, subject)
        if not kind:
            return []
        own_ids = map((subject.metadata or {}).get, self._id_names)
        seconds = event.created if event.type == "review.closed" else subject.created or event.created
        card = subject.payment_method_details.card if subject.payment_method_details else None
        found = ProcessorEvent(
            processor=self.name,
            kind=kind,
            reference=subject.id,
            payment_ids=usable_ids([subject.charge, subject.payment_intent, *own_ids]),
            at=seconds * SECOND if seconds else now,
            brand=brand_named(card.brand if card else None),
            is_test=not event.livemode,
        )
        return [found]

    def _check_signature(self, header: str, body: bytes, now: int) -> None:
        """While a secret is being replaced, the header has a signature for each."""
        parts = [part.strip().partition("=") for part in header.split(",")]
        signed_at = next((value for name, _, value in parts if name == "t"), "")
        expected = hmac.digest(self._key, f"{signed_at}.".encode() + body, "sha256").hex().encode()
        if not any(
            name == "v1" and hmac.compare_digest(value.encode(), expected) for name, _, value in parts
        ):
            raise NotSigned("The signature is missing or wrong.")
        if not signed_at.isdecimal() or abs(now - int(signed_at) * SECOND) > _TOLERANCE:
            raise NotSigned("The signature's time is more than five minutes from this machine's.")


def _kind_of(type: str, subject: _Subject) -> EventKind | None:
    """Whether a dispute was won says who pays, and not whether the payment was honest."""
    is_fraud = subject.reason == "fraudulent"
    if type.startswith("radar."):
        return EventKind.FRAUD_REPORT
    if type == "review.closed":
        is_refunded = "refunded_as_fraud" in (subject.closed_reason, subject.reason)
        return EventKind.FRAUD_REFUND if is_refunded else None
    if not type.startswith("charge.dispute."):
        return EventKind.FRAUD_REFUND if is_fraud else None
    if (subject.status or "").startswith("warning_"):
        return EventKind.FRAUD_INQUIRY if is_fraud else None
    return EventKind.FRAUD_DISPUTE if is_fraud else EventKind.OTHER_DISPUTE
